"""The one way in which demur hands a function to numba."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compile on the first call, run without the GIL, and keep the result on disk if possible.

    numba keeps it in NUMBA_CACHE_DIR, or else beside the source, or else under the user's home.
    """
    try:
        return cast(Function, numba.njit(function, nogil=True, error_model="numpy", cache=True))
    except RuntimeError:  # none of those can be written to, so every start compiles
        return cast(Function, numba.njit(function, nogil=True, error_model="numpy"))
