"""The saved format and its migrations.

A result is pickled as a call of `restore` on a format version and plain values: numbers, text, tuples,
lists, dicts and NumPy arrays. Anything else is a record: a dict of its fields, with the name of its kind
under ``"__record__"``. To change a record's fields, raise FORMAT_VERSION and add to MIGRATIONS.
"""

import copy
import copyreg
import os
import pickle
import shutil
import tempfile
from pathlib import Path
from typing import Any, ClassVar, Self

from statsmodels.iolib.openfile import get_file_obj

from fdastats import basis
from fdastats.basis.base import Derivative
from fdastats.basis.curves import Curves, CurvesPCA
from fdastats.basis.gross import GrossErrors
from fdastats.basis.splines import CyclicSpline
from fdastats.components.contrasts import Cosines, VaryingErrors
from fdastats.components.counts import Counts
from fdastats.components.eigenpairs import Components
from fdastats.components.estimate import Level, Options, Uncertainty
from fdastats.components.family import Gaussian
from fdastats.components.functions import Grid, Spline
from fdastats.components.joint import JointModel
from fdastats.components.model import Fixed, LatentModel
from fdastats.components.prediction import Scores
from fdastats.components.reference import Chart, Shape
from fdastats.components.sandwich import Sandwich
from fdastats.data.columns import TimeAxis
from fdastats.data.expression import Expression
from fdastats.data.formula import Formula, caller_namespace
from fdastats.data.outcomes import Outcome
from fdastats.data.reader import Reader
from fdastats.data.references import Reference
from fdastats.data.sample import Sample
from fdastats.data.study import Study
from fdastats.joint.fit import JointEstimate
from fdastats.joint.scoring import Parameters
from fdastats.joint.spaces import Space
from fdastats.likelihood.covariance import Covariance, Loadings, Noise, Serial
from fdastats.likelihood.fit import LikelihoodEstimate
from fdastats.likelihood.priors import Prior
from fdastats.likelihood.scaling import Scaling
from fdastats.local_linear.fit import LocalEstimate
from fdastats.local_linear.rates import Rates
from fdastats.local_linear.tuning import Smoothing
from fdastats.local_linear.weights import Weighting
from fdastats.storage import format1, lookup
from fdastats.storage.records import decode, define, encode, register

__all__ = ["FORMAT_VERSION", "Saved", "define", "register", "restore"]

FORMAT_VERSION = 2
MIGRATIONS = {1: format1.upgrade}  # from each version's stored values to the next's


def restore(version: int, stored: dict[str, Any]) -> Any:
    """Rebuild what was saved. Files name this function, so it must stay importable from here."""
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This result was saved in format {version}, but this fdastats reads formats up to "
            f"{FORMAT_VERSION}. Upgrade fdastats to open it."
        )
    for older in range(version, FORMAT_VERSION):
        stored = MIGRATIONS[older](stored)
    return decode(stored)


def _reduce(value: Any) -> tuple[Any, ...]:
    return restore, (FORMAT_VERSION, encode(value))


class Saved:
    """Saving, loading and copying, for a results class. List it before statsmodels' classes."""

    _parts: ClassVar[tuple[str, ...]]  # the constructor's arguments after `model`; each is held as _name
    _from_visits: ClassVar[tuple[str, ...]] = ()  # cached properties, computed before saving
    model: Any
    remove_data: Any

    def save(self, fname: Any, remove_data: bool = False) -> None:
        """Save the result. If that fails, the result and any older file are left as they were.

        Parameters
        ----------
        fname : str, os.PathLike or binary file
        remove_data : bool
            Drop the visits from the file, and from this result, as `remove_data` does.
        """
        saved = copy.copy(self)
        if remove_data:
            saved.remove_data()
        _write(fname, pickle.dumps(saved, protocol=4))
        self.__dict__ = vars(saved)

    @classmethod
    def load(cls, fname: Any, eval_env: Any = None) -> Any:
        """Open a saved result. Like any pickle it can run code, so open only files that you trust.

        Parameters
        ----------
        fname : str, os.PathLike or binary file
        eval_env : int, dict or patsy.EvalEnvironment, optional
            Where to find your own functions that the result uses. By default, in the caller.
        """
        token = lookup.EVAL_ENV.set(None if eval_env is None else caller_namespace(eval_env, depth=1))
        try:
            with get_file_obj(fname, "rb") as file:
                return pickle.load(file)
        finally:
            lookup.EVAL_ENV.reset(token)

    def _stored(self) -> dict[str, Any]:
        computed = {name: getattr(self, name) for name in self._from_visits}
        return {"model": self.model, "computed": computed} | {n: getattr(self, f"_{n}") for n in self._parts}

    @classmethod
    def _restored(cls, computed: dict[str, Any], **parts: Any) -> Self:
        results = cls(**parts)
        vars(results).update(computed)
        return results

    def __reduce__(self) -> tuple[Any, ...]:
        return _reduce(self)

    # Copies bypass the saved format, which would compute the limits and drop the user's functions.
    def __copy__(self) -> Self:
        clone = object.__new__(type(self))
        vars(clone).update(vars(self))
        return clone

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        clone = memo[id(self)] = copy.copy(self)
        clone.__dict__ = copy.deepcopy(vars(self), memo)
        return clone


def _write(fname: Any, contents: bytes) -> None:
    """Replace a file only once its successor is complete. Streams and devices are written directly."""
    if not isinstance(fname, str | os.PathLike) or (os.path.exists(fname) and not os.path.isfile(fname)):
        with get_file_obj(fname, "wb") as stream:
            stream.write(contents)
        return
    path = Path(fname).resolve()
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        with open(draft := Path(folder, path.name), "wb") as file:
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            path.open("ab").close()  # a write-protected file is refused, not replaced
            shutil.copymode(path, draft)
        os.replace(draft, path)


register(axis=TimeAxis, expression=Expression, formula=Formula, reader=Reader, sample=Sample, study=Study)
register(grid=Grid, spline=Spline, latent_model=LatentModel, gaussian=Gaussian, components=Components)
register(options=Options, scores=Scores, uncertainty=Uncertainty, sandwich=Sandwich)
register(local_estimate=LocalEstimate, smoothing=Smoothing, weighting=Weighting, rates=Rates)
register(likelihood_estimate=LikelihoodEstimate, scaling=Scaling, prior=Prior, covariance=Covariance)
register(gross_errors=GrossErrors, loadings=Loadings, serial=Serial, noise=Noise)
register(level=Level, fixed=Fixed, varying_errors=VaryingErrors, cosines=Cosines)
register(joint_estimate=JointEstimate, joint_model=JointModel, joint_parameters=Parameters, space=Space)
register(counts=Counts, outcome=Outcome, chart=Chart, shape=Shape)
register(cyclic_basis=CyclicSpline, curves_pca=CurvesPCA, derivative_basis=Derivative)
register(**{f"{name.lower()}_basis": getattr(basis, name) for name in basis.__all__ if name != "Basis"})
define(
    "curves",
    Curves,
    lambda c: {"basis": c.basis, "coefficients": c.coefficients, "axis": c._axis, "name": c.name},
)
define("reference", Reference, lambda r: {"name": r.name, "source": r.source}, lookup.find)
for _kind in (Curves, CurvesPCA, Reference):
    copyreg.pickle(_kind, _reduce)
