"""The one way to give a platform code of its own: a ``Kernel``, with a reference and variants.

The platform is known only when a program is lowered, so each variant that applies is traced, and
``lax.platform_dependent`` keeps one.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Generic, TypeVar

import jax
from jax import lax

from jaxnative._xla import choices, fused_calls

R = TypeVar("R")

PLATFORMS = ("cpu", "cuda", "rocm", "tpu")
REGISTRY: dict[str, "Kernel[Any]"] = {}
"""Every kernel by name. One test holds each variant of each to its reference."""

# User contexts are part of jit's cache key, so a function is traced again when one changes.
reference_forced = jax.make_user_context(default_value=False)
_simulated = jax.make_user_context(default_value=None)


@dataclasses.dataclass(frozen=True)
class Variant(Generic[R]):
    """Computes what a kernel's reference does, from the same arguments.

    Attributes:
        needs: Conditions on the arguments, tested in order. Each key completes "it needs ...".
        name: What ``kernels.explain`` calls it, if not by its platform.
    """

    run: Callable[..., R]
    needs: Mapping[str, Callable[..., object]] = dataclasses.field(default_factory=dict)
    name: str = ""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Fused(Variant[R]):
    """A vendor's kernel, which has a gradient and no other derivative. See ``fused_calls``.

    Attributes:
        stand_in: Makes the same request in a form that any device can run, for ``simulate``.
        settings: The context to trace in, since its derivatives are traced after the op returns.
        stacks: Whether the operands are stacks of matrices, with any leading sizes.
    """

    stand_in: Callable[..., R]
    settings: fused_calls.Settings
    stacks: bool = False


class Kernel(Generic[R]):
    """A computation with a plain ``reference``, and faster variants for some platforms.

    A platform takes its own variant if that applies. Failing that, any platform but the CPU takes
    the ``accelerator`` variant, and last comes the reference. In a call, the positional arguments
    are pytrees of arrays, and the keywords are passed on as they are.
    """

    def __init__(
        self,
        name: str,
        reference: Callable[..., R],
        *,
        cpu: Variant[R] | None = None,
        cuda: Variant[R] | None = None,
        tpu: Variant[R] | None = None,
        accelerator: Variant[R] | None = None,
    ) -> None:
        given = {"cpu": cpu, "cuda": cuda, "tpu": tpu, "accelerator": accelerator}
        self.__name__, self.reference = name, reference
        self.variants = {key: variant for key, variant in given.items() if variant is not None}
        REGISTRY[name] = self

    def __call__(self, *operands: Any, **options: Any) -> R:
        call = _Call(self, operands, options)
        if _simulated.value is not None:
            return call.function_for(_simulated.value)(*operands)
        usable = {key for key in self.variants if call.unmet[key] is None}
        own = {key for key in usable if key in PLATFORMS}
        if "accelerator" in usable:
            own.add("cpu")
        default = call.function_for("accelerator")
        if not own:
            return default(*operands)
        branches = {platform: call.function_for(platform) for platform in sorted(own)}
        result: R = lax.platform_dependent(*operands, **branches, default=default)
        return result


class _Call(Generic[R]):
    """Chooses among a kernel's variants for one set of arguments."""

    def __init__(self, kernel: Kernel[R], operands: tuple[Any, ...], options: dict[str, Any]):
        self.kernel, self.options = kernel, options
        self.platform = _simulated.value
        keys = kernel.variants if self.platform is None else self._keys(self.platform)
        self.unmet = {key: self._first_unmet(key, operands) for key in keys}
        self.arguments = "" if self.platform is None else choices.describe(operands, options)

    def function_for(self, platform: str) -> Callable[..., R]:
        return self._first_usable(self._keys(platform), {})

    def _keys(self, platform: str) -> list[str]:
        keys = [platform] if platform in ("cpu", "accelerator") else [platform, "accelerator"]
        return [key for key in keys if key in self.kernel.variants]

    def _first_unmet(self, key: str, operands: tuple[Any, ...]) -> str | None:
        if reference_forced.value:
            return "to be outside kernels.reference()"
        variant = self.kernel.variants[key]
        for need, holds in variant.needs.items():
            if not holds(*operands, **self.options):
                return need
        if isinstance(variant, Fused) and not targets(key):
            return f"{key} to be JAX's default platform"
        return None

    def _first_usable(self, keys: list[str], declined: dict[str, str]) -> Callable[..., R]:
        if not keys:
            return self._bound(self.kernel.reference, "reference", declined)
        key, *later = keys
        variant = self.kernel.variants[key]
        name = variant.name or key

        def instead(need: str) -> Callable[..., Any]:
            return self._first_usable(later, declined | {name: f"needs {need}"})

        if (need := self.unmet[key]) is not None:
            return instead(need)
        if not isinstance(variant, Fused):
            return self._bound(variant.run, name, declined)
        run = self._bound(variant.run if key == host_platform() else variant.stand_in, name, {})
        return functools.partial(
            fused_calls.call,
            run,
            fallback=instead,
            settings=variant.settings,
            stacks=variant.stacks,
        )

    def _bound(
        self, run: Callable[..., R], name: str, declined: dict[str, str]
    ) -> Callable[..., R]:
        bound = functools.partial(run, **self.options)
        if self.platform is None:
            return bound
        choice = choices.Choice(self.kernel.__name__, name, self.arguments, declined)
        return choices.labelled(bound, choice)


def host_platform() -> str:
    """The platform of JAX's default device, as ``lax.platform_dependent`` names it."""
    platform: str = jax.default_backend()
    if platform != "gpu":
        return platform
    return "cuda" if "cuda" in jax.local_devices()[0].client.platform_version else "rocm"


def targets(platform: str) -> bool:
    """Whether a vendor's kernel for ``platform`` is worth tracing, which is slow and may fail."""
    return bool(platform == (_simulated.value or host_platform()))


@contextlib.contextmanager
def simulate(platform: str) -> Iterator[None]:
    """Traces the variants of ``platform``, to run on whatever device is here.

    A vendor's kernel is replaced with its stand-in, and each choice is labelled for ``explain``.
    """
    if platform not in PLATFORMS:
        raise ValueError(f"platform must be one of {', '.join(PLATFORMS)}, got {platform!r}")
    with _simulated(platform):
        yield
