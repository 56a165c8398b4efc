"""Per-subject loops of the scores and their likelihood. Symmetric matrices are packed by lower rows,
so the matrix of the first K components is the start of the packed one."""

import numpy as np

from libc.math cimport log, sqrt


def score_sums(const double[:, ::1] functions, const double[::1] residual, const Py_ssize_t[::1] starts):
    """Each subject's packed Gram matrix of [functions, residual], as (gram, cross, squares)."""
    cdef Py_ssize_t n = starts.shape[0] - 1, size = functions.shape[1], i, row, a, b, at
    arrays = np.zeros((n, size * (size + 1) // 2)), np.zeros((n, size)), np.zeros(n)
    cdef double[:, ::1] gram = arrays[0], cross = arrays[1]
    cdef double[::1] squares = arrays[2]
    cdef double f, r, total
    with nogil:
        for i in range(n):
            total = 0
            for row in range(starts[i], starts[i + 1]):
                r, at = residual[row], 0
                total += r * r
                for a in range(size):
                    f = functions[row, a]
                    cross[i, a] += f * r
                    for b in range(a + 1):
                        gram[i, at + b] += f * functions[row, b]
                    at += a + 1
            squares[i] = total
    return arrays


cdef inline double _invert_factor(const double[:, ::1] gram, Py_ssize_t i, double ridge,
                                  double[:, ::1] inverse) noexcept nogil:
    """Fill `inverse` with the inverse Cholesky factor of gram[i] + ridge I. Return the log determinant."""
    cdef Py_ssize_t size = inverse.shape[0] - 1, a, b, c, at = 0
    cdef double total, pivot, product = 1, logarithm = 0
    for a in range(size):  # the last row of `inverse` is room for row a of the factor
        pivot = gram[i, at + a] + ridge
        for b in range(a):
            total = 0
            for c in range(b + 1):
                total += inverse[b, c] * gram[i, at + c]
            inverse[size, b] = total
            pivot -= total * total
        pivot = max(pivot, ridge)
        product *= pivot / ridge
        if product > 1e100:
            logarithm, product = logarithm + log(product), 1
        pivot = 1 / sqrt(pivot)
        for c in range(a):
            total = 0
            for b in range(c, a):
                total += inverse[size, b] * inverse[b, c]
            inverse[a, c] = -total * pivot
        inverse[a, a] = pivot
        at += a + 1
    return logarithm + log(product)


def solve_scores(const double[:, ::1] gram, const double[:, ::1] cross, Py_ssize_t size, double ridge,
                 bint with_covariance):
    """Solve (gram + ridge I) z = cross on the first `size` components, for each subject.

    Returns (z, the inverse matrices or None, totals). The totals over subjects are those of
    log det(I + gram / ridge), cross'z, z'z, z' inverse z, the inverse's trace and its squares.
    """
    cdef Py_ssize_t n = gram.shape[0], i, a, b, c
    z_array = np.zeros((n, size))
    kept = np.zeros((n if with_covariance else 1, size, size))
    cdef double[:, ::1] z = z_array, factor = np.zeros((size + 1, size))
    cdef double[:, :, ::1] inverse = kept
    cdef double log_det = 0, explained = 0, norm = 0, weighted = 0, trace = 0, squares = 0, total
    cdef Py_ssize_t slot
    with nogil:
        for i in range(n):
            slot = i if with_covariance else 0
            log_det += _invert_factor(gram, i, ridge, factor)
            for a in range(size):
                total = 0
                for b in range(a + 1):
                    total += factor[a, b] * cross[i, b]
                explained += total * total
                for b in range(a + 1):
                    z[i, b] += factor[a, b] * total
            for a in range(size):
                norm += z[i, a] * z[i, a]
                for b in range(a + 1):
                    total = 0
                    for c in range(a, size):
                        total += factor[c, a] * factor[c, b]
                    inverse[slot, a, b] = inverse[slot, b, a] = total
                    squares += (1 + (a != b)) * total * total
                    weighted += (1 + (a != b)) * total * z[i, a] * z[i, b]
                trace += total
    return z_array, kept if with_covariance else None, np.array(
        [log_det, explained, norm, weighted, trace, squares])
