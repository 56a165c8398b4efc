"""Hot loops over plain arrays. No statistics are decided here, and every loop releases the GIL.

Rows are sorted by subject and then by time; subject i owns rows starts[i] to starts[i + 1].
The plain NumPy version of each loop is in tests/test_kernels.py.
"""

import numpy as np

from libc.math cimport exp, fabs, sqrt

cdef enum:
    EPANECHNIKOV, BIWEIGHT, TRIANGULAR, GAUSSIAN


# ---- Sorting rows into subjects -------------------------------------------------------------------

def group_rows(const Py_ssize_t[::1] codes, Py_ssize_t n_subjects, const double[::1] time):
    """Return (starts, order) of a stable sort by subject; order is None if the rows are in order."""
    starts_array = np.zeros(n_subjects + 1, np.intp)
    cdef Py_ssize_t[::1] starts = starts_array, order, place
    cdef Py_ssize_t row, i, n_rows = codes.shape[0]
    cdef bint disordered = False
    with nogil:
        for row in range(n_rows):
            starts[codes[row] + 1] += 1
        for row in range(1, n_rows):
            disordered |= (codes[row] < codes[row - 1]) | (
                (codes[row] == codes[row - 1]) & (time[row] < time[row - 1]))
        for i in range(n_subjects):
            starts[i + 1] += starts[i]
    if not disordered:
        return starts_array, None
    order_array = np.empty(n_rows, np.intp)
    order, place = order_array, starts_array.copy()
    with nogil:
        for row in range(n_rows):
            order[place[codes[row]]] = row
            place[codes[row]] += 1
    return starts_array, order_array


def sort_visits(double[::1] time, Py_ssize_t[::1] order, const Py_ssize_t[::1] starts):
    """Sort each subject's times in place by Shell's method, and its entries of `order` with them."""
    cdef Py_ssize_t i, gap, row, slot, position
    cdef double t
    with nogil:
        for i in range(starts.shape[0] - 1):
            gap = 1
            while 6 * gap < starts[i + 1] - starts[i]:
                gap = 3 * gap + 1
            while gap:
                for row in range(starts[i] + gap, starts[i + 1]):
                    t, position, slot = time[row], order[row], row
                    while slot - gap >= starts[i] and (
                            time[slot - gap] > t or (time[slot - gap] == t and order[slot - gap] > position)):
                        time[slot], order[slot] = time[slot - gap], order[slot - gap]
                        slot -= gap
                    time[slot], order[slot] = t, position
                gap //= 3


def subject_keys(const double[::1] time, const double[::1] value, const Py_ssize_t[::1] starts,
                 double centre, double scale):
    """Two continuous summaries of each subject: one even in the standardised values, and one odd."""
    keys_array = np.zeros((2, starts.shape[0] - 1))
    cdef double[:, ::1] keys = keys_array
    cdef Py_ssize_t i, row
    cdef double z, t, even, odd, inverse = 1 / scale
    with nogil:
        for i in range(starts.shape[0] - 1):
            even = odd = 0
            for row in range(starts[i], starts[i + 1]):
                z, t = (value[row] - centre) * inverse, time[row]
                # Irrational constants keep subjects with whole-number data from tying by chance.
                even += z * z * (1 + t * (0.41421356237309515 + 0.14159265358979312 * t))
                even += 0.2360679774997898 + t * (0.1622776601683795 + 0.0986122886681098 * t)
                odd += z * (0.7320508075688772 + t * (0.718281828459045 - 0.6457513110645907 * t))
            keys[0, i], keys[1, i] = even, odd
    return keys_array


# ---- Finding a time on a grid ---------------------------------------------------------------------

cdef inline Py_ssize_t _cell(const double* grid, Py_ssize_t size, double t, double density) noexcept nogil:
    """The k in [0, size - 2] with grid[k] <= t <= grid[k + 1], or the nearest. One step on an even grid."""
    cdef double guess = (t - grid[0]) * density
    if not guess > 0 or size < 3:
        return 0
    cdef Py_ssize_t low = 0, high = size - 1, k = <Py_ssize_t>guess if guess < size - 2 else size - 2
    if grid[k] <= t and (t <= grid[k + 1] or k == size - 2):
        return k
    while high - low > 1:
        k = (low + high) // 2
        if grid[k] <= t:
            low = k
        else:
            high = k
    return low


def interpolate(const double[::1] time, const double[::1] grid, const double[:, ::1] table):
    """The columns of `table`, given on `grid`, interpolated linearly at each time."""
    out_array = np.empty((time.shape[0], table.shape[1]))
    cdef double[:, ::1] out = out_array
    cdef Py_ssize_t row, k, c
    cdef double share, density = (grid.shape[0] - 1) / (grid[grid.shape[0] - 1] - grid[0])
    with nogil:
        for row in range(time.shape[0]):
            k = _cell(&grid[0], grid.shape[0], time[row], density)
            share = (time[row] - grid[k]) / (grid[k + 1] - grid[k])
            for c in range(table.shape[1]):
                out[row, c] = table[k, c] + share * (table[k + 1, c] - table[k, c])
    return out_array


# ---- Exact kernel sums ----------------------------------------------------------------------------

cdef inline double _kernel(double u, int kind) noexcept nogil:
    """The kernel, scaled to 1 at its centre."""
    if kind == GAUSSIAN:
        return exp(-0.5 * u * u)
    cdef double inside = 1 - (fabs(u) if kind == TRIANGULAR else u * u)
    if inside < 0:
        return 0
    return inside * inside if kind == BIWEIGHT else inside


def window_sums(const double[::1] time, const double[::1] value, const Py_ssize_t[::1] starts,
                const double[::1] grid, double h, int kind, double reach, int degree):
    """Each subject's kernel sums for a local polynomial, as a (3 degree + 2, subjects, grid) array.

    First come the sums of K(u) u^p for p up to twice the degree, then those of K(u) u^p value for
    p up to the degree. The grid is increasing, and the kernel is cut off at |u| = reach.
    """
    out_array = np.zeros((3 * degree + 2, starts.shape[0] - 1, grid.shape[0]))
    cdef double[:, :, ::1] out = out_array
    cdef double[::1] u = np.empty(grid.shape[0]), term = np.empty(grid.shape[0])
    cdef Py_ssize_t i, row, g, p, low, high, size = grid.shape[0]
    cdef double y, t, inverse = 1 / h
    with nogil:
        for i in range(starts.shape[0] - 1):
            low = high = 0
            for row in range(starts[i], starts[i + 1]):
                t, y = time[row], value[row]
                while low < size and grid[low] < t - reach * h:
                    low += 1
                while high < size and grid[high] <= t + reach * h:
                    high += 1
                for g in range(low, high):
                    u[g] = (t - grid[g]) * inverse
                    term[g] = _kernel(u[g], kind)
                for p in range(2 * degree + 1):
                    if p <= degree:
                        for g in range(low, high):
                            out[2 * degree + 1 + p, i, g] += term[g] * y
                    for g in range(low, high):
                        out[p, i, g] += term[g]
                        term[g] *= u[g]
    return out_array


# ---- Solving local fits ---------------------------------------------------------------------------

cdef inline double _ramp(double x, double zero_at, double one_at) noexcept nogil:
    x = (x - zero_at) / (one_at - zero_at)
    return 1 if x >= 1 else x if x > 0 else 0


cdef inline double _trust(double count, double spread, double distance, const double* ramps) noexcept nogil:
    return _ramp(count, ramps[0], ramps[1]) * _ramp(spread, ramps[2], ramps[3]) * _ramp(
        distance, ramps[4], ramps[5])


def solve_lines(const double[:, ::1] count, const double[:, ::1] s0, const double[:, ::1] s1,
                const double[:, ::1] s2, const double[::1] ramps):
    """From the sums of K(u) u^p, the (3, groups, grid) array of c0, c1 and trust.

    The local line's intercept is c0 r0 + c1 r1, where r_p sums K(u) u^p value. Trust is the product
    of three ramps between 0 and 1, on the count, the variance of u, and the squared distance of
    u = 0 from the window's centre in standard deviations. `ramps` holds their ends, pair by pair.
    """
    out_array = np.zeros((3, s0.shape[0], s0.shape[1]))
    cdef double[:, :, ::1] out = out_array
    cdef Py_ssize_t f, a
    cdef double mean, variance, lever
    with nogil:
        for f in range(s0.shape[0]):
            for a in range(s0.shape[1]):
                if s0[f, a] > 1e-13:
                    mean = s1[f, a] / s0[f, a]
                    variance = max(s2[f, a] / s0[f, a] - mean * mean, 1e-5 * ramps[2])
                    lever = mean / variance
                    out[0, f, a], out[1, f, a] = (1 + lever * mean) / s0[f, a], -lever / s0[f, a]
                    out[2, f, a] = _trust(count[f, a], variance, lever * mean, &ramps[0])
    return out_array


def solve_planes(const double[:, :, ::1] count, const double[:, :, ::1] s00, const double[:, :, ::1] s10,
                 const double[:, :, ::1] s20, const double[:, :, ::1] s11, const double[::1] ramps):
    """`solve_lines` for a symmetric surface: the intercept is c0 r00 + c1 r10 + its transpose's c1 r10."""
    out_array = np.zeros((3, s00.shape[0], s00.shape[1], s00.shape[1]))
    cdef double[:, :, :, ::1] out = out_array
    cdef Py_ssize_t f, a, b
    cdef double inverse, mu, mv, uu, vv, uv, least, scale, lever_u, lever_v, distance
    with nogil:
        for f in range(s00.shape[0]):
            for a in range(s00.shape[1]):
                for b in range(a, s00.shape[1]):
                    if not s00[f, a, b] > 1e-13:
                        continue
                    inverse = 1 / s00[f, a, b]
                    mu, mv = s10[f, a, b] * inverse, s10[f, b, a] * inverse
                    uu, vv = s20[f, a, b] * inverse - mu * mu, s20[f, b, a] * inverse - mv * mv
                    uv = s11[f, a, b] * inverse - mu * mv
                    least = 0.5 * (uu + vv - sqrt((uu - vv) * (uu - vv) + 4 * uv * uv))
                    if least < 1e-3 * ramps[2]:  # the pairs lie on a line: no slope across it
                        uu, vv = uu + ramps[2] - least, vv + ramps[2] - least
                    scale = 1 / (uu * vv - uv * uv)
                    lever_u, lever_v = (vv * mu - uv * mv) * scale, (uu * mv - uv * mu) * scale
                    distance = lever_u * mu + lever_v * mv
                    out[0, f, a, b] = out[0, f, b, a] = (1 + distance) * inverse
                    out[1, f, a, b], out[1, f, b, a] = -lever_u * inverse, -lever_v * inverse
                    out[2, f, a, b] = out[2, f, b, a] = _trust(count[f, a, b], least, distance, &ramps[0])
    return out_array


# ---- Binned sums ----------------------------------------------------------------------------------

def bin_points(const double[::1] time, const double[::1] value, const Py_ssize_t[::1] starts,
               const double[::1] weight, const Py_ssize_t[::1] group, Py_ssize_t n_groups, Py_ssize_t size):
    """Share each visit between its two neighbours among `size` even nodes on [0, 1].

    Returns the (3, groups, nodes) sums of 1, of the subject's weight and of weight times value.
    """
    out_array = np.zeros((n_groups, size, 3))
    cdef double[:, :, ::1] out = out_array
    cdef Py_ssize_t i, row, k, g
    cdef double share, w, wy
    with nogil:
        for i in range(starts.shape[0] - 1):
            w, g = weight[i], group[i]
            if w == 0:
                continue
            for row in range(starts[i], starts[i + 1]):
                k = min(<Py_ssize_t>(time[row] * (size - 1)), size - 2)
                share, wy = time[row] * (size - 1) - k, w * value[row]
                out[g, k, 0] += 1 - share
                out[g, k, 1] += (1 - share) * w
                out[g, k, 2] += (1 - share) * wy
                out[g, k + 1, 0] += share
                out[g, k + 1, 1] += share * w
                out[g, k + 1, 2] += share * wy
    return np.ascontiguousarray(np.moveaxis(out_array, 2, 0))


def bin_pairs(const double[::1] time, const double[::1] value, const Py_ssize_t[::1] starts,
              const double[::1] weight, const Py_ssize_t[::1] subjects, Py_ssize_t size, Py_ssize_t many):
    """Linear binning of the pairs of distinct visits of the given subjects, on `size` even nodes.

    Returns (half, counts, sums). `half` is (nodes, nodes, 3), and adding its transpose gives the
    sums of 1, of weight and of weight times product. For a subject with `many` or more visits it
    gets only minus the pairs of a visit with itself: the subject's binned visits and values become
    a row of `counts` and `sums`, whose outer products the caller adds.
    """
    cdef Py_ssize_t s, i, row, other, k, l, first, longest = 0, n_dense = 0
    for s in range(subjects.shape[0]):
        k = starts[subjects[s] + 1] - starts[subjects[s]]
        n_dense += k >= many
        longest = max(longest, min(k, many))
    half_array = np.zeros((size, size, 3))
    counts_array, sums_array = np.zeros((n_dense, size)), np.zeros((n_dense, size))
    cdef double[:, ::1] half = half_array.reshape(size, 3 * size), counts = counts_array, sums = sums_array
    cdef double[:, ::1] spread = np.empty((longest, 6))
    cdef Py_ssize_t[::1] cell = np.empty(longest, np.intp)
    cdef double w, y, up, down
    cdef int c
    n_dense = 0
    with nogil:
        for s in range(subjects.shape[0]):
            i = subjects[s]
            w, first = weight[i], starts[i]
            for row in range(first, starts[i + 1]):
                k = min(<Py_ssize_t>(time[row] * (size - 1)), size - 2)
                up, y = time[row] * (size - 1) - k, value[row]
                down = 1 - up
                if starts[i + 1] - first >= many:
                    counts[n_dense, k] += down
                    counts[n_dense, k + 1] += up
                    sums[n_dense, k] += down * y
                    sums[n_dense, k + 1] += up * y
                    _add_pair(&half[k, 3 * k], -0.5 * down * down, w, y * y)
                    _add_pair(&half[k, 3 * k + 3], -down * up, w, y * y)
                    _add_pair(&half[k + 1, 3 * k + 3], -0.5 * up * up, w, y * y)
                    continue
                for other in range(row - first):
                    l = 3 * cell[other]
                    _add_scaled(&half[k, l], &spread[other, 0], down, y)
                    _add_scaled(&half[k + 1, l], &spread[other, 0], up, y)
                other = row - first
                cell[other] = k
                for c in range(6):
                    spread[other, c] = 0
                _add_pair(&spread[other, 0], down, w, y)
                _add_pair(&spread[other, 3], up, w, y)
            n_dense += starts[i + 1] - first >= many
    return half_array, counts_array, sums_array


cdef inline void _add_pair(double* sums, double share, double weight, double product) noexcept nogil:
    sums[0] += share
    sums[1] += share * weight
    sums[2] += share * weight * product


cdef inline void _add_scaled(double* sums, const double* spread, double share, double y) noexcept nogil:
    """Add an earlier visit's sums at two neighbouring nodes, paired with a share of the value y."""
    cdef double a = spread[0], b = spread[1], c = spread[2], d = spread[3], e = spread[4], f = spread[5]
    sums[0] += share * a
    sums[1] += share * b
    sums[2] += share * y * c
    sums[3] += share * d
    sums[4] += share * e
    sums[5] += share * y * f
