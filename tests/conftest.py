import matplotlib
import pytest
from hypothesis import HealthCheck, settings

import fdastats
from support import METHODS, WITH_COVARIATES, clinic

matplotlib.use("agg")
settings.register_profile(
    "quick",
    max_examples=8,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    return clinic()


@pytest.fixture(scope="session", params=METHODS)
def method(request):
    return request.param


@pytest.fixture(scope="session")
def res(data, method):
    """A fit with covariates, by each method. Tests must not change it."""
    return fdastats.FPCA.from_formula(WITH_COVARIATES, data).fit(method)
