"""Per-subject loops of the spline likelihood.

A row of a cubic spline design is its `first` column and the four `values` from there on.
"""

import numpy as np

from libc.math cimport log, sqrt

from fdastats._givens cimport rotate_in


def compress(const int[::1] first, const double[:, ::1] values, const double[:, ::1] columns,
             const Py_ssize_t[::1] starts, int size):
    """Rotate each subject's rows into at most `size` of them, by Givens rotations in order of time.

    Returns the new (first, values, columns, starts), and the cross products of what the rotations
    leave of `columns`, which no spline can explain.
    """
    cdef Py_ssize_t n = starts.shape[0] - 1, width = columns.shape[1], i, row, a, b, j, out = 0
    cdef Py_ssize_t room = np.minimum(np.diff(starts), size).sum()
    arrays = (np.zeros(room, np.intc), np.zeros((room, 4)), np.zeros((room, width)), np.zeros(n + 1, np.intp),
              np.zeros((width, width)))
    cdef int[::1] new_first = arrays[0]
    cdef double[:, ::1] new_values = arrays[1], new_columns = arrays[2], left = arrays[4]
    cdef Py_ssize_t[::1] new_starts = arrays[3]
    cdef double[:, ::1] upper = np.empty((size, 4 + width))  # row j starts at column j
    cdef double[::1] line = np.empty(4 + width)
    with nogil:
        for i in range(n):
            if starts[i + 1] - starts[i] <= size:
                for row in range(starts[i], starts[i + 1]):
                    new_first[out] = first[row]
                    for a in range(4):
                        new_values[out, a] = values[row, a]
                    for a in range(width):
                        new_columns[out, a] = columns[row, a]
                    out += 1
                new_starts[i + 1] = out
                continue
            upper[:, :] = 0
            for row in range(starts[i], starts[i + 1]):
                for a in range(4):
                    line[a] = values[row, a]
                for a in range(width):
                    line[4 + a] = columns[row, a]
                rotate_in(upper, line, first[row], 4)
                for a in range(width):
                    for b in range(width):
                        left[a, b] += line[4 + a] * line[4 + b]
            for j in range(size):
                if upper[j, 0] != 0:
                    new_first[out] = min(j, size - 4)
                    for a in range(min(4, size - j)):
                        new_values[out, j - new_first[out] + a] = upper[j, a]
                    for a in range(width):
                        new_columns[out, a] = upper[j, 4 + a]
                    out += 1
            new_starts[i + 1] = out
    return arrays[0][:out], arrays[1][:out], arrays[2][:out], arrays[3], arrays[4]


def new_designs(const int[::1] first, const double[:, ::1] values, const Py_ssize_t[::1] starts):
    """Whether each subject's rows differ from those of the subject before it."""
    flags = np.ones(starts.shape[0] - 1, np.uint8)
    cdef unsigned char[::1] differs = flags
    cdef Py_ssize_t i, row, m, a
    with nogil:
        for i in range(1, starts.shape[0] - 1):
            m = starts[i + 1] - starts[i]
            if m == starts[i] - starts[i - 1]:
                differs[i] = 0
                for row in range(starts[i], starts[i + 1]):
                    for a in range(4):
                        differs[i] |= values[row, a] != values[row - m, a] or first[row] != first[row - m]
    return flags


cdef inline double _invert(double[:, ::1] v, double[:, ::1] work, Py_ssize_t m, double least) noexcept nogil:
    """Overwrite the m by m matrix v, given by its upper triangle, with its inverse. Return its log determinant."""
    cdef Py_ssize_t a, b, c
    cdef double pivot, factor, product = 1, logarithm = 0
    for a in range(m):
        for b in range(a):
            work[a, b] = 0
        work[a, a] = 1
    for a in range(m):  # elimination leaves the inverse of the lower Cholesky factor in `work`
        pivot = max(v[a, a], least)
        product *= pivot
        if not 1e-200 < product < 1e200:
            logarithm, product = logarithm + log(product), 1
        for b in range(a + 1, m):
            factor = v[a, b] / pivot
            for c in range(b, m):
                v[b, c] -= factor * v[a, c]
            for c in range(a + 1):
                work[b, c] -= factor * work[a, c]
        pivot = 1 / sqrt(pivot)
        for c in range(a + 1):
            work[a, c] *= pivot
    for a in range(m):
        for b in range(a + 1):
            v[a, b] = 0
        for c in range(a, m):
            factor = work[c, a]
            for b in range(a + 1):
                v[a, b] += factor * work[c, b]
        for b in range(a):
            v[b, a] = v[a, b]
    return logarithm + log(product)


def precisions(const int[::1] first, const double[:, ::1] values, const double[:, ::1] columns,
               const Py_ssize_t[::1] starts, const unsigned char[::1] differs,
               const double[:, ::1] covariance, double sigma2):
    """With B a subject's design and V = B covariance B' + sigma2 I, what the likelihood needs of V^-1.

    Returns
    -------
    solved : (rows, columns) V^-1 columns
    projected : (subjects, columns, basis) B' V^-1 columns
    spread : (rows of distinct designs, basis) V^-1 B
    inner : (distinct designs, basis, basis) B' V^-1 B
    deviance : (subjects,) log det V, plus the quadratic form of the first column
    traces : the sums over subjects of trace V^-1 and trace V^-2
    """
    cdef Py_ssize_t n = starts.shape[0] - 1, size = covariance.shape[0], width = columns.shape[1]
    visits = np.diff(starts)[np.asarray(differs).view(bool)]
    arrays = (np.zeros((columns.shape[0], width)), np.zeros((n, width, size)), np.empty((visits.sum(), size)),
              np.zeros((len(visits), size, size)), np.empty(n))
    cdef double[:, ::1] solved = arrays[0], spread = arrays[2]
    cdef double[:, :, ::1] projected = arrays[1], inner = arrays[3]
    cdef double[::1] deviance = arrays[4]
    cdef double[:, ::1] v = np.empty((size, size)), work = np.empty((size, size))
    cdef Py_ssize_t i, a, b, c, k, m = 0, top, design = -1, used = 0
    cdef double x, b0, b1, b2, b3, log_det = 0, trace = 0, squares = 0
    cdef double all_trace = 0, all_squares = 0
    with nogil:
        for i in range(n):
            top = starts[i]
            if differs[i]:
                design, used, m = design + 1, used + m, starts[i + 1] - top
                for a in range(m):
                    k = first[top + a]
                    b0, b1, b2, b3 = values[top + a, 0], values[top + a, 1], values[top + a, 2], values[top + a, 3]
                    for c in range(k, size):
                        work[0, c] = (b0 * covariance[k, c] + b1 * covariance[k + 1, c]
                                      + b2 * covariance[k + 2, c] + b3 * covariance[k + 3, c])
                    for b in range(a, m):
                        k = first[top + b]
                        v[a, b] = (values[top + b, 0] * work[0, k] + values[top + b, 1] * work[0, k + 1]
                                   + values[top + b, 2] * work[0, k + 2] + values[top + b, 3] * work[0, k + 3])
                    v[a, a] += sigma2
                log_det, trace, squares = _invert(v, work, m, sigma2), 0, 0
                for c in range(size):  # B' V^-1 is built first, because its rows are contiguous sums
                    for b in range(m):
                        work[c, b] = 0
                for a in range(m):
                    trace += v[a, a]
                    for b in range(m):
                        squares += v[a, b] * v[a, b]
                    for k in range(4):
                        x, c = values[top + a, k], first[top + a] + k
                        for b in range(m):
                            work[c, b] += x * v[a, b]
                for a in range(m):
                    for c in range(size):
                        spread[used + a, c] = work[c, a]
                    for k in range(4):
                        x, b = values[top + a, k], first[top + a] + k
                        for c in range(size):
                            inner[design, b, c] += x * spread[used + a, c]
            deviance[i], all_trace, all_squares = log_det, all_trace + trace, all_squares + squares
            for c in range(width):
                for a in range(m):
                    x = 0
                    for b in range(m):
                        x += v[a, b] * columns[top + b, c]
                    solved[top + a, c] = x
                    deviance[i] += x * columns[top + a, 0] if c == 0 else 0
                    for k in range(4):
                        projected[i, c, first[top + a] + k] += x * values[top + a, k]
    return (*arrays, np.array([all_trace, all_squares]))
