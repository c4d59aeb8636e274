"""The foreach ops against PyTorch, and over pytrees."""

import collections
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from jaxnative import ops
from tests.harness import (
    COMPLEX,
    FLOATS,
    Call,
    Maker,
    Row,
    assert_refused,
    check_call,
    check_gradient,
    count_compiles,
    suite,
)

UNARY = (
    "abs acos asin atan ceil cos cosh erf erfc exp expm1 floor frac lgamma log log10 log1p log2 "
    "neg reciprocal round sigmoid sin sinh sqrt tan tanh trunc"
).split()
# The single-tensor tests cover each dtype. Here the leaves differ in dtype instead.
MAIN = (torch.float32,)
SOME = (torch.int32, torch.bfloat16, torch.float32, torch.complex64)


def leaves(make, **options):
    return [make(2, 3, **options), make(**options), make(0, **options)]


def unary(make):
    yield Call(leaves(make, low=0.1, high=0.9))
    yield Call(
        [make(3, low=0.1, high=0.9, dtype=dtype) for dtype in (torch.float16, torch.bfloat16)]
    )
    yield Call([make(3, dtype=torch.complex64)])


def binary(make):
    yield Call(leaves(make), leaves(make, nonzero=True))
    yield Call(leaves(make), [2, 0.5, -3])
    yield Call(leaves(make), 2)
    yield Call([make.special()], 0.5)
    yield Call([make.special()[:, None]], [make.special()])
    yield Call(leaves(make), leaves(make)[:2])
    yield Call(leaves(make), [1, 2])


def with_alpha(make):
    yield from binary(make)
    yield Call(leaves(make), leaves(make), alpha=-2)
    yield Call(leaves(make), leaves(make), alpha=0.5)


def ternary(make):
    for extra in ([], [[2, 3, -1]], [2], [torch.tensor([2.0, 0.5, -1])], [torch.ones(2)]):
        yield Call(leaves(make), leaves(make), leaves(make, low=1), *extra)
    yield Call(leaves(make), leaves(make), leaves(make, low=1), value=3)
    yield Call(leaves(make), leaves(make), leaves(make, low=1), scalars=[1, 2, 3])


def interpolations(make):
    for weight in (leaves(make), 0.25, [0.1, 0.5, 0.9]):
        yield Call(leaves(make), leaves(make), weight)


def norms(make):
    tied = make.of([[0, 3, -3], [0, 1, 2]])
    yield Call([make(2, 3), make(), make(5000, low=-1, high=1)])
    for order in (1, 0, math.inf, -math.inf, 3, 0.5, -1):
        yield Call([make(2, 3), make(), tied, make.of([0, 0])], order)
    for order in (2, 3, math.inf, -1):
        yield Call([make(0)], order)
    yield Call([make(3)], 2, dtype=torch.float32)


def zero_reference(tensors):
    return [tensor.clone().zero_() for tensor in tensors]


TestForeach = suite(
    *(Row(f"foreach_{name}", unary, dtypes=MAIN) for name in UNARY),
    Row("foreach_zero", unary, zero_reference, MAIN),
    *(Row(f"foreach_{name}", with_alpha, dtypes=SOME) for name in ("add", "sub")),
    *(Row(f"foreach_{name}", binary, dtypes=SOME) for name in ("mul", "div")),
    *(
        Row(f"foreach_{n}", binary, dtypes=SOME)
        for n in "clamp_max clamp_min maximum minimum".split()
    ),
    *(
        Row(f"foreach_{name}", ternary, dtypes=SOME, differentiable=False)
        for name in ("addcdiv", "addcmul")
    ),
    Row("foreach_lerp", interpolations, dtypes=SOME),
    Row("foreach_norm", norms, dtypes=(torch.int32, *FLOATS, *COMPLEX)),
)


@pytest.mark.parametrize("name", ["add", "sub", "mul", "div", "clamp_min"])
def test_leaves_promote_one_by_one(name):
    # Apart from the table, because PyTorch cannot differentiate a list with integer tensors.
    make = Maker(torch.float32)
    mixed = [make(3, dtype=dtype) for dtype in (torch.int16, torch.bfloat16, torch.float32)]
    for other in (0.5, torch.tensor(2.0), mixed[::-1]):
        check_call(
            getattr(ops, f"foreach_{name}"), getattr(torch, f"_foreach_{name}"), Call(mixed, other)
        )


@pytest.mark.parametrize("name", ["addcdiv", "addcmul"])
def test_ternary_gradients(name):
    # PyTorch's own foreach derivative fails on a 0-dim tensor.
    def leaf_by_leaf(inputs, firsts, seconds, value=1):
        values = value if isinstance(value, list) else [value] * len(inputs)
        operands = zip(inputs, firsts, seconds, values, strict=True)
        return [getattr(torch, name)(a, b, c, value=v) for a, b, c, v in operands]

    for call in list(ternary(Maker(torch.float32)))[:3]:
        check_gradient(getattr(ops, f"foreach_{name}"), leaf_by_leaf, call)


@pytest.mark.parametrize("order", [2, math.inf, -math.inf, 0, 3.0])
def test_norm_keeps_nan_in_large_leaves_whether_or_not_its_order_is_traced(order):
    large = torch.arange(1.0, 5001) / 5000
    call = Call([large, torch.cat([large, torch.tensor([math.nan])])], order)
    check_call(ops.foreach_norm, torch._foreach_norm, call)
    check_call(jax.jit(ops.foreach_norm), torch._foreach_norm, call)


Pair = collections.namedtuple("Pair", "left right")
TREE = {"b": Pair(jnp.ones(2), None), "a": [jnp.arange(2), jnp.ones((), jnp.bfloat16)]}


@pytest.mark.parametrize(
    "factors",
    [[2, 3, 4], (2, 3, 4), np.array([2, 3, 4]), {"a": (2, 3), "b": Pair(jnp.full(2, 4), None)}],
    ids=["list", "tuple", "vector", "tree"],
)
def test_any_pytree_keeps_its_structure_and_dtypes(factors):
    result = ops.foreach_mul(TREE, factors)
    assert jax.tree.structure(result) == jax.tree.structure(TREE)
    assert [x.dtype for x in jax.tree.leaves(result)] == [x.dtype for x in jax.tree.leaves(TREE)]
    assert [x.tolist() for x in jax.tree.leaves(result)] == [[0, 2], 3, [4, 4]]


def test_a_bare_array_and_an_empty_tree_are_pytrees():
    assert ops.foreach_add(jnp.ones(2), jnp.arange(2.0)).tolist() == [1, 2]
    assert ops.foreach_add({}, 1) == {}


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"a": TREE["a"]}, r"other has no leaf to match input\['b'\].left"),
        (TREE | {"c": 1}, r"input has no leaf to match other\['c'\]"),
        (TREE | {"a": [jnp.ones(3), 1]}, r"at input\['a'\]\[0\]: .*input \(2,\), other \(3,\)"),
        (jnp.ones(2), "one number for each of the 3 leaves"),
    ],
)
def test_trees_that_do_not_match_name_the_path(other, message):
    assert_refused(ops.foreach_add, TREE, other, match=message)


def test_in_place_and_out_forms_name_the_leaf_that_cannot_hold_the_result():
    message = r"\['a'\]\[0\] is int32 and cannot hold a float32"
    assert_refused(ops.foreach_mul_, TREE, 0.5, match="input" + message)
    assert_refused(ops.foreach_sin_out, TREE, TREE, match="out" + message)


def test_a_call_is_one_program_and_a_new_scalar_reuses_it():
    tree, out = [jnp.ones(11), jnp.ones(12)], [jnp.ones(1, jnp.float16)] * 2
    with count_compiles() as compiles:
        for scalar in (0.5, 2.0, -0.0):
            ops.foreach_add(tree, tree, alpha=scalar)
            ops.foreach_mul_out(out, tree, [scalar, 1.0])
            ops.foreach_norm(tree, scalar + 2.25)
    assert len(compiles) == 3


def test_all_41_ops_resolve_under_atens_spelling():
    names = [n for n in dir(ops) if n.startswith("foreach_") and not n.endswith(("_", "_out"))]
    assert len(names) == 41
    assert all(getattr(ops, f"_{name}") is getattr(ops, name) for name in names)
