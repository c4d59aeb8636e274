"""The foreach ops of one argument, each made from its single-tensor form."""

from __future__ import annotations

from collections.abc import Callable

from jax import Array

from jaxnative._core.forms import inplace_form, out_form
from jaxnative._core.op import op
from jaxnative._core.trees import Layout
from jaxnative._core.types import Tensor, Tree
from jaxnative.ops import _arithmetic, _elementary, _floats

__all__ = [
    "foreach_abs",
    "foreach_abs_",
    "foreach_abs_out",
    "foreach_acos",
    "foreach_acos_",
    "foreach_acos_out",
    "foreach_asin",
    "foreach_asin_",
    "foreach_asin_out",
    "foreach_atan",
    "foreach_atan_",
    "foreach_atan_out",
    "foreach_ceil",
    "foreach_ceil_",
    "foreach_ceil_out",
    "foreach_cos",
    "foreach_cos_",
    "foreach_cos_out",
    "foreach_cosh",
    "foreach_cosh_",
    "foreach_cosh_out",
    "foreach_erf",
    "foreach_erf_",
    "foreach_erf_out",
    "foreach_erfc",
    "foreach_erfc_",
    "foreach_erfc_out",
    "foreach_exp",
    "foreach_exp_",
    "foreach_exp_out",
    "foreach_expm1",
    "foreach_expm1_",
    "foreach_expm1_out",
    "foreach_floor",
    "foreach_floor_",
    "foreach_floor_out",
    "foreach_frac",
    "foreach_frac_",
    "foreach_frac_out",
    "foreach_lgamma",
    "foreach_lgamma_",
    "foreach_lgamma_out",
    "foreach_log",
    "foreach_log1p",
    "foreach_log1p_",
    "foreach_log1p_out",
    "foreach_log2",
    "foreach_log2_",
    "foreach_log2_out",
    "foreach_log10",
    "foreach_log10_",
    "foreach_log10_out",
    "foreach_log_",
    "foreach_log_out",
    "foreach_neg",
    "foreach_neg_",
    "foreach_neg_out",
    "foreach_reciprocal",
    "foreach_reciprocal_",
    "foreach_reciprocal_out",
    "foreach_round",
    "foreach_round_",
    "foreach_round_out",
    "foreach_sigmoid",
    "foreach_sigmoid_",
    "foreach_sigmoid_out",
    "foreach_sin",
    "foreach_sin_",
    "foreach_sin_out",
    "foreach_sinh",
    "foreach_sinh_",
    "foreach_sinh_out",
    "foreach_sqrt",
    "foreach_sqrt_",
    "foreach_sqrt_out",
    "foreach_tan",
    "foreach_tan_",
    "foreach_tan_out",
    "foreach_tanh",
    "foreach_tanh_",
    "foreach_tanh_out",
    "foreach_trunc",
    "foreach_trunc_",
    "foreach_trunc_out",
    "foreach_zero",
    "foreach_zero_",
    "foreach_zero_out",
]

TreeOp = Callable[[Tree], Tree]


def _forms(single: Callable[[Tensor], Array]) -> tuple[TreeOp, TreeOp, Callable[..., Tree]]:
    """The functional, in-place and out forms of ``single`` over a pytree."""

    def foreach(input: Tree) -> Tree:
        layout = Layout("input", input)
        return layout.build(layout.map(single))

    foreach.__name__ = foreach.__qualname__ = f"foreach_{single.__name__}"
    foreach.__doc__ = f"Applies ``{single.__name__}`` to each leaf of a pytree, in one program."
    functional = op(foreach)
    return functional, inplace_form(functional), out_form(functional)


foreach_abs, foreach_abs_, foreach_abs_out = _forms(_arithmetic.abs)
foreach_acos, foreach_acos_, foreach_acos_out = _forms(_elementary.acos)
foreach_asin, foreach_asin_, foreach_asin_out = _forms(_elementary.asin)
foreach_atan, foreach_atan_, foreach_atan_out = _forms(_elementary.atan)
foreach_ceil, foreach_ceil_, foreach_ceil_out = _forms(_floats.ceil)
foreach_cos, foreach_cos_, foreach_cos_out = _forms(_elementary.cos)
foreach_cosh, foreach_cosh_, foreach_cosh_out = _forms(_elementary.cosh)
foreach_erf, foreach_erf_, foreach_erf_out = _forms(_elementary.erf)
foreach_erfc, foreach_erfc_, foreach_erfc_out = _forms(_elementary.erfc)
foreach_exp, foreach_exp_, foreach_exp_out = _forms(_elementary.exp)
foreach_expm1, foreach_expm1_, foreach_expm1_out = _forms(_elementary.expm1)
foreach_floor, foreach_floor_, foreach_floor_out = _forms(_floats.floor)
foreach_frac, foreach_frac_, foreach_frac_out = _forms(_floats.frac)
foreach_lgamma, foreach_lgamma_, foreach_lgamma_out = _forms(_elementary.lgamma)
foreach_log, foreach_log_, foreach_log_out = _forms(_elementary.log)
foreach_log10, foreach_log10_, foreach_log10_out = _forms(_elementary.log10)
foreach_log1p, foreach_log1p_, foreach_log1p_out = _forms(_elementary.log1p)
foreach_log2, foreach_log2_, foreach_log2_out = _forms(_elementary.log2)
foreach_neg, foreach_neg_, foreach_neg_out = _forms(_arithmetic.neg)
foreach_reciprocal, foreach_reciprocal_, foreach_reciprocal_out = _forms(_elementary.reciprocal)
foreach_round, foreach_round_, foreach_round_out = _forms(_floats.round)
foreach_sigmoid, foreach_sigmoid_, foreach_sigmoid_out = _forms(_elementary.sigmoid)
foreach_sin, foreach_sin_, foreach_sin_out = _forms(_elementary.sin)
foreach_sinh, foreach_sinh_, foreach_sinh_out = _forms(_elementary.sinh)
foreach_sqrt, foreach_sqrt_, foreach_sqrt_out = _forms(_elementary.sqrt)
foreach_tan, foreach_tan_, foreach_tan_out = _forms(_elementary.tan)
foreach_tanh, foreach_tanh_, foreach_tanh_out = _forms(_elementary.tanh)
foreach_trunc, foreach_trunc_, foreach_trunc_out = _forms(_floats.trunc)
foreach_zero, foreach_zero_, foreach_zero_out = _forms(_arithmetic.zero)
