"""Banded least squares in square-root form, which stays accurate when knots nearly coincide."""

import numpy as np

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


def solve_penalised(const double[:, ::1] data, const double[:, ::1] penalty, const double[::1] roots):
    """For each root of lambda, solve the stacked factors [data; root penalty].

    Returns the joint factors (roots, size, band), the solutions (roots, size, right-hand sides), and
    the bands of the inverses of the normal matrices, by Takahashi's recurrence.
    """
    cdef Py_ssize_t size = data.shape[0], band = penalty.shape[1], sides = data.shape[1] - band, k, j, a, b
    arrays = (np.empty((roots.shape[0], size, band)), np.empty((roots.shape[0], size, sides)),
              np.zeros((roots.shape[0], size, band)))
    cdef double[:, :, ::1] factor = arrays[0], solution = arrays[1], inverse = arrays[2]
    cdef double[:, ::1] upper = np.empty((size, band + sides))
    cdef double[::1] line = np.empty(band + sides)
    cdef double total, scale
    cdef Py_ssize_t reach
    with nogil:
        for k in range(roots.shape[0]):
            upper[:, :] = 0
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
                for a in range(reach - 1, -1, -1):
                    total = scale if a == 0 else 0
                    for b in range(1, reach):
                        total -= upper[j, b] * (inverse[k, j + b, a - b] if b <= a else inverse[k, j + a, b - a])
                    inverse[k, j, a] = total * scale
    return arrays
