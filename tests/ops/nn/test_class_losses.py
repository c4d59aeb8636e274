"""Cross-entropy and negative log-likelihood against PyTorch."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from jaxnative import interop
from jaxnative.nn import functional as F
from tests.harness import (
    Call,
    Maker,
    OpInfo,
    Row,
    assert_refused,
    check_call,
    check_gradient,
    suite,
)

SINGLE = (torch.float32,)
LABELS = torch.tensor([2, -100, 0, 1])


def indexed(make):
    x, weight = make(4, 3).requires_grad_(), make(3, low=0.5)
    yield Call(x, LABELS, weight)
    yield Call(x, torch.full((4,), -100))
    yield Call(x[0].detach(), LABELS[0], reduce=False)
    yield Call(make(0, 3), LABELS[:0], size_average=False)
    yield Call(x, LABELS, ignore_index=2)
    yield Call(x, LABELS[:3])
    yield Call(x, LABELS, weight[:2])
    yield Call(x, LABELS, reduction="batchmean")
    yield Call(x, make(4))


def logits(make):
    yield from indexed(make)
    x, weight = make(2, 3, 2).requires_grad_(), make(3, low=0.5)
    yield Call(x, LABELS.view(2, 2), weight, label_smoothing=0.25)
    yield Call(x, make(2, 3, 2, low=0, high=1).requires_grad_(), weight, label_smoothing=0.25)
    inf = math.inf
    extreme = make.of([[1e30, -inf, 1e30], [0, -inf, 1], [-inf, 0, 1], [inf, 0, math.nan]])
    yield Call(extreme, LABELS, reduction="none", label_smoothing=0.0)
    yield Call(x, LABELS.view(2, 2), label_smoothing=1.5)
    yield Call(x, make(2, 3, 2), ignore_index=1)


def heads(make):
    x, head, bias = (make(*shape, low=-1, high=1) for shape in ((4, 5), (3, 5), (3,)))
    yield Call(x, head, LABELS, linear_bias=bias, label_smoothing=0.25)


# A gradient is a probability's rounding error times features of up to 9, and a probability has the
# absolute error of logits in the hundreds.
LARGE_LOGITS = {torch.float32: (1e-4, 2e-4)}

TestClassLosses = suite(
    Row("nn.functional.nll_loss", indexed, dtypes=SINGLE),
    Row("nn.functional.cross_entropy", logits, dtypes=SINGLE),
    Row(
        "nn.functional.linear_cross_entropy",
        heads,
        dtypes=SINGLE,
        opinfo=OpInfo(tolerance=LARGE_LOGITS),
    ),
)


@pytest.mark.parametrize("loss", [F.cross_entropy, F.nll_loss], ids=lambda f: f.__name__)
def test_a_class_out_of_range_raises_or_gives_nan(loss):
    x, step = jnp.zeros((2, 3)), jax.jit(jax.value_and_grad(loss))
    for label in (-1, 3):
        target = np.array([0, label])
        assert_refused(loss, x, target, match=rf"\[0, 3\), got {label}", error=IndexError)
        value, gradient = step(x, target)
        assert np.isnan(value)
        assert np.isnan(gradient).any()


@pytest.mark.optimised
def test_nan_is_kept_among_many_classes():
    x = Maker(torch.float32)(3, 5000)
    x[1, 77] = math.nan
    call = Call(x, torch.tensor([0, 1, 4999]), reduction="none")
    check_call(F.cross_entropy, torch.nn.functional.cross_entropy, call)


def temporary_bytes(loss, *floats):
    step = jax.jit(jax.value_and_grad(loss, range(len(floats))))
    shapes = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in floats]
    labels = jax.ShapeDtypeStruct(floats[0][:1], jnp.int32)
    return step.lower(*shapes, labels).compile().memory_analysis().temp_size_in_bytes


def test_no_one_hot_matrix_is_stored():
    assert temporary_bytes(F.cross_entropy, (512, 4096)) < 1.1 * 512 * 4096 * 4


@pytest.mark.parametrize("rows", [None, 4])
def test_a_head_in_half_precision_may_give_a_wider_loss(rows):
    # Whole numbers, since XLA may or may not round the logits.
    x, weight = ((torch.arange(n * 3) % 4 - 1).reshape(n, 3).bfloat16() for n in (9, 5))
    target = torch.arange(9) % 5
    wanted = torch.nn.functional.cross_entropy((x @ weight.T).float(), target)
    arrays = interop.from_torch((x, weight, target))
    loss = F.linear_cross_entropy(*arrays, options=rows, dtype=jnp.float32)
    assert loss.dtype == jnp.float32
    assert float(loss) == pytest.approx(wanted.item(), rel=1e-5)
    with pytest.raises(TypeError, match="dtype must be a floating dtype, got int32"):
        F.linear_cross_entropy(*arrays, dtype=jnp.int32)


def test_chunks_never_hold_all_the_logits():
    loss = functools.partial(F.linear_cross_entropy, options=32)
    assert temporary_bytes(loss, (1024, 8), (4096, 8)) < 0.25 * 1024 * 4096 * 4
    assert_refused(loss.func, jnp.ones(2), jnp.ones((2, 2)), 0, options=0, match="options")


def test_a_language_models_head_needs_under_half_its_logits_and_three_products():
    loss = functools.partial(F.linear_cross_entropy, options=256)
    assert temporary_bytes(loss, (2048, 768), (50_000, 768)) < 0.5 * 2048 * 50_000 * 4
    step = jax.value_and_grad(lambda x, weight: loss(x, weight, jnp.zeros(999, int)), (0, 1))
    assert (
        jax.jit(step).lower(jnp.ones((999, 4)), jnp.ones((9, 4))).as_text().count("dot_general")
        == 3
    )


@pytest.mark.parametrize(
    ("dtype", "classes", "options"),
    [
        (torch.float32, (3,), {"label_smoothing": 0.25, "ignore_index": 1}),
        (torch.float32, (3, 2), {"reduction": "sum"}),
        (torch.bfloat16, (3,), {}),
        (torch.float16, (3,), {}),
    ],
)
def test_chunks_give_pytorchs_values_and_gradients(dtype, classes, options):
    make = Maker(dtype)
    labels = torch.arange(7 * math.prod(classes[1:])).reshape(7, *classes[1:]) % 3
    by_class = torch.tensor([0.5, 1, 2], dtype=dtype)

    def ours(x, weight, bias):
        given = {"linear_bias": bias, "weight": interop.from_torch(by_class), **options}
        return F.linear_cross_entropy(x, weight, labels.numpy(), **given, options=3)

    def oracle(x, weight, bias):
        logits = torch.tensordot(x, weight, ([1], [-1])) + bias
        return torch.nn.functional.cross_entropy(logits, labels, by_class.to(x.dtype), **options)

    call = Call(*(make(*shape, low=-1, high=1) for shape in ((7, 5), (*classes, 5), classes)))
    check_call(ours, oracle, call)
    check_gradient(ours, oracle, call)


def _on_each_device(loss):
    mesh, rows = jax.make_mesh((2,), ("rows",), (jax.sharding.AxisType.Auto,)), jax.P("rows")
    local = jax.shard_map(
        lambda *xs: loss(*xs)[None], mesh=mesh, in_specs=(rows, jax.P()), out_specs=rows
    )
    return jax.grad(lambda x, w: local(jnp.concatenate([x, -x]), w).sum(), (0, 1))


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: lambda *xs: jax.jvp(f, xs, xs),
        lambda f: jax.grad(lambda *xs: jnp.sum(jax.grad(f, 1)(*xs) ** 2), (0, 1)),
        lambda f: lambda x, w: jax.vmap(jax.grad(f, 1), (0, None))(jnp.stack([x, -x]), w),
        _on_each_device,
    ],
    ids=["forward mode", "second order", "vmap", "shard_map"],
)
def test_chunks_under_transforms(transform):
    x, weight = interop.from_torch([Maker(torch.float32)(n, 4, low=-1, high=1) for n in (5, 6)])
    loss = functools.partial(F.linear_cross_entropy, target=np.array([0, 5, -100, 2, 2]))
    chunked, plain = (
        jax.jit(transform(functools.partial(loss, options=rows)))(x, weight) for rows in (2, None)
    )
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-6), chunked, plain)
