"""The one-pass kernel against the plain path, which an eager step takes."""

import functools
import math

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxnative import ops, optim
from jaxnative._kernels.optim import one_pass
from jaxnative._kernels.optim.adam import ADAM
from jaxnative._xla import whole_loops
from tests.newest import compiled_loops
from tests.optim.family import ELEMENTWISE, full

EVEN, ODD = (1024, 512), (3, 174_781)
SPECIAL = [0.0, -0.0, 1e-20, 1e-7, 6e4, -1e30, math.inf, -math.inf, math.nan]
IS_AVAILABLE = whole_loops.is_available


@pytest.fixture(autouse=True)
def _one_device_of_one_core(monkeypatch):
    """There even a single large leaf takes the loop."""
    monkeypatch.setattr(whole_loops, "is_available", whole_loops.is_honoured)
    monkeypatch.setattr(whole_loops, "core_count", lambda: 1)


@functools.cache
def array(seed, shape=ODD, dtype="float32", special=False):
    values = np.random.default_rng(seed).standard_normal(shape, np.float32)
    if special:  # In the first row, and in both parts of the last, which overlaps the one before.
        for start in (0, -one_pass.ROW, -len(SPECIAL) - 1):
            values.ravel()[start:][: len(SPECIAL)] = SPECIAL
    return jnp.asarray(values).astype(dtype)


def loops_in(function, *args, platform="cpu"):
    text = jax.jit(function).trace(*args).lower(lowering_platforms=(platform,)).as_text()
    return "xla_cpu_small_call" in text


def assert_agree(actual, expected):
    """To the last digits, where one path may fuse a product and a sum that the other rounds."""
    chex.assert_trees_all_equal_shapes_and_dtypes(actual, expected)
    for ours, plain in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
        if ours.dtype == jnp.int16:  # The remainder's unit is less than a digit of float32.
            assert np.mean(np.abs(np.int32(ours) - np.int32(plain)) <= 32) > 0.99
            continue
        digit = float(jnp.finfo(ours.dtype).eps) if ours.dtype != jnp.int32 else 0
        within = max(digit, 32 * digit if ours.dtype.itemsize > 2 else 0)
        np.testing.assert_allclose(np.float64(ours), np.float64(plain), within, within)


def follow(opt, dtype="float32", shape=ODD):
    """Each step starts from the plain path's result, so that differences do not add up."""

    def step(params, grads, state, skips):
        return opt.step(params, grads, state, found_inf=skips, grad_scale=2.0)

    params = {"large": array(0, shape, dtype), "small": array(0, (3,), dtype)}
    state, looped = opt.init(params), jax.jit(step)
    assert loops_in(looped, params, params, state, False)
    for seed, skips in [(1, False), (2, True), (3, False)]:
        grads = {"large": array(seed, shape, dtype, seed > 1), "small": array(seed, (3,), dtype)}
        before = jax.tree.map(np.array, (params, grads, state))
        actual, expected = (f(params, grads, state, skips) for f in (looped, step))
        jax.tree.map(np.testing.assert_array_equal, (params, grads, state), before)
        if skips:
            unchanged = params, state._replace(count=state.count + 1)
            chex.assert_trees_all_equal(actual, unchanged)
        assert_agree(actual, expected)
        params, state = expected


def test_both_paths_agree_at_an_odd_size_with_extremes_and_a_skipped_step(
    some_elementwise_rule, exhaustive
):
    follow(full(some_elementwise_rule))
    if exhaustive:
        follow(full(some_elementwise_rule, maximize=True), "float16", EVEN)
        follow(full(some_elementwise_rule, kahan_sum=True), "bfloat16")


@pytest.mark.parametrize(
    ("options", "dtype", "shape"),
    [
        ({"eps": 0.0, "maximize": True}, "float32", EVEN),
        ({"amsgrad": True, "weight_decay": 0.1}, "float16", ODD),
        ({"kahan_sum": True}, "bfloat16", ODD),
        ({"moment_dtype": "float32"}, "float64", ODD),
    ],
)
def test_both_paths_agree_on_adams_options(options, dtype, shape):
    with jax.enable_x64(dtype == "float64"):
        follow(optim.Adam(0.01, **options), dtype, shape)


@pytest.mark.optimised
def test_a_donated_step_with_unscaling_and_clipping_keeps_each_leafs_own_count():
    opt, scaler = optim.AdamW(0.1), optim.GradScaler(init_scale=4.0)
    params, grads = ([array(seed), array(seed, EVEN)] for seed in (0, 1))
    params, state = opt.step(params, [None, grads[1]], opt.init(params))
    step = functools.partial(scaler.step, opt, max_grad_norm=1.0)
    expected = step(params, grads, state)
    assert loops_in(step, params, grads, state)
    assert_agree(jax.jit(step, donate_argnums=(0, 2))(params, grads, state)[:2], expected[:2])


def test_the_fused_op_takes_one_pass():
    numbers = {"lr": 0.1, "beta1": 0.9, "beta2": 0.99, "weight_decay": 0.1, "eps": 1e-8}
    step = functools.partial(ops.fused_adamw, **numbers, amsgrad=False, maximize=False)
    args = [array(0)], [array(1)], [array(2)], [array(3) ** 2], [], [2]
    assert loops_in(step, *args)
    assert_agree(jax.jit(step)(*args), step(*args))


@pytest.mark.parametrize("rule", ELEMENTWISE)
def test_the_kernels_share_no_buffer_and_copy_no_array(rule, exhaustive):
    compiled_loops.check_step(full(rule), shapes=[EVEN, ODD])
    if exhaustive or rule == "Adam":
        compiled_loops.check_step(full(rule, kahan_sum=True), "float16", [EVEN, ODD])


def test_the_check_of_the_compiled_code_notices_a_shared_buffer():
    opt, params = optim.SGD(momentum=0.9), [jax.ShapeDtypeStruct(EVEN, "float32")] * 2
    step = jax.jit(lambda params, grad, state: opt.step(params, [grad, grad], state))
    lowered = step.lower(params, params[0], jax.eval_shape(opt.init, params))
    assert compiled_loops.shared_buffers(compiled_loops.compile_with_kernels(lowered)[1])


def moved(param, grad, lr=0.1):
    opt = optim.AdamW(lr)
    return opt.step(param, grad, opt.init(param))[0]


def test_transforms_take_the_plain_path():
    param, grad, step = array(0), array(1), jax.jit(moved)
    assert loops_in(step, param, grad, 0.1)
    swept, rates = jax.vmap(step, (None, None, 0)), jnp.array([0.1, 0.2])
    assert not loops_in(swept, param, grad, rates)
    assert_agree(swept(param, grad, rates)[1], moved(param, grad, 0.2))
    slope = jax.grad(lambda lr, param, grad: step(param, grad, lr)[0, 0])
    assert not loops_in(slope, 0.1, param, grad)
    expected = -0.01 * param[0, 0] - jnp.sign(grad[0, 0])
    np.testing.assert_allclose(slope(0.1, param, grad), expected, rtol=1e-5)


def test_other_platforms_symbolic_sizes_and_optax_take_the_plain_path():
    param = array(0)
    assert not any(loops_in(moved, param, param, platform=name) for name in ("cuda", "tpu"))
    free = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 1048576"), "float32")
    assert not loops_in(moved, free, free)
    tx = optax.chain(optim.AdamW().as_optax())
    assert not loops_in(lambda param: tx.update(param, tx.init(param), param), param)


def test_an_exported_step_keeps_its_loops():
    exported = jax.export.export(jax.jit(moved), platforms=("cpu", "cuda"))(array(0), array(1))
    assert_agree(exported.call(array(0), array(1)), moved(array(0), array(1)))


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit], ids=str)
def test_sharded_parameters_take_the_plain_path(axis_type):
    sharding = NamedSharding(jax.make_mesh((4,), ("x",), (axis_type,)), P("x"))
    param = jax.device_put(array(0, EVEN), sharding)
    assert not loops_in(moved, param, param)
    assert not IS_AVAILABLE()  # There are four devices here.


def _drops_the_attribute(results):
    return results


def _miscompiles(results, as_one_kernel=whole_loops.as_one_kernel):
    return [x.at[-1, -1].add(1) for x in as_one_kernel(results)]


def _refuses(results):
    raise jax.errors.JaxRuntimeError("UNIMPLEMENTED")


@pytest.mark.parametrize("compiler", [_drops_the_attribute, _miscompiles, _refuses])
def test_a_compiler_that_mistreats_the_attribute_is_noticed(monkeypatch, compiler):
    assert whole_loops.is_honoured()
    monkeypatch.setattr(whole_loops, "as_one_kernel", compiler)
    assert not whole_loops.is_honoured.__wrapped__()


@pytest.mark.parametrize(
    ("cores", "millions", "expected"),
    [
        (2, [0.1, 1, 30, 2], [2, 1, 3]),
        (1, [0.1, 30], [1]),
        (2, [0.1, 30], []),
        (4, [30], []),
        (4, [30, *[1] * 9], [9, *range(1, 9)]),
        (16, [1] * 100, []),
    ],
)
def test_a_leaf_that_would_keep_cores_waiting_is_left_out(monkeypatch, cores, millions, expected):
    monkeypatch.setattr(whole_loops, "core_count", lambda: cores)
    grads = [jax.ShapeDtypeStruct((int(size * 1e6),), "float32") for size in millions]
    leaves = [{"param": grad, "exp_avg": grad} for grad in grads]
    assert one_pass.choose(ADAM, leaves, grads) == expected
