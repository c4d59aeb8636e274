"""Gives a module on the CPU the dtypes that ``torch.autocast`` gives it on a GPU.

The two have different lists of ops: a GPU also runs softmax, norms, sums and powers in float32.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from jaxnative.export._ir.graph import leaves, mapped
from jaxnative.export._rules.facts import Precision
from jaxnative.export._rules.rule import rule_named

# Of the ops on the GPU's lists, these take their widest operand's dtype. The products take half
# precision, and the rest float32.
_WIDEST = frozenset(
    """addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot
    vdot""".split()
)
_CALL_OTHERS = frozenset({"cross_entropy"})


@contextlib.contextmanager
def enabled(dtype: Any) -> Iterator[None]:
    """Both devices' switches are on, so that the model's code can turn autocast off by either."""
    import torch

    before = torch.is_autocast_enabled("cuda"), torch.get_autocast_dtype("cuda")
    torch.set_autocast_enabled("cuda", True)
    torch.set_autocast_dtype("cuda", dtype)
    try:
        with torch.autocast("cpu", dtype):
            yield
    finally:
        torch.set_autocast_enabled("cuda", before[0])
        torch.set_autocast_dtype("cuda", before[1])


@functools.cache
def _is_listed(function: Any, device: str) -> bool:
    import torch

    name = function.name()
    is_operator = torch._C._dispatch_has_kernel(name)
    return is_operator and torch._C._dispatch_has_kernel_for_dispatch_key(name, f"Autocast{device}")


def as_on_gpu(dispatch: Any) -> Any:
    """Wraps the tracer's ``__torch_dispatch__``, which sees each ATen op before autocast does."""
    import torch

    off = functools.partial(
        torch._C._ExcludeDispatchKeyGuard, torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCPU)
    )

    def call(mode: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tensors = (
            [x for x in leaves([args, kwargs]) if torch.is_tensor(x)] if mode.pre_dispatch else []
        )
        floats = [x for x in tensors if x.is_floating_point() and x.itemsize < 8 and x.is_cpu]
        if not floats or not torch.is_autocast_enabled("cpu"):
            return dispatch(mode, function, types, args, kwargs)
        is_on, is_listed = torch.is_autocast_enabled("cuda"), _is_listed(function, "CUDA")
        op = rule_named(str(function))
        # An op that only calls others is on no GPU list. The CPU's autocast treats it alike.
        calls_others = op.op in _CALL_OTHERS or op.facts.precision is not Precision.PROMOTED
        if is_on and not is_listed and (calls_others or not _is_listed(function, "CPU")):
            return dispatch(mode, function, types, args, kwargs)
        dtype = (
            torch.get_autocast_dtype("cpu")
            if op.facts.precision is Precision.LOWEST
            else torch.float32
        )
        if op.op in _WIDEST:
            dtype = max((x.dtype for x in floats), key=lambda each: each.itemsize)

        def cast(x: Any) -> Any:
            is_cast = any(x is each for each in floats) and x.dtype != dtype
            return dispatch(mode, torch.ops.aten.to.dtype, types, (x, dtype), {}) if is_cast else x

        with off():
            if is_on and is_listed:
                args, kwargs = mapped(cast, torch.Tensor, (tuple(args), dict(kwargs or {})))
            return dispatch(mode, function, types, args, kwargs)

    return call
