"""The one way in which demur hands a function to numba."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function, *, nogil: bool = False) -> Function:
    """Compile on the first call, and keep the result on disk if that is possible.

    numba keeps it in NUMBA_CACHE_DIR, or else beside the source, or else under the user's home.
    """
    jit = partial(numba.njit, function, nogil=nogil, error_model="numpy")
    try:
        return cast(Function, jit(cache=True))
    except RuntimeError:  # none of those can be written to, so every start compiles
        return cast(Function, jit())


def compiled_without_gil(function: Function) -> Function:
    """For long work only: on a busy server it can take milliseconds to get the GIL back."""
    return compiled(function, nogil=True)
