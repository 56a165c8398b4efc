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
    cdef Py_ssize_t i, row, a, b, top, left
    cdef double x
    with nogil:
        for i in range(starts.shape[0]):
            for row in range(starts[i], stops[i]):
                top, left = first[row], other_first[row]
                for a in range(values.shape[1]):
                    x = values[row, a]
                    for b in range(other_values.shape[1]):
                        out[i, top + a, left + b] += x * other_values[row, b]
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
