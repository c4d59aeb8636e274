"""What the bindings promise besides their results, and the tuple accessors."""

import inspect
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxnative
from jaxnative import bindings, ops
from tests.bindings.signatures import SIGNATURES
from tests.harness import assert_refused

X = np.float32([[3, 1], [3, 3]])
KEY = np.array([0, 7], np.uint32)
ACCESSORS = [f"get{n}" for n in range(9)] + [f"makeTuple{n}" for n in range(2, 10)]


def test_there_are_exactly_the_752_bindings():
    names = {signature.name for signature in SIGNATURES}
    assert len(names) == len(SIGNATURES) == 752
    assert set(bindings.__all__) == {*names, *ACCESSORS, "TensorOptions", "th_long"}
    assert set(bindings.__all__) <= set(dir(bindings))
    assert not hasattr(bindings, "sub_ttt")


def test_each_has_its_signature_names_its_op_and_pickles():
    for signature in SIGNATURES:
        binding = getattr(bindings, signature.name)
        positional = [
            (parameter.name.replace("from_", "from"), parameter.annotation.removesuffix(" | None"))
            for parameter in inspect.signature(binding).parameters.values()
            if parameter.kind != parameter.KEYWORD_ONLY and parameter.default is parameter.empty
        ]
        assert positional == [*signature.outs.items(), *signature.inputs.items()]
        assert binding.__name__ == signature.name
        op = getattr(ops, signature.name.rpartition("_")[0])
        assert f"``jaxnative.ops.{op.__name__}``" in binding.__doc__
        assert pickle.loads(pickle.dumps(binding)) is binding


def test_arguments_may_be_given_by_name():
    assert bindings.sub_tts(X, alpha=2, other=X).tolist() == (-X).tolist()
    assert bindings.t_t(self=X).tolist() == X.T.tolist()


def test_bad_calls_name_the_binding():
    assert_refused(bindings.sub_tts, X, X, match="missing a required argument: 'alpha'")
    assert_refused(bindings.sub_tt, X, X, 2, match="too many positional arguments")
    assert_refused(bindings.sub_tt, X, X, alpha=2, match="unexpected keyword argument 'alpha'")
    assert_refused(bindings.where_ttt, X > 1, X, X, size=2, match="unexpected keyword")
    assert_refused(bindings.max_tt, X, None, match="other must be of type Tensor, got None")
    assert_refused(bindings.unsqueeze_tl, X, 5, match="got 5", error=IndexError)
    assert_refused(bindings.zeros_lo, [2], jnp.int8, match="options must be a TensorOptions")
    assert_refused(bindings.normal_out_ttdd, X, [2], 0.0, 1.0, key=KEY, match="self must be an")


def test_a_random_binding_needs_a_key():
    assert_refused(bindings.uniform_t, X, match="pass a PRNG key as key=")
    assert_refused(bindings.random_tll, X, 1, 5, match="pass a PRNG key as key=")
    assert_refused(bindings.uniform_tddG, X, 0.0, 1.0, None, match="generator must be a PRNG key")
    heads = [X[None, None]] * 4
    assert_refused(bindings._triton_scaled_dot_attention_out_ttttd, *heads, 0.5, match="key=")
    drawn = ops.uniform(KEY, X, 2.0, 3.0).tolist()
    assert bindings.uniform_tdd(X, 2.0, 3.0, key=KEY).tolist() == drawn
    assert bindings.uniform_tddG(X, 2.0, 3.0, KEY).tolist() == drawn


def test_options_are_static_and_place_the_result():
    device = jax.devices()[1]
    options = bindings.TensorOptions(dtype=jnp.float16, device=device)
    for result in bindings.zeros_lo([2], options), bindings.normal_ddlGo(0, 1, [2], KEY, options):
        assert (result.dtype, result.devices()) == (jnp.float16, {device})
    narrow = bindings.TensorOptions(jnp.int8)
    assert jax.eval_shape(bindings.zeros_like_to, X, narrow).dtype == jnp.int8
    sideways = bindings.TensorOptions(layout="sideways")
    assert_refused(bindings.normal_ddlGo, 0, 1, [2], KEY, sideways, match="layout must be")


def test_a_shape_that_depends_on_values_takes_a_size():
    assert_refused(jax.jit(bindings.unique_consecutive_t), X, match="pass size=")
    nested = jaxnative.NestedTensor.from_list([X, X[:1]])
    assert_refused(jax.jit(bindings.to_padded_tensor_out_ttd), X, nested, 0.0, match="pass size=")
    (values, inverse, counts), length = bindings.unique_consecutive_t(
        X, size=4, fill_value=-1, with_length=True
    )
    assert (values.tolist(), inverse.size, counts.size, length) == ([3, 1, 3, -1], 0, 0, 3)


def test_the_triplet_loss_takes_any_margin_as_aten_does():
    assert bindings.triplet_margin_loss_tttd(X, X + 3, X, -1.0) == pytest.approx(18**0.5 - 1, 1e-5)


@pytest.mark.parametrize("length", range(2, 10))
def test_tuples_hold_anything(length):
    items = [X, [X, X], 1.5, KEY, None, True, 7, (X,), "nine"][:length]
    make = getattr(bindings, f"makeTuple{length}")
    made = make(items)
    assert type(made) is tuple
    assert all(getattr(bindings, f"get{i}")(made) is item for i, item in enumerate(items))
    assert_refused(make, items[1:], match=f"{length} items, got {length - 1}", error=ValueError)
    assert_refused(make, [*items, X], match=f"got {length + 1}", error=ValueError)
    assert_refused(getattr(bindings, f"get{length - 1}"), made[1:], error=IndexError)
    assert pickle.loads(pickle.dumps(make)) is make


def test_an_array_is_no_tuple():
    assert_refused(bindings.get0, X, match="must be a tuple or a list", error=TypeError)
    assert_refused(bindings.makeTuple2, X, match="must be a tuple or a list", error=TypeError)
