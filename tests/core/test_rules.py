"""The rules that every op shares."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax.experimental import checkify

import jaxnative
from jaxnative import ops
from jaxnative._core.dims import int_list, reduction_axes, wrap_dim, wrap_dims
from jaxnative._core.promotion import result_type
from tests.harness import ALL_DTYPES, assert_refused, count_compiles, jax_dtype

X = jnp.arange(3.0)


@pytest.mark.parametrize("x64", [False, True])
def test_promotion_is_pytorchs_for_every_pair_of_operands(x64):
    tensors = [torch.ones(shape, dtype=dtype) for dtype in ALL_DTYPES for shape in ((), (1,))]

    def operand(x):
        if not torch.is_tensor(x):
            return x
        return np.ones(x.shape, jax.dtypes.canonicalize_dtype(jax_dtype(x.dtype)))

    with jax.enable_x64(x64), jax.numpy_dtype_promotion("strict"):
        for a, b in itertools.product([*tensors, True, 1, 1.0, 1j], repeat=2):
            expected = torch.result_type(a, b)
            expected = torch.complex64 if expected == torch.complex32 else expected
            actual = result_type(operand(a), operand(b))
            assert actual == jax.dtypes.canonicalize_dtype(jax_dtype(expected)), (a, b)


def test_a_weak_array_with_dimensions_ranks_as_an_array_and_results_are_strong():
    weak = jnp.full(2, 1.0)
    assert weak.weak_type
    assert ops.add(weak, jnp.ones(2, jnp.float16)).dtype == jnp.float32
    assert not ops.positive(weak).weak_type


def test_numpy_arrays_are_tensors_and_numpy_scalars_are_numbers():
    assert ops.mul(np.ones(2, np.float16), np.float64(3)).dtype == jnp.float16
    assert ops.round(np.float64([1.26]), decimals=np.int64(1)) == np.float32(1.3)


@pytest.mark.parametrize("value", [2**31, -(2**40), 1e300])
def test_a_numpy_value_that_does_not_fit_32_bits_is_refused(value):
    assert_refused(ops.positive, np.array([0, value]), match="input holds .* jax_enable_x64")
    assert_refused(ops.foreach_neg, {"w": np.array([value])}, match=r"input\['w'\] holds")
    with jax.enable_x64(True):
        assert ops.positive(np.array([value])).item() == value


def test_a_wide_python_int_serves_floats_and_is_refused_for_int32():
    assert ops.mul(X, 2**40).tolist() == [0, 2**40, 2**41]
    assert ops.foreach_mul([X], [2**40])[0].tolist() == [0, 2**40, 2**41]
    assert_refused(ops.add, jnp.arange(3), 2**31, match="other is 2147483648")
    assert_refused(ops.add, jnp.arange(3), 1, alpha=2**31, match="alpha is 2147483648")


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        (([1.0], X), {}, "input must be an array, got a list"),
        ((X, None), {}, "other must be an array, got None"),
        ((X, X), {"alpha": X}, r"alpha must be a number or a 0-dim array, got .* shape \(3,\)"),
        ((X, jnp.ones(2)), {}, r"input \(3,\), other \(2,\)"),
        ((X, X > 0), {}, "other must be of .* got bool"),
        ((X, "1"), {}, "other"),
        ((X, torch.ones(3)), {}, "other"),
        ((X,), {}, "other"),
        ((X, X, X), {}, "too many"),
        ((X, X), {"beta": 1}, "beta"),
    ],
)
def test_errors_name_the_op_that_was_called(args, kwargs, message):
    assert_refused(ops.sub, *args, match=message, **kwargs)
    assert_refused(ops.subtract_out, X, *args, match=message, **kwargs)


def test_a_static_argument_must_be_concrete_and_of_its_type():
    assert_refused(ops.round, X, decimals=1.5, match="decimals must be of type int, got 1.5")
    with pytest.raises(TypeError, match="round: decimals must be known at trace time"):
        jax.jit(lambda n: ops.round(X, decimals=n))(1)


def test_dims():
    assert (wrap_dim(-1, 3), wrap_dim(-1, 0), wrap_dims([-1, 0], 3)) == (2, 0, (2, 0))
    assert [reduction_axes(dims, 3) for dims in (None, [], [2, 0])] == [(0, 1, 2)] * 2 + [(0, 2)]
    assert int_list(2, "stride", 3) == (2, 2, 2)
    with pytest.raises(IndexError, match=r"dim must be in \[-3, 2\], got 3"):
        wrap_dim(3, 3)
    with pytest.raises(ValueError, match="must not repeat"):
        wrap_dims([1, -2], 3)


def test_out_forms_cast_safely_and_in_place_forms_keep_their_shape():
    assert ops.sub_out(out=jnp.zeros(0), input=jnp.arange(2), other=1).dtype == jnp.float32
    assert_refused(ops.tan_out, jnp.arange(3), X, match="out is int32 and cannot hold a float32")
    assert_refused(ops.tan_, jnp.arange(3), match="input is int32")
    assert_refused(ops.foreach_add_, [X], [jnp.ones((2, 3))], match=r"input\[0\] has shape \(3,\)")


def test_a_result_is_a_new_buffer():
    x = jnp.ones(3)
    jax.jit(lambda y: y + 1, donate_argnums=0)(ops.positive(x))
    assert not x.is_deleted()


def test_a_new_scalar_does_not_recompile_and_keeps_the_sign_of_zero():
    x = jnp.ones(7)
    with count_compiles() as compiles:
        results = [ops.mul(x, factor) for factor in (0.0, -0.0, 5.0)]
    assert len(compiles) == 1
    assert np.signbit(results)[:, 0].tolist() == [False, True, False]


def test_a_bad_value_raises_eagerly_and_under_checks_only():
    operands = jnp.arange(3), jnp.array([1, 0, 2])
    assert_refused(ops.remainder, *operands, match="other must not be 0")
    assert_refused(ops.foreach_clamp_min, [jnp.zeros(1, jnp.int8)], 300, match="300.* fit int8")

    function = jax.jit(lambda a, b: ops.remainder(a, b))
    assert checkify.checkify(function)(*operands)[0].get() is None
    assert not function.trace(*operands).jaxpr.effects
    with jaxnative.checks():
        for transformed in (function, jax.vmap(function)):
            error, _ = checkify.checkify(transformed)(*operands)
            assert "remainder: other must not be 0" in error.get()
        assert checkify.checkify(function)(operands[0], 2)[0].get() is None
        assert function(*operands).tolist() == [0, -(2**31), 0]


def test_the_first_bad_value_of_a_large_array_is_named():
    chances = np.full((2, 2**14), 0.5, np.float32)
    loss = ops.binary_cross_entropy
    np.testing.assert_allclose(loss(chances, chances), np.log(2), 1e-5)
    bad = chances.copy()
    bad[1, [77, 99]] = 3, 2
    assert_refused(loss, bad, chances, match=r"input must be in \[0, 1\], got 3.0")
    with jaxnative.checks():
        error, _ = checkify.checkify(jax.vmap(loss))(bad, chances)
    assert "got 3.0" in error.get()


def test_a_result_that_no_memory_holds_is_refused():
    assert_refused(ops.zeros, 2**40, 2**40, match="too large", error=ValueError)
    assert_refused(ops.expand_copy, X, (2**40, 2**40, 3), match="too large", error=ValueError)


def test_a_missing_key_is_named():
    assert_refused(ops.normal, 0.0, 1.0, (2,), match="key must be a PRNG key, got 0.0.* first")
    assert_refused(ops.uniform, X, 0, 1, match="key must be a PRNG key, got an array of float32")


def test_numpys_keywords_serve_as_in_pytorch():
    x = jnp.ones((2, 3))
    assert ops.std(x, axis=1, keepdims=True).shape == ops.max(x, axis=1, keepdims=True)[0].shape
    assert ops.prod_out(X, x, axis=0).shape == (3,)
    assert ops.std(jaxnative.NamedTensor(x, ["a", "b"]), axis="a").names == ("b",)
    assert_refused(ops.std, x, axis=0, dim=1, match="name the same argument")
