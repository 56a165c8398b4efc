"""Per-subject loops of the posterior. Subject i owns rows starts[i] to starts[i + 1]."""

import numpy as np

from libc.math cimport sqrt


def cross_products(const double[:, ::1] left, const double[:, ::1] right, const Py_ssize_t[::1] starts):
    """Each subject's left' right, as a (subjects, left's columns, right's columns) array."""
    out_array = np.zeros((starts.shape[0] - 1, left.shape[1], right.shape[1]))
    cdef double[:, :, ::1] out = out_array
    cdef Py_ssize_t i, row, a, b
    cdef double x
    with nogil:
        for i in range(starts.shape[0] - 1):
            for row in range(starts[i], starts[i + 1]):
                for a in range(left.shape[1]):
                    x = left[row, a]
                    for b in range(right.shape[1]):
                        out[i, a, b] += x * right[row, b]
    return out_array


def weighted_squares(const double[:, ::1] rows, const double[:] last, const double[:] weights,
                     const Py_ssize_t[::1] starts):
    """Each subject's A'WA, where A is the `rows` and a `last` column."""
    cdef Py_ssize_t size = rows.shape[1], i, row, a, b
    out_array = np.zeros((starts.shape[0] - 1, size + 1, size + 1))
    cdef double[:, :, ::1] out = out_array
    cdef double x
    with nogil:
        for i in range(starts.shape[0] - 1):
            for row in range(starts[i], starts[i + 1]):
                for a in range(size):
                    x = weights[row] * rows[row, a]
                    for b in range(a + 1):
                        out[i, a, b] += x * rows[row, b]
                    out[i, size, a] += x * last[row]
                out[i, size, size] += weights[row] * last[row] * last[row]
            for a in range(size + 1):
                for b in range(a):
                    out[i, b, a] = out[i, a, b]
    return out_array


def products(const double[:, :, :] left, const Py_ssize_t[::1] which, const double[:, :, ::1] right):
    """left[which[i]] times right[i]."""
    out_array = np.zeros((right.shape[0], left.shape[1], right.shape[2]))
    cdef double[:, :, ::1] out = out_array
    cdef Py_ssize_t i, own, a, b, c, width = right.shape[2]
    cdef double x
    with nogil:
        for i in range(right.shape[0]):
            own = which[i]
            for a in range(left.shape[1]):
                if width == 1:
                    x = 0
                    for b in range(left.shape[2]):
                        x += left[own, a, b] * right[i, b, 0]
                    out[i, a, 0] = x
                    continue
                for b in range(left.shape[2]):
                    x = left[own, a, b]
                    if x != 0:  # half of a Cholesky factor is
                        for c in range(width):
                            out[i, a, c] += x * right[i, b, c]
    return out_array


def inverse_factors(const double[:, :, ::1] gram):
    """The inverse of the lower Cholesky factor of I + gram, for each positive semi-definite gram."""
    cdef Py_ssize_t size = gram.shape[1], i, a, b, c
    out_array = np.zeros((gram.shape[0], size, size))
    cdef double[:, :, ::1] out = out_array
    cdef double[:, ::1] rest = np.empty((size, size))
    cdef double pivot, factor
    with nogil:
        for i in range(gram.shape[0]):
            for a in range(size):
                out[i, a, a] = 1
                for c in range(a, size):
                    rest[a, c] = gram[i, a, c]
            for a in range(size):  # Gaussian elimination, applied to the identity as well
                pivot = 1 / (1 + max(rest[a, a], 0))
                for b in range(a + 1, size):
                    factor = rest[a, b] * pivot
                    for c in range(b, size):
                        rest[b, c] -= factor * rest[a, c]
                    for c in range(a + 1):
                        out[i, b, c] -= factor * out[i, a, c]
                pivot = sqrt(pivot)
                for c in range(a + 1):
                    out[i, a, c] *= pivot
    return out_array


def row_products(const double[:, ::1] rows, const double[:, ::1] vectors, const Py_ssize_t[::1] starts):
    """Each row of subject i times vectors[i]."""
    out_array = np.empty(rows.shape[0])
    cdef double[::1] out = out_array
    cdef Py_ssize_t i, row, a
    cdef double x
    with nogil:
        for i in range(starts.shape[0] - 1):
            for row in range(starts[i], starts[i + 1]):
                x = 0
                for a in range(rows.shape[1]):
                    x += vectors[i, a] * rows[row, a]
                out[row] = x
    return out_array


def row_variances(const double[:, ::1] rows, const double[:, :, ::1] root, const Py_ssize_t[::1] starts):
    """The squared length of root[i] times each row of subject i. Each root is lower triangular."""
    out_array = np.zeros(rows.shape[0])
    cdef double[::1] out = out_array
    cdef Py_ssize_t i, row, a, b
    cdef double x
    with nogil:
        for i in range(starts.shape[0] - 1):
            for row in range(starts[i], starts[i + 1]):
                for a in range(rows.shape[1]):
                    x = 0
                    for b in range(a + 1):
                        x += root[i, a, b] * rows[row, b]
                    out[row] += x * x
    return out_array


def filtered(const double[:, ::1] rows, const double[::1] values, const double[::1] precisions,
             const double[::1] time, const Py_ssize_t[::1] starts):
    """Kalman's filter: the mean and the variance of each row times z, given its subject's values at earlier times."""
    cdef Py_ssize_t size = rows.shape[1], i, row, known, a, b
    out_array = np.zeros((2, rows.shape[0]))
    cdef double[:, ::1] out = out_array, covariance = np.empty((size, size))
    cdef double[::1] mean = np.empty(size), gain = np.empty(size)
    cdef double expected, variance, weight
    with nogil:
        for i in range(starts.shape[0] - 1):
            known = starts[i]
            for a in range(size):
                mean[a] = 0
                for b in range(size):
                    covariance[a, b] = a == b
            for row in range(starts[i], starts[i + 1]):
                while time[known] < time[row]:
                    expected, variance = 0, 0
                    for a in range(size):
                        gain[a] = 0
                        for b in range(size):
                            gain[a] += covariance[a, b] * rows[known, b]
                        expected += rows[known, a] * mean[a]
                        variance += rows[known, a] * gain[a]
                    weight = precisions[known] / (1 + precisions[known] * variance)
                    for a in range(size):
                        mean[a] += weight * gain[a] * (values[known] - expected)
                        for b in range(size):
                            covariance[a, b] -= weight * gain[a] * gain[b]
                    known += 1
                for a in range(size):
                    out[0, row] += rows[row, a] * mean[a]
                    for b in range(size):
                        out[1, row] += rows[row, a] * covariance[a, b] * rows[row, b]
    return out_array
