"""Says of a name that a namespace lacks where it lives, or why it is not offered."""

import difflib
import re
import sys
from types import ModuleType

NOT_OFFERED = {
    "bfloat16|bool|byte|cdouble|cfloat|chalf|char|double|float|half|int|long|short": (
        "it is a shorthand for a dtype; use ops.to(x, dtype)"
    ),
    "cpu|cuda|data_ptr|device|get_device|is_contiguous|is_cuda|pin_memory|storage|stride": (
        "XLA owns storage and devices; use jax.device_put and x.sharding"
    ),
    "jiterator_.*": "it compiles CUDA source; write the function in JAX and use jax.jit",
    "cholesky|lu|qr|svd|triangular_solve": "PyTorch has deprecated it; use jaxnative.linalg",
    "_(efficient|flash)_attention_forward": (
        "it is one CUDA kernel; use nn.functional.scaled_dot_product_attention"
    ),
    "_?scaled_(grouped_)?mm(_v2)?": "it is a CUDA kernel for float8; use jax.nn.scaled_matmul",
    "(linalg[._])?ldl_(factor|factor_ex|solve)": (
        "JAX has no LDL factorisation; use linalg.solve, linalg.lu_factor or linalg.cholesky"
    ),
    r"(special[._])?(airy_ai|\w*bessel_[ijky][01]|\w+_polynomial_[a-z]+)": (
        "of the Bessel, Airy and orthogonal polynomial families there are only special.i0, i0e, "
        "i1 and i1e; see jax.scipy.special"
    ),
    r"masked(\..*)?": "torch.masked is a prototype; use ops.where and the plain reduction",
    r"sparse(\..*)?": "torch.sparse is not covered; use to_bcoo() and jax.experimental.sparse",
}
"""Patterns of PyTorch's names, each with the reason and the way out."""

_NAMESPACES = (
    "jaxnative.ops",
    "jaxnative.linalg",
    "jaxnative.nn.functional",
    "jaxnative.nn.init",
    "jaxnative.fft",
    "jaxnative.special",
    "jaxnative.optim",
)


def why_not_offered(name: str) -> str | None:
    return next((why for names, why in NOT_OFFERED.items() if re.fullmatch(names, name)), None)


def missing_name(module: str, name: str) -> AttributeError:
    """The error for ``module.name``."""
    message = f"module {module!r} has no attribute {name!r}"
    if name.startswith("__"):
        return AttributeError(message)
    names = {other: dir(sys.modules[other]) for other in _NAMESPACES if other in sys.modules}
    if homes := [f"{other}.{name}" for other in names if name in names[other]]:
        return AttributeError(f"{message}; use {' or '.join(homes)}")
    if why := why_not_offered(name):
        return AttributeError(f"{message}: {why}")
    near = difflib.get_close_matches(name, names.get(module, ()), n=1, cutoff=0.8)
    advice = f"did you mean {near[0]!r}?" if near else "docs/reference.md lists what is offered"
    return AttributeError(f"{message}; {advice}")


def explain_missing_names(*modules: ModuleType) -> None:
    """Gives each module a ``__getattr__`` that explains a missing name.

    Defined in the module itself, it would stop a type checker from reporting misspelt names.
    """
    for module in modules:

        def refuse(name: str, module: str = module.__name__) -> None:
            raise missing_name(module, name)

        vars(module)["__getattr__"] = refuse
