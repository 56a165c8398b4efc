"""The results' methods that say how far the curves can be trusted: bands and the bootstrap."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fdastats._options import count, level, one_of, table_fits
from fdastats._runtime import threads
from fdastats.components.bootstrap import resample
from fdastats.components.limits import band
from fdastats.report.limits import limits_frame

if TYPE_CHECKING:
    from fdastats.models.fpca.results import FPCAResults


@dataclass(frozen=True)
class BootstrapResults:
    """Refits on resampled subjects, with each refit's components matched to the original's.

    Attributes
    ----------
    params : DataFrame
        Replicates by parameters.
    mean : DataFrame
        Replicates by times.
    eigenfunctions : dict of DataFrame
        For each component, replicates by times.
    effect_curves : dict of DataFrame
        For each varying effect, replicates by times.
    n_redrawn : int
        The resamples that were drawn again because they lacked a level or a component.
    """

    params: pd.DataFrame
    mean: pd.DataFrame
    eigenfunctions: dict[str, pd.DataFrame]
    effect_curves: dict[str, pd.DataFrame]
    n_redrawn: int
    _estimates: pd.DataFrame
    _n_effects: int

    @property
    def eigenvalues(self) -> pd.DataFrame:
        """Replicates by components, which for nested curves are each level's."""
        return self.params.iloc[:, self._n_effects : -1].rename(
            columns=lambda name: name.removesuffix(" Var")
        )

    @property
    def bse(self) -> pd.Series:
        """The standard deviation of each parameter over the replicates."""
        return self.params.std()

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Percentile limits of the parameters. Unlike the fit's own, they leave smoothing bias in."""
        return self.params.quantile([level(alpha) / 2, 1 - alpha / 2]).T.set_axis([0, 1], axis=1)

    def bands(self, what: str = "mean", alpha: float = 0.05) -> pd.DataFrame:
        """Pointwise percentile limits for 'mean', a component such as 'PC1', or an effect curve."""
        replicates = (self.effect_curves | self.eigenfunctions | {"mean": self.mean})[
            one_of("what", what, self._estimates)
        ]
        return limits_frame(
            self._estimates[what], *np.quantile(replicates, [level(alpha) / 2, 1 - alpha / 2], axis=0)
        )


def bands(
    self: "FPCAResults", what: str = "mean", alpha: float = 0.05, simultaneous: bool = False
) -> pd.DataFrame:
    """Confidence limits for the mean, an eigenfunction or an effect curve, corrected for smoothing bias.

    Parameters
    ----------
    what : str
        'mean', a component such as 'PC1', or a column of `effect_curves`.
    alpha : float
    simultaneous : bool
        Cover the whole curve at once, not each time on its own.

    Returns
    -------
    DataFrame
        `estimate`, `lower` and `upper` on the grid.
    """
    own = ["mean", *self.eigenvalues.index]
    if one_of("what", what, [*own, *self.effect_curves.columns]) not in own:
        return self.effect(what).bands(alpha, simultaneous)
    error, points = self._fit.uncertainty, self._fit.points
    if what != "mean":
        return self._band(what, error.eigenfunctions, error.eigenfunction_errors, alpha, simultaneous)
    curves = self.mean.to_numpy(), error.mean(points), error.mean_errors(points)
    return limits_frame(self.mean, *band(*curves, error.dof, level(alpha), simultaneous))


def bootstrap(self: "FPCAResults", reps: int = 200, rng: Any = None) -> BootstrapResults:
    """Refit on subjects drawn with replacement, with this fit's smoothness.

    Parameters
    ----------
    reps : int
        The number of refits.
    rng : int or numpy.random.Generator, optional
        A seed, for results that can be repeated.
    """
    table_fits(
        "The bootstrap",
        count("reps", reps, 2),
        len(self.grid) * (1 + self.n_components + self.effect_curves.shape[1]),
    )
    fit, shown = self._fit, self._fit.estimate.components.grid.shown
    with threads(fit.n_jobs):
        draws = resample(fit.visits("bootstrap()").sample, fit.estimate, reps, np.random.default_rng(rng))
    params, means, functions, effects, redrawn = draws
    functions = functions[:, shown] / self._root_length
    return BootstrapResults(
        pd.DataFrame(params * self._units, columns=self.params.index),
        pd.DataFrame(means[:, shown], columns=self.grid),
        {
            name: pd.DataFrame(functions[:, :, k], columns=self.grid)
            for k, name in enumerate(self.eigenvalues.index)
        },
        {
            name: pd.DataFrame(effects[:, shown, k], columns=self.grid)
            for k, name in enumerate(self.effect_curves)
        },
        redrawn,
        self.effect_curves.assign(**self.eigenfunctions, mean=self.mean),
        self._n_effects,
    )
