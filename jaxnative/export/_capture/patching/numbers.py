"""Keeps symbolic the numbers that a model reads from tensors, where Python would need their values.

``float(x)``, ``int(x)`` and ``len(x)`` must return plain numbers, whatever ``x`` defines. So the
model's calls of these builtins go to stand-ins, which return what ``x.item()`` does.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

from jaxnative.export._capture.recorder import author_of


def is_unknown(number: Any) -> bool:
    """Whether it is a symbolic number that was read from a tensor."""
    from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
    from torch.types import py_sym_types

    return isinstance(number, py_sym_types) and has_free_unbacked_symbols(number)


def _number(value: Any) -> Any:
    import torch

    if isinstance(value, torch.Tensor) and value.numel() == 1 and not value.is_complex():
        return (value.long() if value.dtype == torch.bool else value).item()
    return torch.sym_ite(value, 1, 0) if isinstance(value, torch.SymBool) else value  # type: ignore[no-untyped-call]


def _float(*args: Any) -> Any:
    import torch

    args = tuple(map(_number, args))
    return torch.sym_float(*args) if any(map(is_unknown, args)) else float(*args)  # type: ignore[no-untyped-call]


def _int(*args: Any, **kwargs: Any) -> Any:
    import torch

    args = tuple(map(_number, args))
    return torch.sym_int(*args) if any(map(is_unknown, args)) else int(*args, **kwargs)  # type: ignore[no-untyped-call]


def _len(value: Any) -> Any:
    import torch

    is_sized = isinstance(value, torch.Tensor) and value.ndim
    return value.shape[0] if is_sized and is_unknown(value.shape[0]) else len(value)


_STAND_INS: dict[str, Callable[..., Any]] = {"float": _float, "int": _int, "len": _len}


@functools.lru_cache(maxsize=4096)
def builtin_calls(code: CodeType) -> dict[int, str]:
    """The instructions that load one of those builtins in order to call it."""
    loads = (each for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    return {x.offset: x.argval for x in loads if x.argval in _STAND_INS and (x.arg or 0) & 1}


@contextlib.contextmanager
def with_stand_ins() -> Iterator[None]:
    """Each is a global for one instruction, so that ``isinstance(x, int)`` is not affected."""
    shadowed: list[tuple[dict[str, Any], str]] = []

    def on_instruction(frame: FrameType, event: str, _: Any) -> Any:
        while shadowed:
            scope, name = shadowed.pop()
            del scope[name]
        builtin = builtin_calls(frame.f_code).get(frame.f_lasti)
        if event == "opcode" and builtin and builtin not in frame.f_globals:
            frame.f_globals[builtin] = _STAND_INS[builtin]
            shadowed.append((frame.f_globals, builtin))
        return on_instruction

    def on_call(frame: FrameType, event: str, _: Any) -> Any:
        if not (author_of(frame.f_code.co_filename) and builtin_calls(frame.f_code)):
            return None
        frame.f_trace, frame.f_trace_opcodes = on_instruction, True
        return on_instruction

    debugger = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(debugger)


def comparison(function: Any, x: Any, other: Any, *args: Any, **kwargs: Any) -> Any:
    """For ``torch.equal`` and ``torch.allclose``, which the export does not record."""
    import torch

    if function.__name__ == "allclose":
        return torch.isclose(x, other, *args, **kwargs).all().item()
    return x.shape == other.shape and (x == other).all().item()


def tensor_of(data: Any, *, dtype: Any = None, device: Any = None, **_: Any) -> Any:
    """For ``torch.tensor`` of nested lists that hold tensors, whose values it would read."""
    import torch

    if isinstance(data, list | tuple):
        return torch.stack([tensor_of(each, dtype=dtype, device=device) for each in data])
    number = data.detach().reshape(()) if torch.is_tensor(data) else torch.tensor(data)
    return number.to(dtype=dtype, device=device)


def narrow(x: Any, dim: int, start: Any, length: Any) -> Any:
    """For a ``start`` that is a tensor, which PyTorch's kernel would read unseen."""
    return x.narrow(dim, _number(start), length)


def batch_norm(input: Any, mean: Any, variance: Any, *, momentum: Any, **options: Any) -> Any:
    """For a momentum that was read from a tensor, as it is with ``momentum=None``."""
    import torch

    batch = [torch.zeros_like(each) for each in (mean, variance)]
    output = torch.nn.functional.batch_norm(input, batch[0], batch[1], momentum=1.0, **options)
    for running, own in zip((mean, variance), batch, strict=True):
        running.lerp_(own, torch.scalar_tensor(momentum, dtype=running.dtype))
    return output


def choosing(find: Callable[[Any, Any], str]) -> Callable[[Any, Any], str]:
    """Wraps how a ``ModuleList`` finds an item, so that an index from a tensor is a branch."""

    def call(modules: Any, index: Any) -> str:
        if is_unknown(number := _number(index)):
            return _chosen(number, len(modules))
        return find(modules, index)

    return call


def _chosen(index: Any, count: int) -> str:
    import torch

    fits = torch.scalar_tensor((index >= -count) & (index < count), dtype=torch.bool)
    torch._assert_async(fits, f"the index into a list of {count} modules is out of range")
    return str(next((n for n in range(count - 1) if index % count == n), count - 1))
