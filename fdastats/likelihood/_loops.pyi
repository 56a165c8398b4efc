from fdastats._types import Floats, Ints

def sparse_products(
    first: Ints,
    values: Floats,
    size: int,
    other_first: Ints,
    other_values: Floats,
    other_size: int,
    starts: Ints,
    stops: Ints,
) -> Floats: ...
def run_sums(rows: Floats, chosen: Ints, starts: Ints) -> Floats: ...
def log_densities(shapes: Floats, which: Ints, sizes: Floats, common: Floats, values: Floats) -> Floats: ...
