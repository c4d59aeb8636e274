"""64-bit dtypes with x64 off, autocast, inputs of other dtypes, and a model's own assertions."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import Categorical, MultivariateNormal, Normal

from jaxnative import export, interop
from tests.export.conversion import Net, Wrapped, assert_agrees, assert_follows, printed, rows
from tests.export.zoo import ZOO, converted
from tests.harness import assert_matches

F = nn.functional
IDS = torch.tensor([[2**31 - 1, -(2**31), 70_000], [3, -99_999, 2**30]])


def written_in_place(ids):
    state = ids.clone()
    state[0] *= 2_654_435_761
    state ^= state >> 13
    return state % 1009


INTEGERS = {
    "hash": lambda ids: (ids * 6_364_136_223_846_793_005 + 1) % 50_021,
    "in place": written_in_place,
    "sum": lambda ids: ids.abs().sum(1) // 7,
    "shift": lambda ids: ((ids << 20) + ids.flip(0)).sort(1).indices,
    "product": lambda ids: (ids @ ids.T).float(),
    "comparison": lambda ids: ids - 1 < ids,
    "negation": lambda ids: -ids > 0,
    "large number": lambda ids: ids.clamp(min=-(2**40)) < 2**33,
    "from floats": lambda ids: (ids.float() * 8).long() % 1000,
    "sizes": lambda ids: (torch.arange(ids.shape[0]) * 2**31 + 5) % 11,
    "counts": lambda ids: torch.zeros_like(ids).scatter_add(1, ids * 0, ids.abs()) // 4,
    "loop": lambda ids: (
        torch.while_loop(
            lambda n, x: n < 2, lambda n, x: (n + 1, x * 1000), (torch.tensor(0), ids.clone())
        )[1]
        % 977
    ),
}


@pytest.mark.parametrize("name", INTEGERS)
def test_int64_does_not_wrap_at_32_bits(name):
    function = INTEGERS[name]
    model, ids = export.from_torch(Wrapped(function), IDS), IDS.int().numpy()
    batched = jax.vmap(lambda x: printed(model)({}, {}, x)[0])
    for result in (model(ids), jax.jit(batched)(ids[None])[0]):
        assert_matches(result, function(IDS))


def test_a_hashed_embedding_has_its_gradient():
    module = Net(
        lambda self, x: self.table((x * 1e9).long() * 31 % 5) * x[..., None],
        table=nn.Embedding(5, 2),
    )
    assert_follows(export.from_torch(module, rows(4)), module, [rows(5)])


def test_an_output_that_does_not_fit_is_refused_and_shows_under_jit():
    model = export.from_torch(Wrapped(lambda ids: (ids * 2, ids * 0.5)), IDS)
    assert_agrees(model, lambda ids: (ids * 2, ids * 0.5), IDS % 1000)
    with pytest.raises(ValueError, match="does not fit int32; turn on jax_enable_x64"):
        model(IDS.numpy())
    assert jnp.isnan(jax.jit(model.__call__)(IDS.numpy())[1]).all()
    with jax.enable_x64(True):
        assert model(IDS.numpy())[0].tolist() == (IDS * 2).tolist()


def test_a_counter_and_a_float64_buffer_keep_their_digits_through_jit():
    def code(self, x):
        self.seen += x.numel()
        self.clock += 0.25
        return x * (self.clock - 1.7e9).float()

    start = {"seen": torch.tensor(2**31 - 10), "clock": torch.tensor(1.7e9, dtype=torch.float64)}
    module = Net(code, start)
    model = export.from_torch(module, rows(4))
    for apply in (model.apply, printed(model)):
        buffers = model.buffers
        for _ in range(2):
            y, buffers = jax.jit(apply)(model.params, buffers, rows(4).numpy())
        assert_matches(y, rows(4) / 2)
        state = interop.to_torch(model.state_dict(model.params, buffers))
        assert (state["seen"].item(), state["clock"].item()) == (2**31 + 14, 1.7e9 + 0.5)


def test_float64_inside_a_model_has_its_digits_in_values_and_gradients():
    def code(self, x):
        far = self.layer(x).double() + 1e9
        return ((far - far.mean(0)) @ self.layer.weight.double()).softmax(1).sin().float()

    module = Net(code)
    model = export.from_torch(module, rows(4))
    assert_follows(model, module, [rows(5)])
    assert_follows(model, module, [rows(2)], apply=printed(model))
    assert_matches(
        jax.vmap(model)(rows(4).numpy()[None])[0], module(rows(4)), tolerance=(1e-5, 1e-5)
    )


def test_a_float64_input_must_come_with_its_digits():
    times = np.array([1.7e9 + 1, 1.7e9 + 50])
    model = export.from_torch(Wrapped(lambda t: ((t - 1.7e9).float(), t + 1)), (times,))
    assert [x.tolist() for x in model(times)] == [[1, 50], (times + 1).tolist()]
    with pytest.raises(TypeError, match=r"must be float64.*got float32; pass a NumPy array"):
        model(times.astype(np.float32))


@pytest.mark.parametrize("name", ["gpt2", "llama", "bert", "vit", "resnet", "lstm"])
def test_ordinary_models_stay_in_32_bits(name):
    _, model = converted(name, training=name == "resnet")
    inputs = interop.from_torch(ZOO[name].example())
    jaxpr = jax.make_jaxpr(
        lambda: model.apply(model.params, model.buffers, **inputs, key=jax.random.key(0))
    )()
    assert not re.search(r"x64\[|f64\[", str(jaxpr))


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.cell, self.norm = nn.Linear(3, 3), nn.GRUCell(3, 3), nn.LayerNorm(3)

    def forward(self, x):
        y = self.layer(x)
        with torch.autocast("cuda", enabled=False):
            scores = torch.einsum("bi,ci->bc", self.norm(y), x)
        attended = F.scaled_dot_product_attention(x[None], y[None], x[None], scores.float())
        return (
            y,
            scores,
            attended,
            torch.cat([x, y]),
            torch.cdist(y, y + 1),
            F.prelu(x, x[0, :1]),
            y.prod(),
        )


def test_autocast_around_the_conversion_gives_its_dtypes_also_at_size_one():
    torch.manual_seed(0)
    module = Mixed()
    with torch.autocast("cpu", torch.bfloat16):
        model = export.from_torch(module, rows(4))
        wanted = [module(rows(count)) for count in (4, 1)]
    for count, expected in zip((4, 1), wanted, strict=True):
        assert_matches(model(rows(count).numpy()), expected, tolerance=(2e-2, 2e-2))


def test_an_input_of_another_dtype_is_refused():
    model = export.from_torch(
        Net(lambda self, x: (x.float() * self.w).to(x.dtype)).half(), rows(4).half()
    )
    with pytest.raises(TypeError, match="must be float16, as the example was, got float32"):
        model(rows(4).numpy())
    wide = jax.tree.map(lambda w: w.astype(jnp.float32), model)
    with pytest.raises(TypeError, match="weights of float16 cannot be given as float32"):
        wide(rows(4).numpy())
    with pytest.raises(TypeError, match="must be int32, as the example was, got uint8"):
        export.from_torch(Wrapped(lambda ids: ids * 200), IDS)(np.ones((2, 3), np.uint8))


def test_a_subnormal_number_is_refused_with_its_line():
    with pytest.raises(ValueError, match=r"(?s)subnormal.*aten.clamp.*test_dtypes.py:\d+"):
        export.from_torch(Wrapped(lambda x: x.clamp(min=1e-40).log()), rows(4))


def asserts(self, x):
    torch._assert_async((x < 5).all(), "x is too large")
    return x * self.w


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (asserts, "x is too large"),
        (lambda self, x: Normal(self.w, 5 - x).log_prob(x), "scale of Normal must satisfy"),
        (
            lambda self, x: Categorical(logits=x * self.w).log_prob((x[:, 0] > 5) * 7),
            "a value of Categ",
        ),
        (
            lambda self, x: MultivariateNormal(self.w, torch.eye(3) * (5 - x.max())).log_prob(x),
            "covariance_matrix of MultivariateNormal",
        ),
    ],
)
def test_an_assertion_raises_eagerly_and_gives_nan_under_a_transform(code, message, monkeypatch):
    # Dynamo turns this off for good once any test has used it.
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", True)
    module = Net(code)
    model, bad = export.from_torch(module, rows(4)), rows(4).numpy() + 10
    assert_follows(model, module, [rows(4)])
    for apply in (model.apply, printed(model)):
        with pytest.raises(ValueError, match=message):
            apply(model.params, model.buffers, bad)
        step = jax.value_and_grad(lambda p, x, apply=apply: apply(p, model.buffers, x)[0].sum())
        loss, gradients = jax.jit(step)(model.params, bad)
        assert jnp.isnan(loss)
        assert jnp.isnan(gradients["w"]).all()
