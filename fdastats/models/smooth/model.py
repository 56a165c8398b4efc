"""The Smooth model."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from fdastats._options import count, flag, is_number, one_of
from fdastats._runtime import threads
from fdastats._types import Floats
from fdastats.basis.bandwidth import Bandwidth
from fdastats.basis.base import Basis
from fdastats.basis.kernels import Kernel
from fdastats.basis.local import LocalSmoother, leave_one_out_bandwidth
from fdastats.basis.splines import BSpline
from fdastats.data import tables
from fdastats.data.columns import positions_of, to_floats
from fdastats.data.sample import Sample
from fdastats.data.study import Study
from fdastats.models.base import CurveModel
from fdastats.models.options import read_bandwidth
from fdastats.models.smooth.local_results import LocalSmoothResults
from fdastats.models.smooth.results import SmoothResults
from fdastats.models.smooth.setup import CRITERIA, ErrorCovariance, Setup, Tuning, solve


class Smooth(CurveModel):
    """Smoothing of each subject's curve on its own, by penalised least squares on a basis.

    It suits curves with many visits each. With few, `FPCA` does better by borrowing across subjects.

    Parameters
    ----------
    endog, time : array_like
        The values and their times, one per visit.
    subject : array_like, optional
        The subject of each visit. Leave it out for a single series.
    basis : fdastats.basis.Basis, optional
        By default, B-splines of order two above the penalty's, at quantiles of the times, and as many
        as the fit needs.
    penalty : int, 'harmonic' or sequence of float, optional
        A derivative order; harmonic acceleration; or (c0, c1, ..., cm) for c0 + c1 D + ... + cm D^m.
        By default 2 for B-splines and Fourier bases, and none for the others.
    weights : str or array_like, optional
        Each visit's weight, the inverse of its error's relative variance; or their column's name.
    error_cov : array_like or callable, optional
        The covariance of a curve's errors in order of time, up to a constant: a matrix, or a
        function from a curve's times (days, for dates) to its matrix, such as `fdastats.ar1`.
    missing : {'drop', 'raise'}
    domain : (low, high), optional
        The time range to analyse. Rows outside it are left out and counted.

    Examples
    --------
    >>> import numpy as np, fdastats
    >>> t = np.linspace(0, 6, 100)
    >>> fit = fdastats.Smooth(np.sin(t), t).fit()
    >>> round(float(fit.curves([3.0], derivative=1).iloc[0, 0]), 2)
    -0.99
    """

    _term = "curve"
    _setup: Setup

    def __init__(
        self,
        endog: Any,
        time: Any,
        subject: Any = None,
        basis: Basis | None = None,
        penalty: Any = None,
        weights: Any = None,
        error_cov: Any = None,
        missing: str = "drop",
        domain: Any = None,
    ) -> None:
        options = {"basis": basis, "penalty": penalty, "weights": weights, "error_cov": error_cov}
        self._read(*tables.from_arrays(endog, time, subject, None), missing, domain, False, **options)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        basis: Basis | None = None,
        penalty: Any = None,
        weights: Any = None,
        error_cov: Any = None,
        subset: Any = None,
        missing: str = "drop",
        domain: Any = None,
        eval_env: Any = None,
    ) -> Self:
        """Make the model from ``"value ~ curve(time, subject)"``, or ``"value ~ curve(time)"`` for one series.

        Parameters
        ----------
        formula : str
        data : DataFrame
        basis, penalty, weights, error_cov, missing, domain
            As in `Smooth`.
        subset, eval_env
            As in `FPCA.from_formula`.
        """
        options = {"basis": basis, "penalty": penalty, "weights": weights, "error_cov": error_cov}
        return cls._from_formula(formula, data, subset, eval_env, missing=missing, domain=domain, **options)

    @classmethod
    def from_wide(
        cls,
        frame: Any,
        basis: Basis | None = None,
        penalty: Any = None,
        weights: Any = None,
        error_cov: Any = None,
        domain: Any = None,
    ) -> Self:
        """Make the model from a table of subjects by times. `weights` has one entry per column, or per cell.

        Parameters
        ----------
        frame : DataFrame
        basis, penalty, weights, error_cov, domain
            As in `Smooth`.
        """
        wide = tables.Wide.read(frame)
        if weights is not None:
            if np.shape(weights) not in (wide.values.shape, wide.values.shape[1:]):
                raise ValueError(
                    f"weights must have one entry per column or per cell of the {wide.values.shape} table."
                )
            weights = np.broadcast_to(weights, wide.values.shape)[~np.isnan(wide.values)]
        return cls._from_wide(
            wide, domain=domain, basis=basis, penalty=penalty, weights=weights, error_cov=error_cov
        )

    def _prepare(self, study: Study, frame: pd.DataFrame, **options: Any) -> None:
        reader, sample = self._reader, study.sample
        if reader.formula.responses:
            raise ValueError(
                "Smooth takes one response. Smooth each on its own, or fit them together with FPCA."
            )
        if reader.formula.terms:
            raise ValueError(
                "Smooth takes no covariates: write 'value ~ curve(time, subject)'. FPCA takes them."
            )
        if sample.visits.max() < 2:
            raise ValueError(
                f"No subject has two visits, so there is no curve to smooth. Check that {reader.subject_name!r} "
                "repeats across a subject's rows, or leave it out for a single series."
            )
        given, penalty, weights = options["basis"], options["penalty"], options["weights"]
        basis = self._resolved(given, penalty, sample)
        low, high = reader.axis.to_unit(np.array(basis.ends))
        if (low, high) != (0, 1):  # the curves live on the basis's domain
            if sample.time.min() < low - 1e-7 or sample.time.max() > high + 1e-7:
                wanted = reader.axis.between(*basis.ends).domain
                raise ValueError(
                    f"Some of {reader.axis.name!r} lies outside the basis's domain. Widen that, or leave those "
                    f"rows out with domain=({wanted[0]}, {wanted[1]})."
                )
            sample = replace(sample, time=((sample.time - low) / (high - low)).clip(0, 1))
            self._attach(
                replace(reader, axis=reader.axis.between(*basis.ends)), replace(study, sample=sample)
            )
        self._setup = Setup(
            basis=basis,
            basis_given=given is not None,
            operator=None if penalty is None else basis.operator(penalty),
            weights=None if weights is None else _read_weights(weights, frame, study),
            error_cov=ErrorCovariance.of(options["error_cov"], sample, self._reader.axis),
            grows=given is None or given.size_is_open,
        )

    def _resolved(self, basis: Any, penalty: Any, sample: Sample) -> Basis:
        axis = self._reader.axis
        if basis is None:
            order = len(BSpline(order=20, domain=(0, 1)).operator(2 if penalty is None else penalty)) + 1
            basis = BSpline(order=min(max(order, 4), 20))
        if not isinstance(basis, Basis):
            raise ValueError(
                f"basis must be one of fdastats.basis's, such as basis.BSpline(20), not {basis!r}."
            )
        return basis.resolved(axis, sample)

    @property
    def basis(self) -> Basis:
        """The basis, with its defaults filled in from the data. For dates, its time is in days from the first.

        A fit may enlarge a basis whose size was not given: see the results' `basis`.
        """
        return self._setup.basis

    def fit(
        self,
        lam: Any = None,
        df: float | None = None,
        per_curve: bool = False,
        n_jobs: int | None = None,
        robust: bool = True,
        **unknown: Any,
    ) -> SmoothResults:
        """Minimise each curve's weighted squared error plus lambda times its roughness.

        Parameters
        ----------
        lam : {'pgcv', 'gcv', 'cv'}, float or Series, optional
            Choose lambda by generalised or leave-one-out cross-validation, or give it: one number (0
            for plain least squares) or one per subject. If there is a penalty the default is 'pgcv':
            GCV with a prior against interpolation, and standard errors that allow for the smoothing.
        df : float, optional
            Instead of `lam`, the degrees of freedom that the curves should have on average.
        per_curve : bool
            Choose a lambda for each curve, not one that they share.
        n_jobs : int, optional
            The most threads to use; by default the available cores. It never changes a result.
        robust : bool
            Set gross errors aside, and list them in the results' `outliers`.

        Returns
        -------
        SmoothResults
        """
        self._refuse_unknown(self.fit, unknown)
        study, setup = self._data("Fitting"), self._setup
        tuning = _read_tuning(
            lam, df, per_curve, study.labels, setup.operator is not None or _smoothable(setup.basis)
        )
        if tuning.rule == "none":
            setup = replace(setup, operator=None)
        elif setup.operator is None:
            setup = replace(
                setup, operator=setup.basis.operator(int(np.clip(setup.basis.highest_derivative, 1, 2)))
            )
        with threads(n_jobs):
            setup, solution = solve(
                _screened(setup, study.sample, robust), tuning, self._reader.axis, study.sample, study.labels
            )
        return SmoothResults(self, setup, tuning, solution, study.labels, n_jobs)

    def fit_local(
        self,
        bandwidth: Any = "cv",
        degree: int | None = None,
        kernel: str = "epanechnikov",
        n_jobs: int | None = None,
        robust: bool = True,
        **unknown: Any,
    ) -> LocalSmoothResults:
        """Fit each curve by kernel-weighted least squares around each time, with no penalty.

        Windows with too few visits are widened.

        Parameters
        ----------
        bandwidth : 'cv' or float
            The half-width in the unit of time (days, for dates). 'cv' leaves out one visit at a time.
        degree : int, optional
            Of the local polynomial: 0 is kernel smoothing, and the default is 1. If the model was
            given a basis, that is fitted locally instead.
        kernel : {'epanechnikov', 'biweight', 'triangular', 'gaussian'}
        n_jobs, robust
            As in `fit`.

        Returns
        -------
        LocalSmoothResults
        """
        self._refuse_unknown(self.fit_local, unknown)
        study, setup, chosen = self._data("Fitting"), self._setup, Kernel.named(kernel)
        if (
            setup.operator is not None
            or setup.error_cov is not None
            or (setup.basis_given and degree is not None)
        ):
            raise ValueError(
                "A local fit takes no penalty or error_cov, and either a basis or a degree. Leave them out."
            )
        if pd.api.types.is_list_like(bandwidth):
            raise ValueError(f"bandwidth must be 'cv' or one positive number, not {bandwidth!r}.")
        basis = setup.basis if setup.basis_given else None
        if basis is not None:
            count("In a local fit, the size of the basis", len(basis), 1, 100)
        smoother = LocalSmoother(chosen, 1.0, count("degree", 1 if degree is None else degree, 0, 5), basis)
        h = read_bandwidth(bandwidth, chosen, self._reader.axis.length)[0][0]
        with threads(n_jobs):
            setup = _screened(setup, study.sample, robust)
            choice = Bandwidth(h) if h else leave_one_out_bandwidth(setup.weighted(study.sample), smoother)
        return LocalSmoothResults(self, setup, replace(smoother, h=choice.value), choice, n_jobs)


def _screened(setup: Setup, sample: Sample, robust: Any) -> Setup:
    return setup.screened(sample) if flag("robust", robust) else replace(setup, screen=None, outliers=None)


def _smoothable(basis: Basis) -> bool:
    return basis.penalised and basis.highest_derivative > 0


def _read_tuning(lam: Any, df: Any, per_curve: Any, labels: pd.Index, penalised: bool) -> Tuning:
    per_curve = flag("per_curve", per_curve)
    if df is not None:
        if lam is not None or not is_number(df):
            raise ValueError("Give either lam or a number df, not both.")
        return Tuning("df", np.array([float(df)]), per_curve)
    if isinstance(lam, str) or (lam is None and (penalised or per_curve)):
        return Tuning(one_of("lam", CRITERIA[0] if lam is None else lam, CRITERIA), np.empty(0), per_curve)
    if isinstance(lam, pd.Series):
        lams = to_floats(lam, "lam")[positions_of(lam.index, labels)]
        if not (lams > 0).all():
            raise ValueError("Each subject's lam must be positive.")
        return Tuning("given", lams, True)
    if lam is not None and not (is_number(lam) and lam >= 0):
        raise ValueError(
            f"lam must be 'pgcv', 'gcv', 'cv', a number of at least 0, or a Series by subject, not {lam!r}."
        )
    if per_curve:
        raise ValueError(
            "per_curve=True chooses each curve's lambda. To give them yourself, pass a Series as lam."
        )
    return Tuning("given" if lam else "none", np.array([float(lam or 0)]), False)


def _read_weights(weights: Any, frame: pd.DataFrame, study: Study) -> Floats:
    """The weights in the sample's order."""
    if isinstance(weights, str):
        if weights not in frame.columns:
            raise ValueError(f"The table has no column {weights!r} to take weights from.")
        weights = frame[weights]
    if isinstance(weights, pd.Series) and not weights.index.equals(frame.index):
        if weights.index.has_duplicates:
            raise ValueError(
                "The index of weights differs from the table's. Pass their column's name instead."
            )
        weights = weights.reindex(frame.index)
    numbers = to_floats(weights, "weights")
    if len(numbers) != len(frame):
        raise ValueError(f"There are {len(numbers):,} weights for {len(frame):,} rows. Give one per row.")
    numbers = study.in_sample_order(numbers).copy()
    if bad := np.count_nonzero(~(numbers >= 0)):
        raise ValueError(
            f"{bad:,} weight(s) are missing or negative. Use 0 for a visit that should not count."
        )
    if (weightless := study.sample.per_subject(numbers) == 0).any():
        raise ValueError(
            f"Every weight of subject {study.labels[weightless].tolist()[0]!r} is 0. Drop its rows."
        )
    return numbers
