"""The likelihood fit's loops. A sparse row is its `first` column and its `values` from there on."""

import numpy as np

from libc.math cimport INFINITY, log
from scipy.linalg.cython_blas cimport dtrsv
from scipy.linalg.cython_lapack cimport dpotrf


def sparse_products(const int[::1] first, const double[:, ::1] values, Py_ssize_t size,
                    const int[::1] other_first, const double[:, ::1] other_values, Py_ssize_t other_size,
                    const Py_ssize_t[::1] starts, const Py_ssize_t[::1] stops):
    """A'B over each run of rows of two sparse matrices, as a (runs, size, other_size) array."""
    out_array = np.zeros((starts.shape[0], size, other_size))
    cdef double[:, :, ::1] out = out_array
    cdef Py_ssize_t i, row, a, b, top, left, height = values.shape[1], width = other_values.shape[1]
    cdef double x, y0, y1, y2, y3
    with nogil:
        for i in range(starts.shape[0]):
            for row in range(starts[i], stops[i]):
                top, left = first[row], other_first[row]
                if width == 4:  # cubic splines
                    y0, y1 = other_values[row, 0], other_values[row, 1]
                    y2, y3 = other_values[row, 2], other_values[row, 3]
                    for a in range(height):
                        x = values[row, a]
                        out[i, top + a, left] += x * y0
                        out[i, top + a, left + 1] += x * y1
                        out[i, top + a, left + 2] += x * y2
                        out[i, top + a, left + 3] += x * y3
                elif width == 1:
                    y0 = other_values[row, 0]
                    for a in range(height):
                        out[i, top + a, left] += values[row, a] * y0
                else:
                    for a in range(height):
                        x = values[row, a]
                        for b in range(width):
                            out[i, top + a, left + b] += x * other_values[row, b]
    return out_array


def sparse_applied(const int[::1] first, const double[:, ::1] values, const double[:, :, ::1] matrices,
                   const Py_ssize_t[::1] starts):
    """Each row of run i of a sparse matrix, times matrices[i]."""
    out_array = np.zeros((values.shape[0], matrices.shape[2]))
    cdef double[:, ::1] out = out_array
    cdef Py_ssize_t i, row, a, b, top, width = values.shape[1]
    cdef double x0, x1, x2, x3
    with nogil:
        for i in range(starts.shape[0] - 1):
            for row in range(starts[i], starts[i + 1]):
                top = first[row]
                if width == 4:
                    x0, x1, x2, x3 = values[row, 0], values[row, 1], values[row, 2], values[row, 3]
                    for b in range(matrices.shape[2]):
                        out[row, b] = (x0 * matrices[i, top, b] + x1 * matrices[i, top + 1, b]
                                       + x2 * matrices[i, top + 2, b] + x3 * matrices[i, top + 3, b])
                else:
                    for a in range(width):
                        x0 = values[row, a]
                        for b in range(matrices.shape[2]):
                            out[row, b] += x0 * matrices[i, top + a, b]
    return out_array


def scaled(const double[:, ::1] rows, const double[:] factors):
    """Each row times its factor. NumPy takes several times as long over short rows."""
    out_array = np.empty((rows.shape[0], rows.shape[1]))
    cdef double[:, ::1] out = out_array
    cdef Py_ssize_t row, a
    with nogil:
        for row in range(rows.shape[0]):
            for a in range(rows.shape[1]):
                out[row, a] = rows[row, a] * factors[row]
    return out_array


def run_sums(const double[:, ::1] rows, const Py_ssize_t[::1] chosen, const Py_ssize_t[::1] starts):
    """The sum of each run of the `chosen` rows. NumPy's ``reduceat`` takes several times as long."""
    out_array = np.zeros((starts.shape[0] - 1, rows.shape[1]))
    cdef double[:, ::1] out = out_array
    cdef Py_ssize_t i, k, row, a
    with nogil:
        for i in range(starts.shape[0] - 1):
            for k in range(starts[i], starts[i + 1]):
                row = chosen[k]
                for a in range(rows.shape[1]):
                    out[i, a] += rows[row, a]
    return out_array


def log_densities(const double[:, :, ::1] shapes, const Py_ssize_t[::1] which, const double[::1] sizes,
                  const double[:, ::1] common, const double[:, ::1] values):
    """The Gaussian log density, less a constant, of the rows of `values` under each covariance
    ``sizes[k] * shapes[which[k]] + common``. It is minus infinity if rounding leaves that indefinite."""
    cdef int size = common.shape[0], count = values.shape[0], one = 1, failed
    out_array = np.zeros(which.shape[0])
    cdef double[::1] out = out_array
    cdef double[:, ::1] factor = np.empty((size, size)), white = np.empty((count, size))
    cdef Py_ssize_t k, a, b, shape
    cdef double scale
    with nogil:
        for k in range(which.shape[0]):
            shape, scale = which[k], sizes[k]
            for a in range(size):
                for b in range(a, size):
                    factor[a, b] = scale * shapes[shape, a, b] + common[a, b]
                factor[a, a] *= 1 + 1e-12
            dpotrf("L", &size, &factor[0, 0], &size, &failed)
            if failed:
                out[k] = -INFINITY
                continue
            white[:] = values
            for a in range(count):
                dtrsv("L", "N", "N", &size, &factor[0, 0], &size, &white[a, 0], &one)
                for b in range(size):
                    out[k] -= log(factor[b, b]) + white[a, b] * white[a, b] / 2
    return out_array
