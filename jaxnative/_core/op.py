"""The decorators that declare a public operator."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, cast, overload

from jaxnative._core.arguments import check_key, resolve_aliases
from jaxnative._core.compilation import Interface, compile_with, interface_of
from jaxnative._core.errors import BAD_INPUT, F, name_error
from jaxnative._core.parameters import read_parameters

_NUMBER_TYPES = frozenset({bool, int, float, complex})
_NUMPY_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}


class Declaration(NamedTuple):
    """What follows from an op's decorator, beyond its signature and docstring."""

    aten: tuple[str, ...] = ()
    changes_shape: bool = False
    alias_of: str | None = None
    dtype_from_out: bool = False


@overload
def op(body: F, /) -> F: ...
@overload
def op(
    *,
    jit: bool = ...,
    aliases: Mapping[str, str] = ...,
    aten: Sequence[str] = ...,
    changes_shape: bool = ...,
    dtype_from_out: bool = ...,
) -> Callable[[F], F]: ...
def op(
    body: F | None = None,
    /,
    *,
    jit: bool = True,
    aliases: Mapping[str, str] | None = None,
    aten: Sequence[str] = (),
    changes_shape: bool = False,
    dtype_from_out: bool = False,
) -> F | Callable[[F], F]:
    """Makes ``body`` a member of ``jaxnative.ops``, with the forms that ATen has for its name.

    The op is compiled, checks its arguments, and is named in its errors. A parameter annotated
    ``Tensor``, ``Scalar``, ``Tree``, ``Array`` or with a container's class is traced. Bools, ints,
    strings, dtypes and ``Static[...]`` are static. Any other annotation is refused.

    Args:
        jit: False for a plain function in front of compiled ones, which picks an overload, sizes
            a result, or works in Python doubles.
        aliases: Other keywords that PyTorch's overloads have for a parameter. ``axis`` and
            ``keepdims`` need not be listed.
        aten: The ATen operators that it computes, if their names do not follow from its own.
        changes_shape: Whether its in-place form may change the shape of its input.
        dtype_from_out: Whether ``dtype=`` defaults, in its out form, to that of ``out``.
    """

    def decorate(body: F) -> F:
        names = tuple(inspect.signature(body).parameters)
        keywords = {k: v for k, v in _NUMPY_KEYWORDS.items() if v in names and k not in names}
        keywords |= aliases or {}
        if jit:
            function = compile_with(body, Interface(read_parameters(body), keywords), body.__name__)
        else:
            function = _uncompiled(body, keywords)
        if names[:1] == ("key",):
            function = _checking(function, _check_first_is_key)
        return _declare(function, Declaration(tuple(aten), changes_shape, None, dtype_from_out))

    return decorate if body is None else decorate(body)


def alias(function: F, name: str, *, aten: Sequence[str] = ()) -> F:
    """Declares a second name for an op, which its errors use too and which has its own forms."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    doc = f"Another name for ``{function.__name__}``.\n\n{inspect.getdoc(function)}"
    renamed = derive(call, function, name, doc, inspect.signature(function), interface_of(function))
    changes_shape = vars(function)["_declaration"].changes_shape
    return _declare(cast(F, renamed), Declaration(tuple(aten), changes_shape, function.__name__))


def needs_arrays(*required: str) -> Callable[[F], F]:
    """Refuses a Python number, as PyTorch does, for a ``required`` operand or for both of two."""

    def decorate(function: F) -> F:
        names = tuple(inspect.signature(function).parameters)

        def check(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            if not kwargs and _NUMBER_TYPES.isdisjoint(map(type, args)):
                return
            operands = dict(zip(names, args, strict=False)) | kwargs
            numbers = {name: x for name, x in operands.items() if type(x) in _NUMBER_TYPES}
            for name, value in numbers.items():
                if name in required or len(numbers) == len(names):
                    raise TypeError(f"{name} must be an array, got the number {value}")

        return _checking(function, check)

    return decorate


def refuses_negative(*options: str) -> Callable[[F], F]:
    """Refuses a negative Python number for any of ``options``, under ``jit`` too.

    For an op that returns bools, which cannot be marked to show bad input.
    """

    def decorate(function: F) -> F:
        names = tuple(inspect.signature(function).parameters)

        def check(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            arguments = dict(zip(names, args, strict=False)) | kwargs
            for name in options:
                if isinstance(value := arguments.get(name), int | float) and not value >= 0:
                    raise ValueError(f"{name} must not be negative, got {value}")

        return _checking(function, check)

    return decorate


def declaration_of(function: object) -> Declaration | None:
    """None for anything but a declared op."""
    return vars(function).get("_declaration") if inspect.isfunction(function) else None


def derive(
    call: Callable[..., Any],
    origin: Callable[..., Any],
    name: str,
    doc: str,
    signature: inspect.Signature,
    interface: Interface | None = None,
) -> Callable[..., Any]:
    """Makes ``call``, a wrapper of ``origin``, a public op with its own name and docstring.

    With an ``interface`` it is compiled, so that the wrapper and the op are one program.
    """
    call.__name__ = call.__qualname__ = name
    call.__module__, call.__doc__ = "jaxnative.ops", doc
    vars(call)["__signature__"] = signature
    derived = compile_with(call, interface, name) if interface else _uncompiled(call, {})
    decorator = getattr(origin, "_derived_decorator", None)
    return decorator(derived) if decorator else derived


def pass_on_to_derived(function: Callable[..., Any], decorator: Callable[[Any], Any]) -> None:
    """Has ``decorator`` applied to each form and alias that is derived from ``function``."""
    vars(function)["_derived_decorator"] = decorator


def _declare(function: F, declaration: Declaration) -> F:
    vars(function)["_declaration"] = declaration
    return function


def _uncompiled(body: F, aliases: Mapping[str, str]) -> F:
    @functools.wraps(body)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return body(*args, **(resolve_aliases(kwargs, aliases) if aliases else kwargs))
        except BAD_INPUT as error:
            name_error(error, body.__name__)
            raise

    return cast(F, call)


def _checking(function: F, check: Callable[[tuple[Any, ...], dict[str, Any]], None]) -> F:
    """Runs ``check`` on the arguments as the caller gave them."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            check(args, kwargs)
        except BAD_INPUT as error:
            name_error(error, function.__name__)
            raise
        return function(*args, **kwargs)

    vars(call).pop("_interface", None)
    return cast(F, call)


def _check_first_is_key(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if args:
        check_key(args[0])
