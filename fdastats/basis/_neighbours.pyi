import numpy as np

from fdastats._types import Floats, Ints

def left_out(
    time: Floats, value: Floats, noise: Floats, starts: Ints, kept: np.ndarray, bending: float, pace: float
) -> Floats: ...
def spikiness(time: Floats, value: Floats, noise: Floats, starts: Ints) -> Floats: ...
