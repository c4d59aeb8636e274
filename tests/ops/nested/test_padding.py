"""The nested tensor, and the ops that make and pad it."""

import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from jax.experimental import checkify

import jaxnative
from jaxnative import NamedTensor, NestedTensor, interop, ops
from tests.harness import (
    ALL_DTYPES,
    Call,
    Maker,
    assert_matches,
    assert_refused,
    check_call,
    count_compiles,
    x64_for,
)

aten = torch.ops.aten
nest = torch._nested_tensor_from_tensor_list

SIZES = [[2, 3], [0, 4], [3, 1]]
PADDED = Maker(torch.float32)(3, 4, 5)
NESTED = torch._nested_from_padded(PADDED, torch.tensor(SIZES))
REAL = aten.to_padded_tensor(nest([torch.ones(size) for size in SIZES]), 0, PADDED.shape).bool()
POISONED = PADDED.masked_fill(~REAL, torch.nan).numpy()
MASK = torch.tensor([[1, 1, 0, 0], [0, 0, 0, 0], [1, 1, 1, 0]]).bool()


def lists(make):
    yield Call([make(2, 3), make(0, 4), make(3, 1)])
    yield Call((make(2), make(3, dtype=torch.float64)), torch.float16)
    yield Call([make(2), make(3, low=0, dtype=torch.float32)])
    yield from map(Call, ([make(), make()], [], [make(2), make(2, 1)]))


def paddings(make):
    batch = nest([make(*size) for size in SIZES])
    yield from (Call(batch, 2.7, [4, 3, 6]), Call(batch, 0.0))
    if make.dtype == torch.int32:
        yield from (Call(batch, 1e20), Call(batch, torch.nan), Call(make(2, 2), 0.0))
        yield from (Call(batch, 0.0, size) for size in ([2, 3, 4], [3, 2, 4], [3, 3], []))
        yield Call(nest([]), 0.0)


def masks(make):
    t = make(3, 4, 5)
    yield from (Call(t, MASK), Call(t, MASK.flip(1)), Call(t, MASK & False))
    yield from (Call(t, MASK.int()), Call(t, MASK[:, :3]), Call(t[..., 0], MASK))


def unchecked_masks(make):
    return [*masks(make), Call(make(3, 4, 5), MASK.flip(1), False)]


def corners(make):
    padded, sizes = make(3, 4, 5), torch.tensor(SIZES)
    yield from (Call(padded, x) for x in (sizes, sizes + 2, sizes - 1, sizes[:, :1], sizes.float()))
    yield from (Call(padded, sizes, True), Call(padded[:2], sizes))
    if make.dtype == torch.float32:
        yield from (Call(make(3, 2, 4, 3), sizes, True), Call(padded, sizes[:2]))


def examples(make):
    return [Call(make(3, 4, 5), NESTED), Call(make(3, 2, 5), NESTED), Call(make(3, 4), NESTED)]


SAMPLES = {
    "_nested_tensor_from_tensor_list": lists,
    "to_padded_tensor": paddings,
    "_nested_tensor_from_mask": unchecked_masks,
    "_nested_tensor_from_mask_left_aligned": masks,
    "_nested_from_padded": corners,
    "_nested_from_padded_and_nested_example": examples,
}


@pytest.mark.parametrize("name", SAMPLES)
def test_values_and_refusals(name, exhaustive):
    op, oracle = getattr(ops, name), getattr(aten, name)
    for dtype in ALL_DTYPES if exhaustive else (torch.float32, torch.bfloat16, torch.int32):
        with x64_for(dtype):
            for call in SAMPLES[name](Maker(dtype)):
                check_call(op, oracle, call)


@pytest.mark.parametrize("name", SAMPLES)
def test_jit_with_x64_on_vmap_and_export(name):
    op, oracle = getattr(ops, name), getattr(aten, name)
    call = next(iter(SAMPLES[name](Maker(torch.float32))))
    with jax.enable_x64(True):
        check_call(op, oracle, call, transform=jax.jit)
    function, arrays = jax.jit(functools.partial(call.apply_jax, op)), call.arrays()
    jax.export.export(function, platforms=("cpu", "cuda", "tpu"))(arrays)
    mapped = jax.vmap(function)(jax.tree.map(lambda x: np.stack([np.zeros_like(x), x]), arrays))
    second = jax.tree.map(lambda x: jax.device_put(np.asarray(x)[1]), mapped)
    assert_matches(second, call.apply(oracle, call.tensors))


def test_out_forms():
    parts, half = interop.from_torch(list(NESTED.unbind())), np.zeros(0, np.float16)
    out = NestedTensor.from_list([half])
    assert_matches(ops.nested_tensor_from_tensor_list_out(out, parts), NESTED.half())
    result = ops.to_padded_tensor_out(half, interop.from_torch(NESTED), 1.0)
    assert_matches(result, NESTED.to_padded_tensor(1.0).half())
    assert_refused(ops.nested_tensor_from_tensor_list_out, half, parts, match="out is an array")


def test_a_list_goes_to_the_device_that_is_asked_for():
    device = jax.devices()[1]
    result = ops.nested_tensor_from_tensor_list([np.ones(2)], None, "strided", device, capacity=3)
    assert result.values.devices() == result.sizes.devices() == {device}
    assert result.capacity == (3,)


THROUGH_PADDING = {
    "to_padded_tensor": lambda x: ops.to_padded_tensor(NestedTensor(x, SIZES), 0, x.shape),
    "to_dense": lambda x: NestedTensor(x, SIZES).to_dense(),
    "with_capacity": lambda x: NestedTensor(x, SIZES).with_capacity(4).values,
    "unbind": lambda x: NestedTensor.from_list(NestedTensor(x, SIZES).unbind(), (4, 5)).values,
    "from_padded": lambda x: ops.nested_from_padded(x, SIZES).values,
    "example": lambda x: (
        ops.nested_from_padded_and_nested_example(x, NestedTensor(x, SIZES)).values
    ),
}


@pytest.mark.parametrize("name", THROUGH_PADDING)
def test_padding_reaches_no_result_and_no_gradient(name):
    @jax.jit
    def both(x):
        result, pull_back = jax.vjp(THROUGH_PADDING[name], x)
        return result, pull_back(x)[0]

    assert_matches(both(POISONED), [PADDED.masked_fill(REAL == 0, 0)] * 2)


def test_an_eager_gradient_finds_the_exact_shape():
    def loss(t):
        padded = ops.to_padded_tensor(ops.nested_tensor_from_mask(t, MASK.numpy()), 1.0)
        assert padded.shape == (3, 3, 5)
        return (padded * padded).sum()

    t = PADDED.masked_fill(~MASK[..., None], torch.nan)
    assert_matches(jax.grad(loss)(t.numpy()), 2 * t.nan_to_num())


def test_new_lengths_at_one_capacity_compile_nothing():
    total = jax.jit(lambda batch: ops.to_padded_tensor(batch, 0, (2, 8)).sum())

    def run(*lengths):
        batch = NestedTensor.from_list([np.ones(n, np.float32) for n in lengths], multiple_of=8)
        rebuilt = NestedTensor.from_dense(NestedTensor(batch.values, batch.sizes).values, lengths)
        assert tuple(map(len, rebuilt.unbind())) == lengths
        assert float(total(rebuilt)) == sum(lengths)

    run(3, 5)
    with count_compiles() as compiles:
        run(8, 0)
        run(1, 2)
    assert not compiles


@given(
    st.integers(0, 3).flatmap(lambda n: st.lists(st.tuples(*[st.integers(0, 4)] * n), min_size=1))
)
def test_components_make_the_round_trip(shapes):
    make = Maker(torch.bfloat16)
    parts = [make(*shape) for shape in shapes]
    batch = NestedTensor.from_list(interop.from_torch(parts), multiple_of=3)
    assert all(size % 3 == 0 for size in batch.capacity[:1])
    assert_matches(batch.unbind(), parts, tolerance=(0, 0))


def test_to_and_from_pytorch():
    back = interop.to_torch({"batch": NestedTensor(POISONED, SIZES)})["batch"]
    assert [x.tolist() for x in back.unbind()] == [x.tolist() for x in NESTED.unbind()]
    jagged = torch.nested.nested_tensor([PADDED[0, :1], PADDED[1]], layout=torch.jagged)
    for tensor in (NESTED, jagged.requires_grad_(), nest([PADDED[0, :0]]), nest([])):
        assert_matches(interop.from_torch(tensor), tensor)
        assert_matches(interop.from_torch(interop.to_torch(interop.from_torch(tensor))), tensor)
    assert interop.from_torch(NESTED).capacity == (3, 4)
    with pytest.raises(TypeError, match="to_torch: arrays must be a concrete array"):
        jax.jit(interop.to_torch)(NestedTensor(POISONED, SIZES))


def test_dense_arrays_masks_and_capacities():
    batch = NestedTensor(POISONED, SIZES)
    assert (len(batch), batch.ndim, batch.capacity) == (3, 3, (4, 5))
    assert_matches(batch.mask(), REAL)
    assert_matches(batch.to_dense(7), PADDED.masked_fill(~REAL, 7))
    assert batch.with_capacity([None, 9]).capacity == (4, 9)
    assert_matches(batch.with_capacity(3), NESTED)
    assert_matches(batch.with_values(2 * POISONED), 2 * NESTED)
    assert_matches(NestedTensor.from_dense(PADDED.numpy()), nest(list(PADDED)))
    expected = torch._nested_tensor_from_mask(PADDED, MASK)
    assert_matches(NestedTensor.from_dense(PADDED.numpy(), [2, 0, 3]), expected)
    assert NestedTensor.from_list([[], [1]]).dtype == np.int32
    assert NestedTensor.from_list([], (4, 5)).values.shape == (0, 4, 5)
    assert ops.to_padded_tensor(NestedTensor.from_list([[], []], 4), 0).shape == (2, 0)


@pytest.mark.parametrize(
    ("sizes", "cause"),
    [
        ([[2, 3], [0, 6], [3, 1]], "component 1 has size 6 in dimension 1, .* room for 5"),
        ([[2, 3], [0, 4], [-1, 1]], "not be negative: component 2 has size -1"),
        ([[2, 3], [0, 4], [2**32, 1]], "4294967296"),
        ([2, 0, 3], r"must have shape \(3, 2\)"),
        (np.ones((3, 2)), "integer"),
        (None, "must be an array"),
    ],
)
def test_malformed_sizes_are_refused_with_the_cause(sizes, cause):
    assert_refused(NestedTensor, POISONED, sizes, match=f"sizes .*{cause}")


def test_other_bad_input():
    batch, from_list = NestedTensor(POISONED, SIZES), NestedTensor.from_list
    assert_refused(from_list, [[1], [1, 2, 3]], 2, match=r"components\[1\] .* capacity \(2,\)")
    assert_refused(from_list, [[1]], (2, 2), match="capacity must suit components of rank 1")
    assert_refused(from_list, [[1]], multiple_of=0, match="multiple_of")
    assert_refused(from_list, POISONED, match="must be a list")
    assert_refused(NestedTensor.from_dense, POISONED, [2, 0, 5], match="lengths must fit")
    assert_refused(batch.with_capacity, 2, match="capacity must not cut")
    assert_refused(batch.with_values, POISONED[0], match="values must have shape")
    assert_refused(ops.tan, batch, match="cannot be nested")
    assert_refused(NamedTensor, batch, [None] * 3, match="cannot be nested")
    with pytest.raises(ValueError, match=r"pass output_size=, for which \(3, 4, 5\)"):
        jax.jit(ops.to_padded_tensor)(batch, 0)
    with pytest.raises(ValueError, match=r"unbind: .* under jit or vmap use to_dense"):
        jax.jit(NestedTensor.unbind)(batch)
    with pytest.raises(ValueError, match="not over the components of one"):
        jax.vmap(NestedTensor.to_dense)(batch)


def test_under_a_transform_bad_sizes_are_marked_and_can_be_checked():
    build = functools.partial(NestedTensor, np.float32([[1, 2], [3, 4]]))

    with jaxnative.checks():
        error, result = jax.jit(checkify.checkify(build))(np.int32([[3], [-1]]))
    np.testing.assert_array_equal(ops.to_padded_tensor(result, 0), np.full((2, 2), np.nan))
    np.testing.assert_array_equal(result.unbind(), np.full((2, 2), np.nan))
    assert "must not be negative" in error.get()


def test_a_sharded_batch_stays_sharded():
    mesh = jax.make_mesh((3,), ("batch",), axis_types=(jax.sharding.AxisType.Explicit,))
    with jax.set_mesh(mesh):
        t, mask = jax.device_put((PADDED.numpy(), MASK.numpy()), jax.P("batch"))
        result = ops.nested_tensor_from_mask(t, mask)
        assert result.to_dense().sharding.spec[0] == result.sizes.sharding.spec[0] == "batch"
    assert_matches(result, torch._nested_tensor_from_mask(PADDED, MASK))


def test_it_is_an_immutable_pytree_that_owns_its_memory():
    source = POISONED.copy()
    batch = NestedTensor(source, SIZES)
    source[...] = 0
    assert_matches(pickle.loads(pickle.dumps(batch)), NESTED)
    with pytest.raises(AttributeError, match="immutable"):
        batch.sizes = None
    assert repr(jax.tree.map(jnp.ndim, batch)) == "NestedTensor(values=3, sizes=2)"
