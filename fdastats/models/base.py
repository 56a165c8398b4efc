"""What FPCA and Smooth share: three ways to give the data, and one way to read it."""

import copy
import inspect
from dataclasses import replace
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
import pandas as pd
from statsmodels.base.model import Model

from fdastats import storage
from fdastats._runtime import threads
from fdastats.data import tables
from fdastats.data.formula import Formula, caller_namespace
from fdastats.data.reader import Reader
from fdastats.data.sample import in_table_order
from fdastats.data.study import Study, needed, read_study


class CurveModel(Model):
    """A statsmodels model of values seen at times, by subject."""

    _term: ClassVar[str]  # the formula's special term, which also names the model in saved files
    _reader: Reader
    _study: Study | None  # None once the data are removed

    def __init_subclass__(cls) -> None:
        if "_term" in vars(cls):
            storage.define(
                f"{cls._term}_model", cls, lambda m: {"reader": m._reader, "study": m._study}, cls._around
            )

    @classmethod
    def _from_formula(
        cls,
        formula: str,
        data: Any,
        subset: Any,
        eval_env: Any,
        of_rows: dict[str, Any] | None = None,
        **options: Any,
    ) -> Self:
        model = cls.__new__(cls)
        namespace = caller_namespace(eval_env, depth=2)
        model._read(
            *tables.from_formula(formula, cls._term, data, subset, namespace, of_rows or {}), **options
        )
        return model

    @classmethod
    def _from_wide(
        cls,
        wide: tables.Wide,
        exog: Any = None,
        varying: Any = None,
        period: Any = None,
        of_rows: dict[str, Any] | None = None,
        **options: Any,
    ) -> Self:
        model = cls.__new__(cls)
        formula, frame = wide.long(None, exog, varying, period)
        model._read(
            *tables.with_options(
                formula, frame, of_rows or {}, lambda given: wide.by_row(given, frame.index)
            ),
            missing="drop",
            wide=True,
            **options,
        )
        return model

    @classmethod
    def _around(cls, reader: Reader, study: Study | None) -> Self:
        """A model around data that were read before, as when a saved result is loaded."""
        model = cls.__new__(cls)
        model._attach(reader, study)
        return model

    def _read(
        self,
        formula: Formula,
        frame: pd.DataFrame,
        missing: str,
        domain: Any,
        wide: bool = False,
        **options: Any,
    ) -> None:
        with threads():
            study, reader = read_study(formula, frame, missing, domain)
            self._attach(replace(reader, wide=wide), study)
            self._prepare(study, frame, **options)

    def _prepare(self, study: Study, frame: pd.DataFrame, **options: Any) -> None:
        """Check the data, and take the options that are the model's own."""
        raise NotImplementedError

    @staticmethod
    def _refuse_unknown(method: Any, options: dict[str, Any]) -> None:
        if options:
            valid = ", ".join(name for name in inspect.signature(method).parameters if name != "unknown")
            raise ValueError(
                f"{method.__name__}() has no option {next(iter(options))!r}. Its options are: {valid}."
            )

    def _for_results(self, param_names: list[str]) -> Self:
        """A copy for one result. statsmodels reads parameter names from the model, and fits differ in them."""
        model = copy.copy(self)
        model.data = copy.copy(self.data)
        model.data.param_names = param_names
        return model

    def _attach(self, reader: Reader, study: Study | None) -> None:
        self._reader, self._study = reader, study
        endog, exog = np.empty(0), None
        if study is not None:
            endog = in_table_order(study.sample.extra.get("responses", study.sample.value), study.order)
        super().__init__(endog, hasconst=False)
        if study is not None and reader.formula.names:
            exog = in_table_order(study.sample.covariates, study.order)
        self.exog = self.data.exog = exog
        self.data.ynames, self.data.xnames = reader.value_name, list(reader.formula.names)
        self.formula = reader.formula.text or None

    @property
    def predict(self) -> NoReturn:
        """Absent: statsmodels' ``predict(params)`` has no meaning here, as parameters alone do not give curves."""
        raise AttributeError(f"{type(self).__name__} has no predict. Its results do: use fit().predict().")

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if name != "predict"]

    @property
    def domain(self) -> tuple[Any, Any]:
        """The time range analysed."""
        return self._reader.axis.domain

    def _data(self, purpose: str) -> Study:
        return needed(self._study, purpose)
