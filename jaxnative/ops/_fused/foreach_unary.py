"""The foreach ops of one argument, each made from its single-tensor form."""

from __future__ import annotations

from collections.abc import Callable

from jax import Array

from jaxnative._core.op import op
from jaxnative._core.trees import Layout
from jaxnative._core.types import Tensor, Tree
from jaxnative.ops._pointwise import arithmetic, elementary, rounding

_DOC = """Applies ``{name}`` to each leaf of a pytree, in one program.

>>> tree = {{"a": jnp.array([0.25, 0.5]), "b": [jnp.ones(3)]}}
>>> ops.foreach_{name}(tree)["a"] == ops.{name}(tree["a"])
Array([ True,  True], dtype=bool)
"""


def _over_leaves(single: Callable[[Tensor], Array]) -> Callable[[Tree], Tree]:
    def foreach(input: Tree) -> Tree:
        layout = Layout("input", input)
        return layout.build(layout.map(single))

    foreach.__name__ = foreach.__qualname__ = f"foreach_{single.__name__}"
    foreach.__doc__ = _DOC.format(name=single.__name__)
    return op(foreach)


foreach_abs = _over_leaves(arithmetic.abs)
foreach_acos = _over_leaves(elementary.acos)
foreach_asin = _over_leaves(elementary.asin)
foreach_atan = _over_leaves(elementary.atan)
foreach_ceil = _over_leaves(rounding.ceil)
foreach_cos = _over_leaves(elementary.cos)
foreach_cosh = _over_leaves(elementary.cosh)
foreach_erf = _over_leaves(elementary.erf)
foreach_erfc = _over_leaves(elementary.erfc)
foreach_exp = _over_leaves(elementary.exp)
foreach_expm1 = _over_leaves(elementary.expm1)
foreach_floor = _over_leaves(rounding.floor)
foreach_frac = _over_leaves(rounding.frac)
foreach_lgamma = _over_leaves(elementary.lgamma)
foreach_log = _over_leaves(elementary.log)
foreach_log10 = _over_leaves(elementary.log10)
foreach_log1p = _over_leaves(elementary.log1p)
foreach_log2 = _over_leaves(elementary.log2)
foreach_neg = _over_leaves(arithmetic.neg)
foreach_reciprocal = _over_leaves(elementary.reciprocal)
foreach_round = _over_leaves(rounding.round)
foreach_sigmoid = _over_leaves(elementary.sigmoid)
foreach_sin = _over_leaves(elementary.sin)
foreach_sinh = _over_leaves(elementary.sinh)
foreach_sqrt = _over_leaves(elementary.sqrt)
foreach_tan = _over_leaves(elementary.tan)
foreach_tanh = _over_leaves(elementary.tanh)
foreach_trunc = _over_leaves(rounding.trunc)
foreach_zero = _over_leaves(arithmetic.zero)
