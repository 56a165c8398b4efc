"""Save one result of each kind in the current format, with what it answers today.

Run this once for each new format version. Files of a released version are never made again.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import fdastats
from fdastats.models.saving import FORMAT_VERSION

START = pd.Timestamp("2020-01-01")


def visits():
    data = fdastats.simulate.paper_design().draw(20, rng=0).data
    data = data.assign(age=30 + data["subject"] % 7, sex=np.where(data["subject"] % 2, "f", "m"))
    return data.assign(date=START + pd.to_timedelta((400 * data["time"]).round(), unit="D"))


def results(data):
    formula = "value ~ fpc(date, subject) + center(np.log(age)) + C(sex)"
    model = fdastats.FPCA.from_formula(formula, data)
    smooth = fdastats.Smooth.from_formula("value ~ curve(date, subject)", data)
    stripped = model.fit("likelihood", grid=21)
    stripped.remove_data()
    return {
        "local-linear": model.fit(grid=21),
        "likelihood": stripped,
        "smooth": smooth.fit(),
        "local": smooth.fit_local(90),
    }


if __name__ == "__main__":
    folder = Path(__file__).parent / f"format-{FORMAT_VERSION}"
    if folder.exists():
        sys.exit(f"{folder} exists already.")
    folder.mkdir()
    data = visits()
    rows = data.iloc[::40][["subject", "date", "age", "sex"]]
    rows.to_csv(folder / "rows.csv", index=False)
    answers = {}
    for name, result in results(data).items():
        result.save(folder / f"{name}.pickle")
        answers[name] = result.predict(rows).tolist()
    (folder / "predictions.json").write_text(json.dumps(answers))
