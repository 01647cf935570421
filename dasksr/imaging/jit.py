"""How every numba kernel in the package is compiled.

``fastmath`` stays off. It would let LLVM reorder sums, and a pixel would then depend on where it
lies in a tile. numba's cache misses edits to a callee in another file, so delete ``__pycache__``
after editing an ``inline`` function or an intrinsic.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys


class _QuickCache(FunctionCache):
    """Loads a kernel without importing numba's whole compiler and SciPy, which takes 0.3 s.

    This is the package's only use of numba's internals, and a test fails if it stops working.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        lean = context.subtarget(refresh=partial(rtsys.initialize, context))
        return super().load_overload(signature, lean)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls. It releases the GIL."""
    compiled = numba.njit(function, nogil=True, error_model="numpy")
    try:
        compiled._cache = _QuickCache(function)
    except RuntimeError:
        # No folder is writable, as on some cluster nodes: compile in each process instead.
        return compiled
    return compiled


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a step that only kernels call. It cannot allocate, and so counts no references."""
    return numba.njit(
        function, error_model="numpy", forceinline=True, no_cpython_wrapper=True, _nrt=False
    )
