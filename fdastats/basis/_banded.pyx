"""Banded least squares in square-root form, which stays accurate when knots nearly coincide."""

import numpy as np

from libc.math cimport sqrt

from fdastats._givens cimport rotate_in


def reduce_rows(const Py_ssize_t[::1] first, const double[:, ::1] rows, Py_ssize_t size, Py_ssize_t band):
    """The banded QR factor of `rows`, laid out as `rotate_in` says, and the squares left unexplained."""
    arrays = np.zeros((size, rows.shape[1])), np.zeros(rows.shape[1] - band)
    cdef double[:, ::1] upper = arrays[0]
    cdef double[::1] left = arrays[1], line = np.empty(rows.shape[1])
    cdef Py_ssize_t row, a
    with nogil:
        for row in range(rows.shape[0]):
            for a in range(rows.shape[1]):
                line[a] = rows[row, a]
            rotate_in(upper, line, first[row], band)
            for a in range(left.shape[0]):
                left[a] += line[band + a] * line[band + a]
    return arrays


cdef inline void step_back(double[:, ::1] root, double[:, ::1] upper, Py_ssize_t j) noexcept nogil:
    """From the triangular root of the covariance of the coefficients j + 1, j + 2, ... to that from j on.

    This is Takahashi's recurrence in square-root form. The plain one loses every digit when a curve is smooth
    over thousands of knots.
    """
    cdef Py_ssize_t last = root.shape[0] - 1, a, b
    cdef double radius, cosine, sine, kept, scale = 1 / upper[j, 0]
    for a in range(last - 1, -1, -1):  # the last coefficient drops out, and its column is rotated into the others
        radius = sqrt(root[a, a] * root[a, a] + root[a, last] * root[a, last])
        if radius > 0:
            cosine, sine = root[a, a] / radius, root[a, last] / radius
            for b in range(a + 1):
                kept = root[b, a]
                root[b, a], root[b, last] = cosine * kept + sine * root[b, last], cosine * root[b, last] - sine * kept
    for b in range(last, 0, -1):
        kept = 0
        for a in range(b, 0, -1):
            root[a, b] = root[a - 1, b - 1]
            kept -= upper[j, a] * root[a, b]
        root[0, b] = kept * scale
    root[0, 0] = scale


def solve_penalised(const double[:, ::1] data, const double[:, ::1] penalty, const double[::1] roots):
    """For each root of lambda, solve the stacked factors [data; root penalty].

    Returns the joint factors (roots, size, band), the solutions (roots, size, right-hand sides), and
    the bands of the inverses of the normal matrices.
    """
    cdef Py_ssize_t size = data.shape[0], band = penalty.shape[1], sides = data.shape[1] - band, k, j, a, b
    arrays = (np.empty((roots.shape[0], size, band)), np.empty((roots.shape[0], size, sides)),
              np.zeros((roots.shape[0], size, band)))
    cdef double[:, :, ::1] factor = arrays[0], solution = arrays[1], inverse = arrays[2]
    cdef double[:, ::1] upper = np.empty((size, band + sides)), root = np.empty((band, band))
    cdef double[::1] line = np.empty(band + sides)
    cdef double total, scale
    cdef Py_ssize_t reach
    with nogil:
        for k in range(roots.shape[0]):
            upper[:, :] = 0
            root[:, :] = 0
            for j in range(size):
                for a in range(band + sides):
                    line[a] = roots[k] * penalty[j, a] if a < band else 0
                rotate_in(upper, line, j, band)
                if data[j, 0] != 0:
                    for a in range(band + sides):
                        line[a] = data[j, a]
                    rotate_in(upper, line, j, band)
            for j in range(size - 1, -1, -1):
                reach, scale = min(band, size - j), 1 / upper[j, 0]
                for a in range(band):
                    factor[k, j, a] = upper[j, a]
                for a in range(sides):
                    total = upper[j, band + a]
                    for b in range(1, reach):
                        total -= upper[j, b] * solution[k, j + b, a]
                    solution[k, j, a] = total * scale
                step_back(root, upper, j)
                for a in range(reach):
                    total = 0
                    for b in range(a, band):
                        total += root[0, b] * root[a, b]
                    inverse[k, j, a] = total
    return arrays


def score_rows(const Py_ssize_t[::1] first, const double[:, ::1] rows, const double[:, ::1] values,
               const double[:, :, ::1] solution, const double[:, :, ::1] inverse):
    """(df, SSE, sum of squared leave-one-out residuals) by lambdas by right-hand sides, for these rows."""
    found = np.zeros((3, solution.shape[0], values.shape[1]))
    cdef double[:, :, ::1] scores = found
    cdef double[::1] residuals = np.empty(values.shape[1])
    cdef Py_ssize_t k, row, j, a, b
    cdef double leverage, inflation
    with nogil:
        for k in range(solution.shape[0]):
            for row in range(rows.shape[0]):
                j, leverage = first[row], 0
                for b in range(values.shape[1]):
                    residuals[b] = values[row, b]
                for a in range(min(rows.shape[1], solution.shape[1] - j)):
                    for b in range(a, rows.shape[1]):
                        leverage += (1 + (b > a)) * rows[row, a] * rows[row, b] * inverse[k, j + a, b - a]
                    for b in range(values.shape[1]):
                        residuals[b] -= rows[row, a] * solution[k, j + a, b]
                inflation = 1 / max(1 - leverage, 1e-10) ** 2
                for b in range(values.shape[1]):
                    scores[0, k, b] += leverage
                    scores[1, k, b] += residuals[b] * residuals[b]
                    scores[2, k, b] += residuals[b] * residuals[b] * inflation
    return found
