"""The results' methods that say how far the curves can be trusted: bands and the bootstrap."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fdastats._options import count, level, one_of, table_fits
from fdastats._runtime import threads
from fdastats._types import Floats
from fdastats.components.bootstrap import resample
from fdastats.components.limits import band
from fdastats.report.limits import limits_frame

if TYPE_CHECKING:
    from fdastats.models.fpca.joint import JointResults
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
    _eigenvalues: slice

    @property
    def eigenvalues(self) -> pd.DataFrame:
        """Replicates by components, which for nested curves are each level's."""
        return self.params.iloc[:, self._eigenvalues].rename(columns=lambda name: name.removesuffix(" Var"))

    @property
    def bse(self) -> pd.Series:
        """The standard deviation of each parameter over the replicates."""
        return self.params.std()

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Percentile limits of the parameters. Unlike the fit's own, they leave smoothing bias in.

        Parameters
        ----------
        alpha : float
            Limits are at level 1 - alpha.
        """
        return self.params.quantile([level(alpha) / 2, 1 - alpha / 2]).T.set_axis([0, 1], axis=1)

    def bands(self, what: str = "mean", alpha: float = 0.05) -> pd.DataFrame:
        """Pointwise percentile limits for 'mean', a component such as 'PC1', or an effect curve.

        Parameters
        ----------
        what : str
        alpha : float
            Limits are at level 1 - alpha.
        """
        replicates = (self.effect_curves | self.eigenfunctions | {"mean": self.mean})[
            one_of("what", what, self._estimates)
        ]
        return limits_frame(
            self._estimates[what], *np.quantile(replicates, [level(alpha) / 2, 1 - alpha / 2], axis=0)
        )


def bands(
    self: "FPCAResults",
    what: str = "mean",
    alpha: float = 0.05,
    simultaneous: bool = False,
    derivative: int = 0,
) -> pd.DataFrame:
    """Confidence limits for the mean, an eigenfunction or an effect curve, corrected for smoothing bias.

    Parameters
    ----------
    what : str
        'mean', a component such as 'PC1', or a column of `effect_curves`.
    alpha : float
    simultaneous : bool
        Cover the whole curve at once, not each time on its own.
    derivative : int
        1 gives the mean's velocity, per unit of time (per day, for dates).

    Returns
    -------
    DataFrame
        `estimate`, `lower` and `upper` on the grid.
    """
    if count("derivative", derivative, 0, 2):
        one_of("With a derivative, what", what, ["mean"])
    own = ["mean", *self.eigenvalues.index]
    if one_of("what", what, [*own, *self.effect_curves.columns]) not in own:
        return self.effect(what).bands(alpha, simultaneous)
    error, points = self._fit.uncertainty, self._fit.points
    if what != "mean":
        return self._band(what, error.eigenfunctions, error.eigenfunction_errors, alpha, simultaneous)
    splines = self._fit.estimate.model.mean, error.mean, error.mean_errors
    curves = [
        own.derivative(points, derivative) / self._fit.reader.axis.length**derivative for own in splines
    ]
    return limits_frame(
        pd.Series(curves[0], self.grid),
        *band(curves[0], curves[1], curves[2], error.dof, level(alpha), simultaneous),
    )


def bootstrap(self: "FPCAResults | JointResults", reps: int = 200, rng: Any = None) -> BootstrapResults:
    """Refit on subjects drawn with replacement, with this fit's smoothness.

    Parameters
    ----------
    reps : int
        The number of refits.
    rng : int or numpy.random.Generator, optional
        A seed, for results that can be repeated.
    """
    fit, shown, index = self._fit.whole, self._fit.estimate.components.grid.shown, self.mean.index
    n_curves = len(fit.estimate.responses) * (1 + self.n_components + self.effect_curves.shape[1])
    table_fits("The bootstrap", count("reps", reps, 2), len(self.grid) * n_curves)
    with threads(fit.n_jobs):
        params, *curves, redrawn = resample(
            fit.visits("bootstrap()").sample, fit.estimate, reps, np.random.default_rng(rng)
        )
    responses, parameters = self._fit.share_of_whole
    means, functions, effects = (
        x[:, responses, shown].reshape(reps, len(index), *x.shape[3:]) for x in curves
    )

    def frames(draws: Floats, names: pd.Index) -> dict[str, pd.DataFrame]:
        return {name: pd.DataFrame(draws[:, :, k], columns=index) for k, name in enumerate(names)}

    return BootstrapResults(
        pd.DataFrame(params[:, parameters] * self._units, columns=self.params.index),
        pd.DataFrame(means, columns=index),
        frames(functions / self._root_length, self._names),
        frames(effects, self.effect_curves.columns),
        redrawn,
        self.effect_curves.assign(**self.eigenfunctions, mean=self.mean),
        slice(self._n_effects, len(self.params) - self._n_noise),
    )
