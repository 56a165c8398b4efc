"""The FPCA model."""

from typing import Any, Self

import numpy as np
import pandas as pd

from fdastats._options import flag, one_of
from fdastats._runtime import threads
from fdastats.basis.kernels import Kernel
from fdastats.components.estimate import Options
from fdastats.data import tables
from fdastats.data.checks import check_sample
from fdastats.data.sample import Sample
from fdastats.data.study import Study
from fdastats.data.terms import VARYING_ADVICE
from fdastats.joint import fit as joint
from fdastats.likelihood import fit as likelihood
from fdastats.local_linear import fit as local_linear
from fdastats.local_linear.rates import rates_for
from fdastats.local_linear.tuning import Smoothing
from fdastats.models.base import CurveModel
from fdastats.models.fpca.fit import Fit
from fdastats.models.fpca.joint import JointResults
from fdastats.models.fpca.response import JointFit
from fdastats.models.fpca.results import FPCAResults
from fdastats.models.options import read_bandwidth, read_grid, read_n_components, read_weighting
from fdastats.report.estimators import rates_table

_OF_ROWS = ("family", "trials", "exposure", "offset", "sampling_weights", "var_weights")
_METHODS = ("likelihood", "local-linear")
_LOCAL_DEFAULTS: dict[str, Any] = {
    "weighting": "optimal",
    "bandwidth": "cv",
    "kernel": "epanechnikov",
    "center": True,
}


class FPCA(CurveModel):
    """Functional principal component analysis of repeated measurements.

    A subject's values are a mean curve, plus the covariates' effects, plus its scores times the
    eigenfunctions, plus noise. Subjects may have one visit or thousands, at any times.

    Parameters
    ----------
    endog : array_like
        The values, one per visit. Several responses are its columns, with NaN where one was not read.
    time : array_like
        The time of each visit: numbers, datetimes or timedeltas.
    subject : array_like
        The subject of each visit: any hashable labels.
    exog : array_like, optional
        Covariates, one row per visit. The mean curve absorbs the intercept.
    missing : {'drop', 'raise'}
        What to do with rows that lack a value, time, subject or covariate.
    domain : (low, high), optional
        The time range to analyse. Rows outside it are left out and counted.
    varying : array_like, optional
        Covariates whose effects change over time, one row per visit.
    period : float or timedelta, optional
        Put time on a circle of this length. It starts at 0, at midnight on a Monday, or where `domain` does.
    day : array_like, optional
        Labels that tell a subject's several curves apart, such as days or sessions.
    family : statsmodels family, optional
        Binomial, Poisson or NegativeBinomial, with its default link. A negative binomial's dispersion is estimated.
        With several responses, this and the next three may be dicts by response, as may `var_weights`.
    trials : array_like or int, optional
        The tries of which a Binomial response counts the successes.
    exposure, offset : array_like, optional
        What a count's expectation is proportional to; a known term of the linear predictor.
    sampling_weights : array_like, optional
        A survey's weight for each subject, the same in all its rows. Standard errors are then design-based.
    var_weights : array_like, optional
        Each Gaussian reading's relative precision, such as the number of measurements that it averages.

    See Also
    --------
    FPCA.from_formula, FPCA.from_wide

    Examples
    --------
    >>> import fdastats
    >>> data = fdastats.simulate.paper_design().draw(100, rng=0).data
    >>> res = fdastats.FPCA.from_formula("value ~ fpc(time, subject)", data).fit()
    >>> res.scores.shape
    (100, 2)
    """

    _term = "fpc"

    def __init__(
        self,
        endog: Any,
        time: Any,
        subject: Any,
        exog: Any = None,
        missing: str = "drop",
        domain: Any = None,
        varying: Any = None,
        period: Any = None,
        day: Any = None,
        *,
        family: Any = None,
        trials: Any = None,
        exposure: Any = None,
        offset: Any = None,
        sampling_weights: Any = None,
        var_weights: Any = None,
    ) -> None:
        of_rows = dict(zip(_OF_ROWS, (family, trials, exposure, offset, sampling_weights, var_weights)))
        plain = tables.from_arrays(endog, time, subject, exog, varying, period, day)
        self._read(*tables.with_options(*plain, of_rows), missing, domain)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        subset: Any = None,
        missing: str = "drop",
        domain: Any = None,
        eval_env: Any = None,
        *,
        family: Any = None,
        trials: Any = None,
        exposure: Any = None,
        offset: Any = None,
        sampling_weights: Any = None,
        var_weights: Any = None,
    ) -> Self:
        """Make the model from a formula and a long table, with one row per visit.

        Parameters
        ----------
        formula : str
            ``"value ~ fpc(time, subject)"``, with any patsy terms added as covariates. Those within
            ``varying(...)`` have effects that change over time. ``fpc(hour, subject, period=24)`` puts time on a
            circle, and ``fpc(hour, subject/day)`` nests curves in subjects.
            ``y1 + y2 ~ ...`` fits several responses jointly.
        data : DataFrame
        subset : array_like, optional
            One boolean per row, or the labels of the rows to use.
        missing, domain
            As in `FPCA`.
        eval_env : int, dict or patsy.EvalEnvironment, optional
            Where the formula finds names that are not columns. By default, in the caller.
        family, trials, exposure, offset, sampling_weights, var_weights
            As in `FPCA`. The last five may also be the names of columns.
        """
        of_rows = dict(zip(_OF_ROWS, (family, trials, exposure, offset, sampling_weights, var_weights)))
        return cls._from_formula(formula, data, subset, eval_env, of_rows, missing=missing, domain=domain)

    @classmethod
    def from_wide(
        cls,
        frame: Any,
        domain: Any = None,
        exog: Any = None,
        varying: Any = None,
        period: Any = None,
        nested: bool = False,
        *,
        family: Any = None,
        trials: Any = None,
        exposure: Any = None,
        offset: Any = None,
        sampling_weights: Any = None,
        var_weights: Any = None,
    ) -> Self:
        """Make the model from a table of subjects by times, with NaN where a subject was not seen.

        Parameters
        ----------
        frame : DataFrame or dict of DataFrame
            For several responses, a table of each by its name, or headers that are pairs of response and time.
        domain, period
            As in `FPCA`.
        exog, varying : array_like, optional
            As in `FPCA`, but with one row per subject. A pandas object is matched by its index.
        nested : bool
            Whether the rows are curves within subjects, with an index of (subject, day).
        family, trials, exposure, offset, sampling_weights, var_weights
            As in `FPCA`. The last five have an entry for each subject, or are tables of subjects by times.
        """
        of_rows = dict(zip(_OF_ROWS, (family, trials, exposure, offset, sampling_weights, var_weights)))
        return cls._from_wide(tables.Wide.read(frame, nested), exog, varying, period, of_rows, domain=domain)

    def _prepare(self, study: Study, frame: pd.DataFrame, **options: Any) -> None:
        check_sample(study.sample, self._reader)

    def fit(
        self,
        method: str | None = None,
        n_components: int | float | str | None = None,
        weighting: Any = None,
        bandwidth: Any = None,
        kernel: str | None = None,
        center: bool | None = None,
        grid: Any = None,
        score_method: str = "conditional",
        n_jobs: int | None = None,
        robust: bool | None = None,
        noise: str | None = None,
        standardize: bool = True,
        **unknown: Any,
    ) -> FPCAResults | JointResults:
        """Estimate the mean, the components, the noise variance and the scores.

        `weighting`, `bandwidth`, `kernel` and `center` belong to the local-linear method, and giving one
        selects it. `robust` and `noise` belong to the likelihood method.

        Parameters
        ----------
        method : {'likelihood', 'local-linear'}, default 'likelihood'
            A latent Gaussian model with nothing to tune, or the paper's kernel smoothing of the values and
            their products.
        n_components : int, float or {'aic', 'bic'}, optional
            A count, or a share of variance between 0 and 1. By default, as many as the data support.
            For nested curves, it says how many each level reports.
        weighting : {'optimal', 'obs', 'subj'} or (Series, Series), default 'optimal'
            The weights that minimise the rates' variance terms, equal weight per visit, equal weight
            per subject, or your own (omega, nu) by subject, which the fit normalises.
        bandwidth : {'cv', 'loo'}, float or (h1, h2, h3), default 'cv'
            Half-widths for the mean, the covariance and V, in the unit of time (days, for dates),
            with None for any to be selected. 'cv' holds out folds of subjects; 'loo' holds out one
            subject at a time and minimises squared error, as the paper does.
        kernel : {'epanechnikov', 'biweight', 'triangular', 'gaussian'}, default 'epanechnikov'
            The Gaussian kernel's bandwidth is its standard deviation.
        center : bool, default True
            Smooth products of residuals. False gives the paper's literal G minus mean times mean.
        grid : int or array_like, optional
            The number of points, or the times, at which curves are estimated and integrated.
        score_method : {'conditional', 'integral'}
            The expected scores given a subject's visits, or the paper's integral, for dense curves.
        n_jobs : int, optional
            The most threads to use; by default the available cores. It never changes a result.
        robust : bool, default True
            Give gross errors no weight, and list them in the results' `outliers`.
        noise : {'auto', 'constant'}, default 'auto'
            Let the noise variance change with time and with the curve's level, if the data show that it does.
        standardize : bool
            Of several responses, let each count in the components by the inverse of its curves' total variance.

        Returns
        -------
        FPCAResults or JointResults
        """
        if "by" in unknown:
            raise ValueError(f"fit() has no option 'by'. {VARYING_ADVICE}")
        self._refuse_unknown(self.fit, unknown)
        local: dict[str, Any] = {
            "weighting": weighting,
            "bandwidth": bandwidth,
            "kernel": kernel,
            "center": center,
        }
        local = {name: value for name, value in local.items() if value is not None}
        method = one_of(
            "method", ("local-linear" if local else "likelihood") if method is None else method, _METHODS
        )
        own = [name for name, value in {"robust": robust, "noise": noise}.items() if value is not None]
        if foreign := local if method == "likelihood" else own:
            other = _METHODS[method == "likelihood"]
            raise ValueError(
                f"{', '.join(foreign)}: only method={other!r} takes this. Leave it out, or use that."
            )
        if method == "local-linear" and (extras := self._reader.formula.extras):
            raise ValueError(f"The local-linear method has no {extras[0]}. Use the default fit().")
        local = _LOCAL_DEFAULTS | local
        for name, switch in {"center": center, "robust": robust, "standardize": standardize}.items():
            if switch is not None:
                flag(name, switch)
        changing_noise = one_of("noise", "auto" if noise is None else noise, ["auto", "constant"]) == "auto"
        study, axis = self._data("Fitting"), self._reader.axis
        chosen_kernel = Kernel.named(local["kernel"])
        half_widths, rule = read_bandwidth(local["bandwidth"], chosen_kernel, axis.length)
        unit_grid, times = read_grid(grid, axis)
        weights = read_weighting(local["weighting"], study.labels, study.sample.visits)
        smoothing = Smoothing(weights, half_widths, rule, chosen_kernel, bool(local["center"]))
        score_method = one_of("score_method", score_method, ["conditional", "integral"])
        options = Options(read_n_components(n_components), unit_grid, score_method)
        terms = list(self._reader.formula.structure.values())

        def alone(sample: Sample, options: Options, which: int = 0) -> likelihood.LikelihoodEstimate:
            return likelihood.fit(
                sample,
                options,
                terms,
                axis.cyclic,
                robust is None or bool(robust),
                changing_noise,
                self._reader.formula.outcomes[which].family,
            )

        with threads(n_jobs):
            if responses := range(len(self._reader.formula.responses)):
                one_of("With several responses, score_method", score_method, ["conditional"])
                separate = [
                    alone(study.sample.of_response(r)[0], Options(grid=unit_grid), r) for r in responses
                ]
                together = joint.fit(study.sample, separate, options, axis.length if standardize else None)
                return JointResults(self, JointFit.of(self._reader, study, options, together, times, n_jobs))
            estimate = (
                alone(study.sample, options)
                if method == "likelihood"
                else local_linear.fit(study.sample, options, smoothing)
            )
            return FPCAResults(self, Fit.of(self._reader, study, options, estimate, times, n_jobs))


def convergence_rates(visits: Any, bandwidths: Any, weighting: Any = "optimal") -> pd.DataFrame:
    """The rate bounds of a planned design, without data.

    They are orders of magnitude with unknown constants: use them to compare designs and weightings.

    Parameters
    ----------
    visits : array_like
        The number of visits of each subject.
    bandwidths : float or (h1, h2, h3)
        Half-widths for the mean, the covariance and V, as fractions of the domain.
    weighting : {'optimal', 'obs', 'subj'} or (omega, nu)
        Your own weights are given by subject, as `visits` is.

    Returns
    -------
    DataFrame
        The same table as `FPCAResults.rates`. `best` is the least total that any bandwidths give.

    Examples
    --------
    >>> import fdastats
    >>> fdastats.convergence_rates([4] * 200, 0.15, "obs").shape
    (4, 4)
    """
    given = pd.Series(visits)
    counts = pd.to_numeric(given, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    whole = np.isfinite(counts).all() and (counts >= 1).all() and (counts % 1 == 0).all()
    if len(counts) < 2 or not whole or counts.max() < 2:
        raise ValueError(
            "visits must hold a whole number of at least 1 for each of two or more subjects, and at least "
            "one subject needs two visits. For 200 subjects of 4 visits, pass [4] * 200."
        )
    half_widths, _ = read_bandwidth(bandwidths, Kernel.named("epanechnikov"), 1.0)
    h1, h2, h3 = half_widths
    if h1 is None or h2 is None or h3 is None:
        raise ValueError(
            "Without data no bandwidth can be selected. Give fractions of the domain, such as 0.1."
        )
    if isinstance(weighting, tuple | list):
        weighting = [w if isinstance(w, pd.Series) else pd.Series(w, given.index) for w in weighting]
    whole_counts = counts.astype(np.int64)
    scheme = read_weighting(weighting, given.index, whole_counts)
    return rates_table(rates_for(whole_counts, scheme, h1, h2, h3))
