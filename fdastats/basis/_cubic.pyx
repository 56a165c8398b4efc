"""Cubic B-splines at many times, without the interpreter's lock. The inner knots must be distinct."""

import numpy as np


cdef inline Py_ssize_t interval(const double[::1] knots, double time, Py_ssize_t last) noexcept nogil:
    """The knot at or before a time, within the domain. It is often the `last` one found."""
    cdef Py_ssize_t low = 3, size = knots.shape[0] - 7, half
    if knots[last] <= time < knots[last + 1]:
        return last
    while size > 1:
        half = size // 2
        low += half * (knots[low + half] <= time)
        size -= half
    return low


cdef inline void splines(const double[::1] knots, const double[:, ::1] rates, Py_ssize_t k, double time,
                         double* out) noexcept nogil:
    """De Boor's recurrence for the four that are not zero after knot k."""
    cdef Py_ssize_t degree, j
    cdef double carried, term
    out[0] = 1
    for degree in range(1, 4):
        carried = 0
        for j in range(degree):
            term = out[j] * rates[degree - 1, k + 1 + j - degree]
            out[j] = carried + (knots[k + 1 + j] - time) * term
            carried = (time - knots[k + 1 + j - degree]) * term
        out[degree] = carried


cdef double[:, ::1] rates_of(const double[::1] knots):
    """One over the span of 1, 2 and 3 intervals from each knot."""
    cdef double[:, ::1] rates = np.zeros((3, knots.shape[0]))
    cdef Py_ssize_t degree, k
    for degree in range(1, 4):
        for k in range(knots.shape[0] - degree):
            if knots[k + degree] > knots[k]:
                rates[degree - 1, k] = 1 / (knots[k + degree] - knots[k])
    return rates


def rows(const double[::1] times, const double[::1] knots):
    """For each time, the first spline that is not zero, and the values of the four from there on."""
    first_array, values_array = np.empty(times.shape[0], np.intc), np.empty((times.shape[0], 4))
    cdef int[::1] first = first_array
    cdef double[:, ::1] values = values_array, rates = rates_of(knots)
    cdef Py_ssize_t row, k = 3
    with nogil:
        for row in range(times.shape[0]):
            k = interval(knots, times[row], k)
            first[row] = k - 3
            splines(knots, rates, k, times[row], &values[row, 0])
    return first_array, values_array


def evaluate(const double[::1] times, const double[::1] knots, const double[:, ::1] table):
    """Times by functions, whose coefficients are the columns of `table`."""
    out_array = np.empty((times.shape[0], table.shape[1]))
    cdef double[:, ::1] out = out_array, rates = rates_of(knots)
    cdef Py_ssize_t row, column, k = 3
    cdef double[4] own
    with nogil:
        for row in range(times.shape[0]):
            k = interval(knots, times[row], k)
            splines(knots, rates, k, times[row], own)
            for column in range(table.shape[1]):
                out[row, column] = (own[0] * table[k - 3, column] + own[1] * table[k - 2, column]
                                    + own[2] * table[k - 1, column] + own[3] * table[k, column])
    return out_array
