"""Cubic B-splines at many times, without the interpreter's lock. The inner knots must be distinct."""

import numpy as np


cdef class Knots:
    """Knots with what makes their splines quick to evaluate.

    `rates` are one over the span of 1, 2 and 3 intervals from each knot. `before` holds, for even cells of
    the domain, a knot that no time in the cell precedes.
    """

    cdef const double[::1] at
    cdef double[:, ::1] rates
    cdef int[::1] before
    cdef Py_ssize_t last, cells
    cdef double density

    def __init__(self, const double[::1] knots):
        cdef Py_ssize_t degree, cell, k
        self.at, self.last, self.cells = knots, knots.shape[0] - 5, 16 * knots.shape[0]
        self.density = self.cells / (knots[self.last + 1] - knots[3])
        self.rates, self.before = np.zeros((knots.shape[0], 3)), np.empty(self.cells, np.intc)
        for degree in range(1, 4):
            for k in range(knots.shape[0] - degree):
                if knots[k + degree] > knots[k]:
                    self.rates[k, degree - 1] = 1 / (knots[k + degree] - knots[k])
        k = 3
        for cell in range(self.cells):
            while k < self.last and cell_of(self, knots[k + 1]) < cell:
                k += 1
            self.before[cell] = k


cdef inline Py_ssize_t cell_of(Knots knots, double time) noexcept nogil:
    cdef double place = (time - knots.at[3]) * knots.density
    return <Py_ssize_t>min(place, knots.cells - 1.0) if place > 0 else 0


cdef inline Py_ssize_t splines(Knots knots, double time, double* out) noexcept nogil:
    """The first of the four splines that are not zero at a time, and their values by de Boor's recurrence."""
    cdef Py_ssize_t degree, j, k = knots.before[cell_of(knots, time)]
    cdef double carried, term
    while k < knots.last and knots.at[k + 1] <= time:
        k += 1
    out[0] = 1
    for degree in range(1, 4):
        carried = 0
        for j in range(degree):
            term = out[j] * knots.rates[k + 1 + j - degree, degree - 1]
            out[j] = carried + (knots.at[k + 1 + j] - time) * term
            carried = (time - knots.at[k + 1 + j - degree]) * term
        out[degree] = carried
    return k - 3


def rows(const double[::1] times, const double[::1] knots):
    """For each time, the first spline that is not zero, and the values of the four from there on."""
    first_array, values_array = np.empty(times.shape[0], np.intc), np.empty((times.shape[0], 4))
    cdef int[::1] first = first_array
    cdef double[:, ::1] values = values_array
    cdef Knots prepared = Knots(knots)
    cdef Py_ssize_t row, j
    cdef double[4] own
    with nogil:
        for row in range(times.shape[0]):
            first[row] = splines(prepared, times[row], own)
            for j in range(4):
                values[row, j] = own[j]
    return first_array, values_array


def evaluate(const double[::1] times, const double[::1] knots, const double[:, ::1] table):
    """Times by functions, whose coefficients are the columns of `table`."""
    out_array = np.empty((times.shape[0], table.shape[1]))
    cdef double[:, ::1] out = out_array
    cdef Knots prepared = Knots(knots)
    cdef Py_ssize_t row, column, k
    cdef double[4] own
    with nogil:
        for row in range(times.shape[0]):
            k = splines(prepared, times[row], own)
            for column in range(table.shape[1]):
                out[row, column] = (own[0] * table[k, column] + own[1] * table[k + 1, column]
                                    + own[2] * table[k + 2, column] + own[3] * table[k + 3, column])
    return out_array
