from libc.math cimport sqrt


cdef inline void rotate_in(double[:, ::1] upper, double[::1] line, Py_ssize_t first, Py_ssize_t band) noexcept nogil:
    """Add a row to a banded QR factor by Givens rotations. Rows must come in order of `first`.

    Row j of `upper` holds the factor's entries from column j on, and after `band` of them its
    right-hand sides. `line` holds the new row likewise, from column `first`; it is left holding
    the part of the right-hand sides that the columns cannot explain.
    """
    cdef Py_ssize_t j, a
    cdef double radius, cosine, sine, kept
    for j in range(first, min(first + band, upper.shape[0])):
        radius = sqrt(upper[j, 0] * upper[j, 0] + line[0] * line[0])
        if radius > 1e-140:
            cosine, sine = upper[j, 0] / radius, line[0] / radius
            for a in range(upper.shape[1]):
                kept = upper[j, a]
                upper[j, a], line[a] = cosine * kept + sine * line[a], cosine * line[a] - sine * kept
        for a in range(band - 1):
            line[a] = line[a + 1]
        line[band - 1] = 0
