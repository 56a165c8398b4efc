"""Small random designs, most of them awkward: each fit must give finite results or a clear refusal.

python benchmarks/random_designs.py [designs]
"""

import sys
from pathlib import Path

import pandas as pd

from harness import METHODS, in_processes, show

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from random_studies import STRUCTURES, outcome

if __name__ == "__main__":
    seeds = range(int(sys.argv[1]) if len(sys.argv) > 1 else 2000)
    methods = sys.argv[2:] or (*METHODS, "Smooth", "Smooth, local", *STRUCTURES)
    results = pd.DataFrame(in_processes(outcome, [(method, seed) for seed in seeds for method in methods]))
    show(f"Outcomes on {len(seeds):,} random designs", pd.crosstab(results["outcome"], results["method"]))
