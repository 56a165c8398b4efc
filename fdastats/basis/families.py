"""The bases that are not splines."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from fdastats._options import MAX_DENSE_BASIS, count, is_number
from fdastats._types import Floats
from fdastats.basis.base import Basis
from fdastats.data.columns import TimeAxis, in_days, to_floats
from fdastats.data.sample import Sample


def _distinct(values: Any, name: str) -> tuple[float, ...]:
    numbers = to_floats(np.atleast_1d(values), name)
    count(f"The number of {name}", len(numbers), 1, 50)
    if np.isnan(numbers).any() or len(set(numbers)) < len(numbers):
        raise ValueError(f"{name} must be distinct numbers, not {values!r}.")
    return tuple(numbers.tolist())


@dataclass(frozen=True, eq=False)
class Fourier(Basis):
    """A constant, then sines and cosines in pairs, each of unit norm over a period. They repeat for ever.

    Parameters
    ----------
    n_basis : int, optional
        An odd number. By default a fit takes as many as it needs.
    period : float or Timedelta, optional
        By default the length of the domain.
    domain : (low, high), optional
    """

    n_basis: int | None = None
    period: Any = None

    penalised: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.n_basis is not None and count("n_basis", self.n_basis, 1, MAX_DENSE_BASIS) % 2 == 0:
            raise ValueError(
                f"A Fourier basis is a constant and pairs of waves, so n_basis is odd. Use {self.n_basis + 1}."
            )
        object.__setattr__(self, "period", in_days(self.period))
        if self.period is not None and not (is_number(self.period) and self.period > 0):
            raise ValueError(f"period must be a positive length of time, not {self.period!r}.")

    def __len__(self) -> int:
        if self.n_basis is None:
            raise ValueError("On its own, a Fourier basis needs n_basis.")
        return self.n_basis

    @property
    def cycle(self) -> float:
        return self.period or super().cycle

    @property
    def periodic(self) -> bool:
        return True

    def level(self) -> Floats:
        return np.eye(1, len(self))[0] * np.sqrt(self.cycle)

    def resolved(self, axis: TimeAxis, sample: Sample) -> Self:
        size = self.n_basis or min(101, max(3, 2 * (int(sample.visits.max()) // 3) + 1))
        basis = replace(super().resolved(axis, sample), n_basis=size)
        return replace(basis, period=basis.cycle)

    @property
    def size_is_open(self) -> bool:
        return self.n_basis is None

    def grown(self, axis: TimeAxis, sample: Sample, size: int) -> Self:
        return replace(self, n_basis=(min(size, int(sample.visits.max())) - 1) | 1)

    def _design(self, times: Floats, derivative: int) -> Floats:
        frequency = 2 * np.pi / self.cycle * np.arange(1, (len(self) + 1) // 2)
        waves = np.exp(1j * np.outer(times % self.cycle, frequency)) * (
            1j**derivative * frequency**derivative
        )
        design = np.empty((len(times), len(self)))
        design[:, 0] = np.sqrt(0.5) * (derivative == 0)
        design[:, 1::2] = waves.imag
        design[:, 2::2] = waves.real
        return design * np.sqrt(2 / self.cycle)

    def panels(self) -> tuple[Floats, int]:
        low, high = self.ends
        waves = len(self) * (high - low) / self.cycle  # in the fastest product of two functions
        if waves > 50_000:
            raise ValueError(
                f"The domain holds {waves:.0f} waves of period={self.period}. Check the period's unit."
            )
        return np.linspace(low, high, 2 + int(waves / 6)), 28


@dataclass(frozen=True, eq=False)
class Power(Basis):
    """Powers of time, t^e.

    Parameters
    ----------
    exponents : sequence of float
        Fractional ones need times of at least 0, and negative ones times above 0.
    domain : (low, high), optional
    """

    exponents: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "exponents", _distinct(self.exponents, "exponents"))

    def __len__(self) -> int:
        return len(self.exponents)

    @property
    def _singular(self) -> list[float]:
        """The exponents whose powers are not polynomials."""
        return [exponent for exponent in self.exponents if exponent < 0 or exponent % 1]

    @property
    def highest_derivative(self) -> float:
        return np.ceil(min(self._singular) - 0.5) if self._singular and self.ends[0] == 0 else np.inf

    def _design(self, times: Floats, derivative: int) -> Floats:
        if self._singular and (self.ends[0] < 0 or (self.ends[0] == 0 and min(self._singular) < 0)):
            raise ValueError(
                f"The exponent {min(self._singular):g} is undefined on a domain that starts at "
                f"{self.ends[0]:g}. Shift the times above 0."
            )
        return _powers(times, np.array(self.exponents), derivative)

    def panels(self) -> tuple[Floats, int]:
        low, high = self.ends
        return np.r_[low, low + (high - low) * 4.0 ** np.arange(-40, 1)], 20  # ever finer towards t = 0


def _powers(times: Floats, exponents: Floats, derivative: int) -> Floats:
    factor = special.poch(exponents - derivative + 1, derivative)
    with np.errstate(divide="ignore"):  # the slope of a root at 0 is truly infinite
        return factor * times[:, None] ** np.where(factor == 0, 0, exponents - derivative)


@dataclass(frozen=True, eq=False)
class Monomial(Basis):
    """1, t, t^2, ...

    Parameters
    ----------
    n_basis : int
        The degree plus one.
    domain : (low, high), optional
    """

    n_basis: int = 2

    def __post_init__(self) -> None:
        count("n_basis", self.n_basis, 1, 20)

    def __len__(self) -> int:
        return self.n_basis

    def level(self) -> Floats:
        return np.eye(1, len(self))[0]

    def _design(self, times: Floats, derivative: int) -> Floats:
        return _powers(times, np.arange(self.n_basis), derivative)

    def panels(self) -> tuple[Floats, int]:
        return np.array(self.ends), self.n_basis


@dataclass(frozen=True, eq=False)
class Constant(Basis):
    """The single function 1.

    Parameters
    ----------
    domain : (low, high), optional
    """

    def __len__(self) -> int:
        return 1

    def _design(self, times: Floats, derivative: int) -> Floats:
        return np.full((len(times), 1), float(derivative == 0))


@dataclass(frozen=True, eq=False)
class Exponential(Basis):
    """Exponentials, exp(rate t).

    Parameters
    ----------
    rates : sequence of float
        Per unit of time. A rate of 0 is the constant.
    domain : (low, high), optional
    """

    rates: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "rates", _distinct(self.rates, "rates"))

    def __len__(self) -> int:
        return len(self.rates)

    def _design(self, times: Floats, derivative: int) -> Floats:
        rates = np.array(self.rates)
        if np.abs(np.outer(self.ends, rates).max(axis=0)).max() > 300:
            raise ValueError(
                f"exp(rate t) leaves the range of floating point for rates={self.rates} on {self.ends}. "
                "Count time from its start, or give the rates in its unit."
            )
        return rates**derivative * np.exp(np.outer(times, rates))

    def panels(self) -> tuple[Floats, int]:
        low, high = self.ends
        return np.linspace(low, high, 2 + int(min(np.abs(self.rates).max() * (high - low) / 4, 1000))), 16


@dataclass(frozen=True, eq=False)
class Wavelet(Basis):
    """Orthonormal periodic wavelets, from coarse to fine. They need PyWavelets, and have no derivatives.

    The functions are tabulated as steps on 4,096 or more equal cells of the domain.

    Parameters
    ----------
    n_basis : int
        A power of two.
    wavelet : str
        The name of an orthogonal wavelet in PyWavelets, such as 'haar', 'db4' or 'sym8'.
    domain : (low, high), optional
    """

    n_basis: int = 16
    wavelet: str = "db4"

    def __post_init__(self) -> None:
        if count("n_basis", self.n_basis, 1, 1024) & (self.n_basis - 1):
            raise ValueError(f"A wavelet basis has a power of two of functions, not n_basis={self.n_basis}.")

    def __len__(self) -> int:
        return self.n_basis

    @property
    def highest_derivative(self) -> float:
        return 0

    @cached_property
    def _steps(self) -> Floats:
        """Cells by functions: the inverse transform of each unit coefficient."""
        try:
            import pywt
        except ImportError:
            raise ImportError("Wavelet needs PyWavelets. Install it with: pip install PyWavelets") from None
        if self.wavelet not in pywt.wavelist(kind="discrete") or not pywt.Wavelet(self.wavelet).orthogonal:
            raise ValueError(f"{self.wavelet!r} is not an orthogonal wavelet. Try 'haar', 'db4' or 'sym8'.")
        cells = max(4096, 8 * self.n_basis)
        levels = np.split(np.eye(cells, self.n_basis), 2 ** np.arange(int(np.log2(cells))))
        return pywt.waverec(levels, self.wavelet, mode="periodization", axis=0) * np.sqrt(cells)

    def _design(self, times: Floats, derivative: int) -> Floats:
        if derivative:
            raise ValueError("Wavelets have no derivatives here. Use a BSpline or Fourier basis.")
        (low, high), cells = self.ends, len(self._steps)
        cell = ((times - low) / (high - low) * cells + 1e-6).astype(np.intp).clip(0, cells - 1)
        return self._steps[cell] / np.sqrt(high - low)

    def panels(self) -> tuple[Floats, int]:
        return np.linspace(*self.ends, len(self._steps) + 1), 1
