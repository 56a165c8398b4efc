"""Fertility of the world's countries since 1960 (World Bank, through statsmodels): a wide table with gaps."""

import statsmodels.api as sm

import fdastats

table = sm.datasets.fertility.load_pandas().data.set_index("Country Name").loc[:, "1960":]
res = fdastats.FPCA.from_wide(table).fit(n_components=0.99)
print(res.summary())
print(res.scores.sort_values("PC1").iloc[[0, 1, -2, -1]].round(1))
