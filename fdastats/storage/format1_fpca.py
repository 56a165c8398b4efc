"""An FPCA of format 1 as today's records. Its curves were linear between the grid's points, and stay so."""

from typing import Any

import numpy as np

from fdastats.basis.splines import BSpline
from fdastats.components.eigenpairs import Components
from fdastats.components.estimate import Options, Uncertainty
from fdastats.components.family import Gaussian
from fdastats.components.functions import Spline
from fdastats.components.model import LatentModel
from fdastats.components.prediction import Scores
from fdastats.likelihood.covariance import Covariance, Loadings, Noise, Serial
from fdastats.likelihood.fit import LikelihoodEstimate
from fdastats.likelihood.linear import Cholesky
from fdastats.likelihood.priors import Prior, serial_kernels
from fdastats.likelihood.scaling import Scaling
from fdastats.local_linear.fit import LocalEstimate
from fdastats.local_linear.tuning import Smoothing
from fdastats.storage.records import TAG, decode

Record = dict[str, Any]
_RENAMED = {"_design": "design", "_levels": "levels", "llf": "llf"}


def upgrade(
    model: Record, options: Record, estimate: Record, scores: Record, computed: Record, **rest: Any
) -> Record:
    """The keywords of ``FPCAResults._restored``."""
    old, details, noise = estimate["model"], estimate["details"], estimate["noise"]
    grid, roots = decode(old["grid"]), np.sqrt(old["eigenvalues"])
    functions = Spline.through(grid.points, old["eigenfunctions"])
    components = Components(grid, estimate["spectrum"], functions, np.diag(roots), estimate["covariance"])
    mean, family = functions.like(old["mean"]), Gaussian(old["sigma2"])
    latent = LatentModel(mean, old["effects"], old["covariate_means"], components.loadings, family)
    common = latent, components, estimate["retained"], estimate["retained"], estimate["df"]
    moments = {name: noise[name] for name in ("moment", "trimmed")}

    known = {new: computed[name] for name, new in _RENAMED.items() if name in computed}
    if known.get("levels") is not None:
        known["levels"] = known["levels"][:, None]
    if "_all_covariances" in computed:
        known["covariances"] = computed["_all_covariances"] / np.outer(roots, roots)
    if "_uncertainty" in computed:
        known["uncertainty"] = _uncertainty(computed["_uncertainty"], functions)
    if details[TAG] == "local_details":
        upgraded: Any = _local(common, options, details, estimate["variance"], moments)
        inherited: Record = {
            "notes": ["The covariance was estimated again by likelihood."] * details["refined"]
        }
    else:
        upgraded = _likelihood(common, details)
        inherited = {"variance": estimate["variance"][grid.shown], "noise": moments}
        if model["study"] is None:
            known["local"] = "The file was saved without it, and without the visits."
    return rest | {
        "model": model,
        "options": Options(options["n_components"], decode(options["grid"]), options["score_method"]),
        "estimate": upgraded,
        "scores": Scores(scores["reported"], scores["expected"] / roots),
        "computed": known,
        "inherited": inherited,
    }


def _uncertainty(old: Record, functions: Spline) -> Uncertainty:
    return Uncertainty(
        old["params"],
        old["params_cov"],
        functions.like(old["mean"]),
        functions.like(old["eigenfunctions"]),
        functions.like(old["mean_errors"].T),
        old["effect_errors"].T,
        functions.like(old["eigenfunction_errors"].swapaxes(0, 1)),
        old["dof"],
    )


def _local(common: Any, options: Record, details: Record, variance: Any, moments: Record) -> LocalEstimate:
    names = ("weighting", "half_widths", "rule", "kernel", "center")
    return LocalEstimate(
        *common,
        smoothing=Smoothing(*(decode(options[name]) for name in names)),
        bandwidths=decode(details["bandwidths"]),
        widened=details["widened"],
        grid_is_given=True,
        scheduled=False,
        rates=decode(details["rates"]),
        variance=variance,
        noise=moments,
    )  # type: ignore[misc]


def _likelihood(common: Any, details: Record) -> LikelihoodEstimate:
    basis, old = BSpline(breaks=details["breaks"].tolist()), details["parameters"]
    kinds = tuple(np.flatnonzero(old["serial"]).tolist())
    serial = Serial(old["serial"][list(kinds)], kinds, serial_kernels(basis, kinds))
    scaling = details["scaling"]
    whitener = np.diag(1 / scaling["covariate_scales"])
    return LikelihoodEstimate(
        *common,
        scaling=Scaling(scaling["centre"], scaling["scale"], scaling["covariate_means"], whitener),
        mean_basis=basis,
        basis=basis,
        covariance=Covariance(Loadings(old["loadings"]), serial, Noise(np.array([old["sigma2"]]), 1e-5)),
        priors=[Prior(Cholesky(each).whitener) for each in details["whiteners"]],
        **{name: details[name] for name in ("converged", "iterations", "edf", "serial_share")},
    )  # type: ignore[misc]
