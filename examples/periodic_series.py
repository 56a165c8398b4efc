"""The yearly cycle of Pacific sea surface temperature (NOAA, through statsmodels). The figure goes to ./output."""

from pathlib import Path

import numpy as np
import statsmodels.api as sm

import fdastats

table = sm.datasets.elnino.load_pandas().data.astype({"YEAR": int}).set_index("YEAR")
table.columns = np.arange(12) + 0.5  # the middle of each month

# Harmonic acceleration leaves a constant and a pure yearly wave unpenalised.
waves = fdastats.basis.Fourier(n_basis=9, period=12, domain=(0, 12))
fit = fdastats.Smooth.from_wide(table.rename_axis(columns="month"), basis=waves, penalty="harmonic").fit()
print(fit.summary())

pca = fit.curves.pca(n_components=2)
print("\nThe warmest years, by the first score", pca.scores["PC1"].nlargest(3).round(1), sep="\n")
Path("output").mkdir(exist_ok=True)
pca.eigenfunctions.plot().savefig("output/seasons.png")
