"""The loop of expectation propagation: each count's likelihood times a Gaussian, by adaptive quadrature."""

import numpy as np

from libc.math cimport INFINITY, exp, expm1, fabs, log, log1p, sqrt

# A wider posterior is further from Gaussian, and gets more nodes.
cdef double[3] WIDEST = [0.04, 0.5, INFINITY]
cdef int[4] FIRST = [0, 4, 11, 26]
_RULES = [np.polynomial.hermite_e.hermegauss(FIRST[k + 1] - FIRST[k]) for k in range(3)]
cdef const double[::1] NODES = np.concatenate([nodes for nodes, _ in _RULES])
cdef const double[::1] WEIGHTS = np.concatenate([weights / weights.sum() for _, weights in _RULES])


cdef inline double softplus(double x) noexcept nogil:
    return x + log1p(exp(-x)) if x > 0 else log1p(exp(x))


def tilted(const double[::1] count, const double[::1] trials, const double[::1] mean, const double[::1] variance):
    """The log integral, the mean and the variance of N(x; mean, variance) exp(count x - b(x)).

    b(x) is trials log(1 + exp(x)), or exp(x) where `trials` is infinite.
    """
    out_array = np.empty((3, count.shape[0]))
    cdef double[:, ::1] out = out_array
    cdef Py_ssize_t i, k, rule
    cdef double y, m, centre, precision, x, fitted, slope, curvature, step, last, reach, odds
    cdef double sd, d, power, weight, total, first, second
    cdef bint poisson
    with nogil:
        for i in range(count.shape[0]):
            y, m, centre, precision = count[i], trials[i], mean[i], 1 / variance[i]
            poisson, x, last, reach = m == INFINITY, centre, 0, 3
            if 1 < y < m:
                curvature = y if poisson else y * (m - y) / m
                x = (centre * precision + curvature * log(y if poisson else y / (m - y))) / (precision + curvature)
            for k in range(200):  # Newton's method for the mode, with shorter steps once it overshoots
                fitted = exp(min(x, 700)) if poisson else 1 / (1 + exp(-x))
                slope = y - (fitted if poisson else m * fitted) - (x - centre) * precision
                curvature = (fitted if poisson else m * fitted * (1 - fitted)) + precision
                step = slope / curvature
                if step * slope < 1e-3:
                    break
                if step * last < 0:
                    reach = fabs(last) / 2
                last = min(max(step, -reach), reach)
                x += last
            sd, rule, total, first, second = 1 / sqrt(curvature), 0, 0, 0, 0
            while sd * sd > WIDEST[rule]:
                rule += 1
            for k in range(FIRST[rule], FIRST[rule + 1]):
                d = step + sd * NODES[k]
                power = NODES[k] * NODES[k] / 2 + d * (y - (x - centre + d / 2) * precision)
                if poisson:
                    weight = exp(power - fitted * expm1(d))
                elif m == 1:
                    weight = exp(power) / (1 - fitted + fitted * exp(d))
                else:
                    weight = exp(power - m * (softplus(x + d) - softplus(x)))
                weight *= WEIGHTS[k]
                total, first, second = total + weight, first + weight * d, second + weight * d * d
            first /= total
            out[0, i] = y * x - (fitted if poisson else m * softplus(x)) - (x - centre) ** 2 * precision / 2
            out[0, i] += log(total * sd * sqrt(precision))
            out[1, i], out[2, i] = x + first, second / total - first * first
    return out_array
