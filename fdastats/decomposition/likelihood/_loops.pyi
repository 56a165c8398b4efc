import numpy as np

from fdastats._types import Floats, Ints

def compress(
    first: Ints, values: Floats, columns: Floats, starts: Ints, size: int
) -> tuple[Ints, Floats, Floats, Ints, Floats]: ...
def new_designs(first: Ints, values: Floats, starts: Ints) -> np.ndarray: ...
def precisions(
    first: Ints,
    values: Floats,
    columns: Floats,
    starts: Ints,
    differs: np.ndarray,
    covariance: Floats,
    sigma2: float,
) -> tuple[Floats, Floats, Floats, Floats, Floats, Floats]: ...
