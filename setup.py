"""Build the Cython kernels. Set FDASTATS_BOUNDSCHECK=1 for a build that checks every index."""

import os
import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

CHECKED = os.environ.get("FDASTATS_BOUNDSCHECK") == "1"

# No -march flag: a wheel must run on machines older than the one that built it.
FLAGS = [] if sys.platform == "win32" else ["-O0" if CHECKED else "-O3", "-fno-math-errno", "-g0"]

setup(
    options={"build_ext": {"parallel": os.cpu_count()}},
    ext_modules=cythonize(
        [
            Extension(".".join(source.with_suffix("").parts), [source.as_posix()], extra_compile_args=FLAGS)
            for source in sorted(Path("fdastats").rglob("*.pyx"))
        ],
        build_dir="build/checked" if CHECKED else "build/cython",
        compiler_directives={
            "language_level": 3,
            "boundscheck": CHECKED,
            "initializedcheck": CHECKED,
            "wraparound": False,
            "cdivision": True,
        },
    ),
)
