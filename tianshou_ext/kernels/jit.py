"""How kernels are compiled, and where the compiled code is kept."""

import hashlib
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
import torch
from numba.misc.appdirs import user_cache_dir
from threadpoolctl import threadpool_limits

F = TypeVar("F", bound=Callable[..., Any])

f32: Any = np.float32  # a plain literal would turn a loop into float64, at half the speed
i64: Any = np.int64  # a function would be compiled anew for a plain literal

OPTIONS = {
    "fastmath": {"reassoc", "contract", "nsz"},  # sums may use vector registers, and NaN still spreads
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,  # no reference counting, and code that would allocate does not compile
}


def _cache_folder() -> Path:
    """Named after all the kernels, as numba would miss a change to a function in another file."""
    files = (file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
    sources = b"".join(source for source in files if b"@jit" in source)
    root = numba.config.CACHE_DIR or user_cache_dir("tianshou-ext", appauthor=False)
    return Path(root) / hashlib.sha256(sources + np.__version__.encode()).hexdigest()[:16]


CACHE = _cache_folder()


def jit(function: F, **options: Any) -> F:
    """Compile `function` at its first call, or read it from the cache."""
    usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(CACHE)
    try:
        return numba.njit(function, cache=True, **OPTIONS | options)
    except RuntimeError:  # no folder can be written
        return numba.njit(function, **OPTIONS | options)
    finally:
        numba.config.CACHE_DIR = usual


def set_threads(count: int) -> None:
    """For torch and for BLAS."""
    import_module("scipy.linalg.cython_blas")  # the one that numba calls, which must be loaded to be found
    threadpool_limits(count, "blas")
    torch.set_num_threads(count)


def inline(function: F) -> F:
    """For a helper that returns a view, which a compiled function without reference counting cannot."""
    return numba.njit(function, inline="always", **OPTIONS)
