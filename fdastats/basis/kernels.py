"""The four kernels, and kernel-weighted sums over visits or over binned nodes."""

from dataclasses import dataclass

import numpy as np

from fdastats import _kernels
from fdastats._options import one_of
from fdastats._types import Floats
from fdastats.data.sample import Sample


@dataclass(frozen=True)
class Kernel:
    """A kernel. Everywhere inside the package its bandwidth h is a half-width.

    Attributes
    ----------
    code : int
        Its number in the Cython loops.
    half_width : float
        The half-width that one unit of the user's bandwidth stands for. For the Gaussian kernel,
        sqrt(5) standard deviations smooth as much as the Epanechnikov kernel's half-width.
    reach : float
        Where it vanishes, or falls below rounding error, in units of the user's bandwidth.
    """

    name: str
    code: int
    half_width: float = 1.0
    reach: float = 1.0

    @classmethod
    def named(cls, name: str) -> "Kernel":
        return KERNELS[one_of("kernel", name, KERNELS)]

    def subject_sums(self, sample: Sample, grid: Floats, h: float, degree: int = 1) -> Floats:
        """Each subject's sums for a local polynomial on an increasing grid.

        Returns a (3 degree + 2, subjects, grid) array: the sums of K(u) u^p for p = 0 .. 2 degree,
        then of K(u) u^p value for p = 0 .. degree, where u = (time - grid) half_width / h.
        """
        return _kernels.window_sums(
            sample.time, sample.value, sample.starts, grid, h / self.half_width, self.code, self.reach, degree
        )

    def terms(self, times: Floats, grid: Floats, h: float) -> Floats:
        """K(u) u^p for p = 0, 1, 2, as a (3, grid, times) array."""
        return self.subject_sums(Sample.of_single_visits(times, times), grid, h)[:3].swapaxes(1, 2)

    def extent(self, h: float) -> float:
        """The distance beyond which a visit has no weight."""
        return self.reach * h / self.half_width


KERNELS = {
    kernel.name: kernel
    for kernel in (
        Kernel("epanechnikov", 0),
        Kernel("biweight", 1),
        Kernel("triangular", 2),
        Kernel("gaussian", 3, half_width=float(np.sqrt(5)), reach=8.5),
    )
}
