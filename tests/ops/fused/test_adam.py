"""The fused Adam ops against ATen."""

import jax.numpy as jnp
import torch

from jaxnative import interop, ops
from tests.harness import (
    FLOATS,
    Call,
    Maker,
    Row,
    assert_matches,
    assert_refused,
    check_call,
    suite,
)

aten = torch.ops.aten
SHAPES = [(3, 20), (), (0,)]
OPTIONS = {"lr": 0.1, "beta1": 0.9, "beta2": 0.99, "weight_decay": 0.2, "eps": 1e-3}


def adam_call(make, *, amsgrad=False, maximize=False, peaks=None, **extra):
    def tensors(low):
        return [make(*shape, low=low) for shape in SHAPES]

    peaks = tensors(1) if (amsgrad if peaks is None else peaks) else []
    steps = [torch.tensor(float(step)) for step in (1, 7, 1000)]
    scalars = {name: torch.tensor(value) for name, value in extra.items()}
    lists = tensors(-4), tensors(-4), tensors(-4), tensors(1), peaks, steps
    return Call(*lists, **OPTIONS, amsgrad=amsgrad, maximize=maximize, **scalars)


def adam_samples(make):
    yield adam_call(make)
    yield adam_call(make, amsgrad=True, maximize=True, grad_scale=3.0, found_inf=0.0)
    yield adam_call(make, amsgrad=True, grad_scale=3.0, found_inf=1.0)
    yield adam_call(make, found_inf=2.0)
    yield adam_call(make, peaks=True)
    yield adam_call(make, amsgrad=True, peaks=False)


# ATen has no derivative for these.
TestFusedAdam = suite(
    *(
        Row(name, adam_samples, getattr(aten, f"_{name}"), FLOATS, differentiable=False)
        for name in ("fused_adam", "fused_adamw")
    ),
)


def test_fused_adam_divides_by_the_largest_scale():
    call = adam_call(Maker(torch.float32), grad_scale=2.0**127)
    for grad in call.args[1]:
        grad *= 2.0**125
    check_call(ops.fused_adam, aten._fused_adam, call)


def test_fused_adam_takes_pytrees_and_a_vector_of_steps():
    call = adam_call(Maker(torch.float32))
    expected = call.apply(aten._fused_adamw, call.tensors)
    *lists, _, steps = interop.from_torch(call.args)
    trees = [dict(zip("abc", leaves, strict=True)) for leaves in lists]
    result = ops._fused_adamw(*trees, None, jnp.array(steps, jnp.int32), **call.kwargs)
    assert result.max_exp_avg_sqs is None
    assert list(result.params) == ["a", "b", "c"]
    assert_matches(result[:4], expected[:4])


def test_fused_adam_names_the_leaf_that_does_not_fit():
    good, bad = {"w": jnp.ones(2)}, {"w": jnp.ones(3)}
    assert_refused(
        ops.fused_adamw,
        good,
        good,
        bad,
        good,
        [],
        {"w": 1},
        **OPTIONS,
        amsgrad=False,
        maximize=False,
        match=r"at input\['w'\]: exp_avgs has shape \(3,\)",
    )


def test_complex_parameters_are_left_to_the_optimizer():
    z, options = [jnp.ones(1, jnp.complex64)], OPTIONS | {"amsgrad": False, "maximize": False}
    assert_refused(ops.fused_adam, z, z, z, z, [], [1], **options, match="conjugate_grads=")


def test_atens_spelling_is_the_op():
    assert (ops._fused_adam, ops._fused_adamw) == (ops.fused_adam, ops.fused_adamw)
