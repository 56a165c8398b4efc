"""The per-subject loop of the design. A sparse row is its `first` column and its `values` from there on."""

import numpy as np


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
