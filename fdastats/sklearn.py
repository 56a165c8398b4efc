"""Functional principal component scores as a step of a scikit-learn pipeline. This needs the extra ``sklearn``."""

from contextlib import suppress
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from fdastats._options import MAX_COMPONENTS, count_or_share
from fdastats._types import Floats
from fdastats.basis.pca import count_for
from fdastats.data.tables import header_times
from fdastats.models.fpca.model import FPCA


class FPCATransformer(TransformerMixin, BaseEstimator):
    """Turn a table of subjects by times, with NaN where a subject was not seen, into scores in the rows' order.

    Parameters
    ----------
    n_components : int or float, optional
        A count, or a share of variance between 0 and 1. By default, as many as the data support. Any beyond those
        are columns of zeros, so that every fold has the same features.
    times : array_like, optional
        Those of the columns. By default a table's headers, if they are numbers or dates, or else 0, 1, 2, ...

    Attributes
    ----------
    results_ : FPCAResults
        The fit, whose subjects are the rows' positions.
    times_ : Index
    n_components_ : int

    Examples
    --------
    >>> import numpy as np
    >>> from fdastats.sklearn import FPCATransformer
    >>> rng = np.random.default_rng(0)
    >>> FPCATransformer(1).fit_transform(rng.normal(size=(30, 1)) + rng.normal(size=(30, 8))).shape
    (30, 1)
    """

    def __init__(self, n_components: int | float | None = None, times: Any = None) -> None:
        self.n_components, self.times = n_components, times

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Estimate the mean and the components.

        Parameters
        ----------
        X : array_like
            Subjects by times.
        y : ignored
        """
        asked = None if self.n_components is None else count_or_share(self.n_components, MAX_COMPONENTS)
        values = validate_data(
            self, X, dtype=float, ensure_all_finite="allow-nan", ensure_min_samples=2, ensure_min_features=2
        )
        self.times_ = pd.RangeIndex(values.shape[1]) if self.times is None else pd.Index(self.times)
        if self.times is None and hasattr(X, "columns"):
            with suppress(ValueError):  # headers that are not times say nothing of them
                self.times_ = header_times(pd.Index(X.columns))
        if len(self.times_) != values.shape[1]:
            raise ValueError(
                f"times has {len(self.times_)} entries for {values.shape[1]} columns. Give one for each."
            )
        self.results_ = FPCA.from_wide(
            self._wide(values), domain=(self.times_.min(), self.times_.max())
        ).fit()
        shares = self.results_.explained_variance_ratio.to_numpy()
        self.n_components_ = max(
            len(shares) if asked is None else count_for(asked, shares, max(len(shares), int(asked))), 1
        )
        return self

    def _wide(self, values: Floats) -> pd.DataFrame:
        return pd.DataFrame(values, columns=self.times_.rename("time"), copy=False)

    def transform(self, X: Any) -> Floats:
        """Each row's scores. One with no reading has the average subject's, which are zero.

        Parameters
        ----------
        X : array_like
            Subjects by the same times.
        """
        check_is_fitted(self)
        values = validate_data(self, X, dtype=float, ensure_all_finite="allow-nan", reset=False)
        found = self.results_.transform(self._wide(values)).iloc[:, : self.n_components_]
        scores = np.zeros((len(values), self.n_components_))
        scores[found.index.to_numpy(dtype=np.intp), : found.shape[1]] = found
        return scores

    def inverse_transform(self, X: Any) -> Floats:
        """The curves that have these scores, at the columns' times.

        Parameters
        ----------
        X : array_like
            Subjects by components.
        """
        check_is_fitted(self)
        if (scores := check_array(X)).shape[1] != self.n_components_:
            raise ValueError(
                f"X has {scores.shape[1]} columns, but there are {self.n_components_} components."
            )
        return self.results_.inverse_transform(
            scores[:, : self.results_.n_components], self.times_
        ).to_numpy()

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """PC1, PC2, ...

        Parameters
        ----------
        input_features : array_like of str, optional
            Only checked against the names that were fitted.
        """
        check_is_fitted(self)
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        return np.array([f"PC{k + 1}" for k in range(self.n_components_)], dtype=object)
