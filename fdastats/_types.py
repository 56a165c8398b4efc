"""Names for the two kinds of array that the package passes around.

They tell the reader the dtype. They leave it open for mypy, because NumPy's stubs lose it in most calls.
"""

from typing import Any

from numpy.typing import NDArray

Floats = NDArray[Any]
Ints = NDArray[Any]
