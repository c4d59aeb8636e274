"""The fused Adam and loss-scaling ops against ATen."""

import math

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


def unscale_samples(make):
    def call(tensors, found_inf=0.0, inv_scale=0.25):
        return Call(tensors, torch.tensor([found_inf]), torch.tensor(inv_scale))

    yield call([make(3, 5), make(), make(0)])
    yield call([make(5000), torch.cat([make(5000), make.of([math.nan])])])
    yield call([make(2, dtype=torch.float16), make.of([-math.inf, 1])])
    yield call([make(3)], found_inf=5.0)
    yield call([torch.tensor([3e38])], inv_scale=4.0)
    yield call([make(3, dtype=torch.int32)])
    yield Call([make(3)], torch.zeros(2), torch.ones(()))


def scale_samples(make):
    for scale, tracker, found_inf in [
        (8, 2, 0),
        (8, 1, 0),
        (8, 5, 0),
        (3e38, 2, 0),
        (8, 2, 1),
        (8, 2, math.nan),
        (8, 2, -1),
    ]:
        state = make.of([scale]), torch.tensor([tracker], dtype=torch.int32), make.of([found_inf])
        yield Call(*state, 2.0, 0.3, 3)
    yield Call(make(2), torch.zeros(1, dtype=torch.int32), make.of([0]), 2.0, 0.5, 3)


# ATen has no derivative for any of these.
TestFused = suite(
    *(
        Row(name, samples, getattr(aten, f"_{name}"), dtypes, differentiable=False)
        for name, samples, dtypes in [
            ("fused_adam", adam_samples, FLOATS),
            ("fused_adamw", adam_samples, FLOATS),
            ("amp_foreach_non_finite_check_and_unscale", unscale_samples, FLOATS),
            ("amp_update_scale", scale_samples, (torch.float32,)),
        ]
    )
)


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


def test_atens_spelling_is_the_op():
    assert (ops._fused_adam, ops._fused_adamw) == (ops.fused_adam, ops.fused_adamw)
