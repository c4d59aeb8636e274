"""Puts a function under ``jit``, with its arguments checked and its name in its errors."""

import functools
import inspect
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, cast, overload

import jax
from jax import lax

from jaxnative._core.arguments import (
    READY_TYPES,
    admit_static,
    admit_traced,
    is_wide_int,
    resolve_aliases,
)
from jaxnative._core.errors import BAD_INPUT, F, name_error
from jaxnative._core.marks import mark_arguments_unless, mark_results_unless
from jaxnative._core.parameters import Parameter, read_parameters
from jaxnative._core.settings import is_jit_disabled, own_settings
from jaxnative._core.types import Role
from jaxnative._core.value_checks import Verdict, collect_verdicts, is_traced, raise_or_defer
from jaxnative._xla.cutting import known_at_least

_PLAIN_STATIC_TYPES = frozenset({bool, int, str, type(None)})
# No machine can address more bytes, and XLA aborts the process if a size overflows.
_MOST_BYTES = 2**57


class Interface(NamedTuple):
    """How a compiled function takes its arguments."""

    parameters: Mapping[str, Parameter]
    aliases: Mapping[str, str]


@overload
def compiled(body: F, /) -> F: ...
@overload
def compiled(*, name: str) -> Callable[[F], F]: ...
def compiled(body: F | None = None, /, *, name: str = "") -> F | Callable[[F], F]:
    """Compiles a private function as ``op`` does a public one. ``name`` is what errors call it."""

    def decorate(body: F) -> F:
        return compile_with(body, Interface(read_parameters(body), {}), name or body.__name__)

    return decorate if body is None else decorate(body)


def interface_of(function: Callable[..., Any]) -> Interface | None:
    """The interface of a compiled function. None if it must see its arguments untraced."""
    return getattr(function, "_interface", None)


def compile_with(body: F, interface: Interface, name: str) -> F:
    """Wraps ``body`` in ``jit``, with checks on its arguments and ``name`` in its errors.

    Lists in static arguments become tuples. Results are never weakly typed.
    """
    parameters, aliases = interface
    names = tuple(parameters)
    static = {key for key in names if parameters[key].role is Role.STATIC}
    leading_traced = min(map(names.index, static), default=len(names))
    ready = {key: _PLAIN_STATIC_TYPES if key in static else READY_TYPES for key in names}

    def bind(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        return signature().bind(*args, **kwargs).arguments

    @functools.wraps(body)
    def trace(*args: Any, **kwargs: Any) -> tuple[Any, list[Verdict]]:
        if is_jit_disabled():  # The body would otherwise get Python numbers for arrays.
            with jax.disable_jit(False):
                return cast(tuple[Any, list[Verdict]], jitted()(*args, **kwargs))
        for key, value in bind(args, kwargs).items():
            parameters[key].check(key, value)
        with own_settings(), collect_verdicts() as verdicts:
            return jax.tree.map(_finalize_result, body(*args, **kwargs)), verdicts

    # Both are made at the first call, since making every op's would slow the package's import.
    signature = functools.cache(lambda: inspect.signature(body))
    jitted = functools.cache(lambda: jax.jit(trace, static_argnames=tuple(static), inline=True))

    def admit(key: str, value: Any) -> Any:
        if type(value) in ready.get(key, READY_TYPES):
            return value
        return admit_static(key, value) if key in static else admit_traced(key, value)

    def run(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            return jitted()(*args, **kwargs)
        except OverflowError:
            arguments = bind(args, kwargs)
            fixed = {key: arguments.pop(key) for key in static & arguments.keys()}
            return _with_wide_ints(functools.partial(jitted(), **fixed), arguments)

    def marked(result: Any, holds: list[Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Marks the results, and the arguments' gradients, unless all of ``holds`` are true.

        The body may drop a cotangent, so marking only its results could miss a gradient. So it is
        called again, on arguments with marked gradients. The trace is cached, and only the verdicts
        of the first call stay in the program.
        """
        valid = functools.reduce(lax.bitwise_and, holds)
        given = args, kwargs
        with own_settings():
            guarded = mark_arguments_unless(valid, given)
        if any(map(operator.is_not, jax.tree.leaves(guarded), jax.tree.leaves(given))):
            result, _ = run(*guarded)
        with own_settings():
            return mark_results_unless(valid, result)

    @functools.wraps(body)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            if len(args) > leading_traced or not READY_TYPES.issuperset(map(type, args)):
                args = (*map(admit, names, args), *args[len(names) :])
            if kwargs:
                kwargs = resolve_aliases(kwargs, aliases) if aliases else kwargs
                for key, value in kwargs.items():
                    kwargs[key] = admit(key, value)
            result, verdicts = run(args, kwargs)
            if verdicts:
                raise_or_defer(verdicts, name)
                if holds := [v.holds for v in verdicts if v.marks_results and is_traced(v.holds)]:
                    result = marked(result, holds, args, kwargs)
        except BAD_INPUT as error:
            name_error(error, name)
            raise
        return result

    vars(call)["_interface"] = interface
    return cast(F, call)


def _with_wide_ints(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """Passes ints that overflow as floats, where the result is a float either way."""
    as_floats = jax.tree.map(lambda x: float(x) if is_wide_int(x) else x, arguments)
    as_ones = jax.tree.map(lambda x: 1 if is_wide_int(x) else x, arguments)
    expected = jax.eval_shape(function, **as_ones)[0]
    try:
        serves = jax.eval_shape(function, **as_floats)[0] == expected
    except TypeError:  # The op takes only integers there.
        serves = False
    if not serves:
        for key, value in arguments.items():
            for wide in filter(is_wide_int, jax.tree.leaves(value)):
                dtype = jax.dtypes.canonicalize_dtype(int)
                raise ValueError(f"{key} is {wide}, which does not fit {dtype}") from None
    return function(**as_floats)


def _finalize_result(leaf: Any) -> Any:
    """Refuses an impossibly large result, and makes a weakly typed one strong."""
    aval = jax.typeof(leaf)
    if known_at_least(math.prod(aval.shape) * aval.dtype.itemsize, _MOST_BYTES):
        raise ValueError(f"a result of shape {aval.shape} is too large for any memory")
    return lax.convert_element_type(leaf, aval.dtype) if aval.weak_type else leaf
