"""Each reading's residual from the straight line through its curve's other readings on either side."""

import numpy as np

from libc.math cimport INFINITY, fabs, fmax, sqrt

cdef double BEYOND = 2  # on the variance at a curve's end, where real curves often turn and no line can tell
cdef double REACH = 3  # steps, past which a further reading makes the line no worse: the nearer one holds it
cdef double[3] NEAR = [5, 1, 1]  # by distance; a real peak shows most in the readings right beside it


cdef struct Curve:
    const double *time
    const double *value
    const double *noise
    Py_ssize_t *kept  # the rows that lines may pass through
    Py_ssize_t count
    double step, bending


cdef inline (double, double) miss(Curve *c, Py_ssize_t row, Py_ssize_t before, Py_ssize_t after) noexcept nogil:
    """The residual and its relative variance. `before` and `after` index `kept`, and may lie outside it."""
    cdef double factor = 1, share = 0.5, one, other, bend
    if before < 0:
        before, after, factor = after, min(after + 2, c.count - 1), BEYOND
    elif after >= c.count:
        before, after, factor = max(before - 2, 0), before, BEYOND
    if before >= after:
        return 0, INFINITY
    cdef Py_ssize_t a = c.kept[before], b = c.kept[after]
    if c.time[b] > c.time[a]:
        share = (c.time[row] - c.time[a]) / (c.time[b] - c.time[a])
    elif c.time[row] != c.time[a]:
        return 0, INFINITY
    # A parabola leaves the line by the product of the distances to its two readings.
    one, other = fabs(c.time[row] - c.time[a]) / c.step, fabs(c.time[row] - c.time[b]) / c.step
    bend = min(one, other) * min(max(one, other), REACH)
    return (c.value[row] - c.value[a] - share * (c.value[b] - c.value[a]),
            factor * (c.noise[row] * (1 + c.bending * bend * bend) + (1 - share) * (1 - share) * c.noise[a]
                      + share * share * c.noise[b]))


cdef inline double square(Curve *c, Py_ssize_t k, Py_ssize_t before, Py_ssize_t after) noexcept nogil:
    cdef (double, double) found = miss(c, c.kept[k], before, after)
    return found[0] * found[0] / found[1]


cdef inline void load(Curve *c, const unsigned char *kept, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Py_ssize_t row
    c.count, c.step = 0, fmax((c.time[stop - 1] - c.time[start]) / max(stop - start - 1, 1), 1e-300)
    for row in range(start, stop):
        if kept == NULL or kept[row]:
            c.kept[c.count] = row
            c.count += 1


def left_out(const double[::1] time, const double[::1] value, const double[::1] noise,
             const Py_ssize_t[::1] starts, const unsigned char[::1] kept, double bending, double pace):
    """By row: the residual from the other `kept` rows, its relative variance, and the weighted mean of the
    squared standardised residuals of up to three kept rows on each side, themselves judged without it.

    `bending` is the curves' mean squared bend over one step, as a multiple of the noise variance. It is
    more for a curve whose steps are longer than `pace`.
    """
    found = np.zeros((3, time.shape[0]))
    cdef double[:, ::1] out = found
    cdef Py_ssize_t[::1] rows = np.empty(time.shape[0], np.intp)
    cdef double[::1] squares = np.empty(time.shape[0])
    cdef Curve c = Curve(&time[0], &value[0], &noise[0], &rows[0], 0, 0, bending)
    cdef Py_ssize_t i, row, k, before, after
    cdef double total, weight
    with nogil:
        for i in range(starts.shape[0] - 1):
            load(&c, &kept[0], starts[i], starts[i + 1])
            c.bending = bending * max(c.step / pace, 1) ** 2
            for k in range(c.count):
                squares[k] = square(&c, k, k - 1, k + 1)
            before = -1
            for row in range(starts[i], starts[i + 1]):
                after, total, weight = before + 1 + kept[row], 0, 1e-300
                out[0, row], out[1, row] = miss(&c, row, before, after)
                for k in range(min(3, before + 1)):
                    total += NEAR[k] * (squares[before - k] if k else square(&c, before, before - 1, after))
                    weight += NEAR[k]
                for k in range(min(3, c.count - after)):
                    total += NEAR[k] * (squares[after + k] if k else square(&c, after, before, after + 1))
                    weight += NEAR[k]
                out[2, row] = total / weight
                before += kept[row]
    return found


def spikiness(const double[::1] time, const double[::1] value, const double[::1] noise,
              const Py_ssize_t[::1] starts):
    """By curve: the largest standardised residual, over their mean size with the large ones cut down."""
    found = np.zeros(starts.shape[0] - 1)
    cdef double[::1] out = found, sizes = np.empty(time.shape[0])
    cdef Py_ssize_t[::1] rows = np.empty(time.shape[0], np.intp)
    cdef Curve c = Curve(&time[0], &value[0], &noise[0], &rows[0], 0, 0, 0)
    cdef Py_ssize_t i, k
    cdef double total, largest, cut
    with nogil:
        for i in range(out.shape[0]):
            load(&c, NULL, starts[i], starts[i + 1])
            total, largest = 0, 0
            for k in range(c.count):
                sizes[k] = sqrt(square(&c, k, k - 1, k + 1))
                total, largest = total + sizes[k], max(largest, sizes[k])
            cut, total = 3 * total / c.count, 1e-300
            for k in range(c.count):
                total += min(sizes[k], cut)
            out[i] = largest * c.count / total
    return found
