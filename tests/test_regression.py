"""beta(t) from the kinds of regression that statsmodels offers."""

from functools import cache

import numpy as np
import pytest
import statsmodels.formula.api as smf

from support import close, fit, paper


@cache
def study():
    res, rng = fit(paper(200), n_components=2), np.random.default_rng(0)
    table = res.scores / 1
    table["site"] = np.arange(200) % 20
    table["y"] = table["PC1"] * rng.normal(1, 0.5, 20)[table["site"]] + rng.normal(size=20)[table["site"]]
    table["y"] += rng.normal(size=200)
    return res, table.assign(grade=3 + np.digitize(table["y"], [-1, 1]), ill=1 * (table["y"] > 0))


def check(beta, params, covariance=None):
    functions = study()[0].eigenfunctions.to_numpy()
    close(beta["estimate"], functions @ np.asarray(params))
    if covariance is not None:
        se = np.sqrt(np.diag(functions @ np.asarray(covariance) @ functions.T))
        close(beta["upper"] - beta["estimate"], 1.959964 * se, 1e-6)


def test_regularised_fits():
    res, table = study()
    ridge = smf.ols("y ~ PC1 + PC2", table).fit_regularized(alpha=0.1, L1_wt=0)
    with pytest.warns(UserWarning, match="no covariance"):
        beta = res.coefficient_function(ridge)
    check(beta, np.asarray(ridge.params)[1:])
    assert beta["lower"].isna().all()
    lasso = smf.logit("ill ~ PC1 + PC2", table).fit_regularized(alpha=12, disp=0)
    assert lasso.params["PC2"] == 0
    check(res.coefficient_function(lasso), lasso.params.iloc[1:], np.diag([lasso.bse["PC1"] ** 2, 0]))


def test_each_outcome_of_a_multinomial_fit():
    res, table = study()
    fitted = smf.mnlogit("grade ~ PC1 + PC2", table).fit(disp=0)
    beta = res.coefficient_function(fitted)
    assert list(beta.columns.unique("outcome")) == ["4", "5"]
    check(beta["5"], fitted.params.iloc[1:, 1], fitted.cov_params().iloc[4:, 4:])
    close(np.sqrt(np.diag(fitted.cov_params()))[4:], fitted.bse.iloc[1:, 1])


def test_the_fixed_effects_of_a_mixed_model():
    res, table = study()
    fitted = smf.mixedlm("y ~ PC1 + PC2", table, groups="site", re_formula="~PC1").fit(method="powell")
    check(res.coefficient_function(fitted), fitted.fe_params.iloc[1:], fitted.cov_params().iloc[1:3, 1:3])


@pytest.mark.parametrize("name", ["bili_{}", "{}_x", "serum {}", "a.{}.b"])
def test_scores_joined_with_an_affix_are_told_from_another_fits(name):
    res, table = study()
    table = table.assign(**{name.format(pc): table[pc] for pc in res.scores})
    table["PC1"] = table["alb_PC2"] = np.random.default_rng(1).normal(size=200)
    table["alb_PC2"] **= 2
    fitted = smf.ols(
        "y ~ PC1 + alb_PC2 + " + " + ".join(f"Q('{name.format(pc)}')" for pc in res.scores), table
    ).fit()
    check(res.coefficient_function(fitted), fitted.params.iloc[3:])


def test_scores_that_cannot_be_recognised_must_be_named():
    res, table = study()
    table = table.assign(new_PC1=table["PC1"] + 0.1, new_PC2=table["PC2"])
    fitted = smf.ols("y ~ new_PC1 + new_PC2", table).fit()
    with pytest.raises(ValueError, match="prefix='new_'"):
        res.coefficient_function(fitted)
    check(res.coefficient_function(fitted, prefix="new_"), fitted.params.iloc[1:])
    with pytest.raises(ValueError, match="plain terms"):
        res.coefficient_function(smf.ols("y ~ new_PC2 * site", table).fit())
