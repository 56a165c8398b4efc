"""The two estimators behind one interface."""

from collections.abc import Callable
from dataclasses import dataclass

from fdastats._types import Ints
from fdastats.data.sample import Sample
from fdastats.decomposition import jackknife, local_linear
from fdastats.decomposition.components import Components
from fdastats.decomposition.estimate import Estimate, Options, Uncertainty
from fdastats.decomposition.likelihood import errors
from fdastats.decomposition.likelihood import fit as likelihood


@dataclass(frozen=True)
class Method:
    """How to fit, to measure the fit's error, and to refit to some subjects with the tuning held fixed."""

    fit: Callable[[Sample, Options], Estimate]
    uncertainty: Callable[[Sample, Estimate, Options], Uncertainty]
    refit: Callable[[Sample, Ints, Estimate, Options], Components]


METHODS = {
    "local-linear": Method(local_linear.fit, jackknife.uncertainty, local_linear.refit),
    "likelihood": Method(likelihood.fit, errors.uncertainty, likelihood.refit),
}
