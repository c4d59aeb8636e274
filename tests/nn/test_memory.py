"""Scratch memory grows as the arguments do, so no loss or embedding holds a one-hot matrix."""

import functools

import jax
import jax.numpy as jnp
import pytest

from jaxnative.nn import functional as F

COUNT, CLASSES, WIDTH = 500, 2000, 16


def scratch_bytes(function, floats, *labels):
    """For the value and the gradient, given the arguments' shapes."""
    step = jax.jit(jax.value_and_grad(lambda *args: jnp.square(function(*args)).sum()))
    shapes = [jax.ShapeDtypeStruct(shape, jnp.int32) for shape in labels]
    program = step.lower(jax.ShapeDtypeStruct(floats, jnp.float32), *shapes).compile()
    return program.memory_analysis().temp_size_in_bytes


@pytest.mark.parametrize(
    "lookup",
    [
        lambda table, picks, _: F.embedding(picks, table),
        lambda table, picks, _: F.embedding(picks, table, 0, scale_grad_by_freq=True),
        lambda table, picks, _: F.embedding_bag(picks.reshape(-1, 10), table),
        lambda table, picks, offsets: F.embedding_bag(picks, table, offsets, mode="sum"),
        lambda table, picks, offsets: F.embedding_bag(picks, table, offsets, mode="max"),
    ],
    ids=["plain", "scaled", "equal bags", "sums of bags", "maxima of bags"],
)
def test_an_embedding_holds_only_the_rows_that_it_picks(lookup):
    for scale in (1, 10):
        count, rows = scale * COUNT, scale * CLASSES
        scratch = scratch_bytes(lookup, (rows, WIDTH), (count,), (count // 10,))
        assert scratch < 6 * 4 * count * WIDTH


@pytest.mark.parametrize(
    ("loss", "copies"),
    [
        (F.nll_loss, 0.1),
        (F.cross_entropy, 1.1),
        (functools.partial(F.cross_entropy, label_smoothing=0.1), 1.1),
        (F.multi_margin_loss, 1.1),
    ],
    ids=["nll", "cross entropy", "smoothed", "margin"],
)
def test_a_loss_holds_at_most_one_copy_of_its_input(loss, copies):
    for classes in (CLASSES, 10 * CLASSES):
        assert scratch_bytes(loss, (COUNT, classes), (COUNT,)) < copies * 4 * COUNT * classes
