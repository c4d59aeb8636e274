"""A model's weights, its calling convention, and what it says of bad input."""

import collections
import copy
import dataclasses
import functools
import pickle
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.export import Dim

from jaxnative import export, interop
from jaxnative.export.runtime._registry import REGISTERED
from tests.export.conversion import ROUTES, Wrapped, assert_agrees, assert_close
from tests.harness import count_compiles

nn = torch.nn
IDS = torch.tensor([[1, 2, 3], [0, 4, 4]])


class Holder(nn.Module):
    """Has a tensor of every kind."""

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(5, 4, padding_idx=0), nn.Linear(4, 5)
        self.head.weight = self.embed.weight
        self.norm, self.unused = nn.BatchNorm1d(3), nn.Linear(1, 1)
        self.frozen = nn.Parameter(torch.rand(4), requires_grad=False)
        self.register_buffer("hidden", torch.rand(4), persistent=False)
        self.register_buffer("calls", torch.zeros(()))
        self.plain = torch.rand(4)

    def forward(self, ids):
        self.calls = self.calls + 1
        return self.head(self.norm(self.embed(ids)) * self.frozen + self.hidden + self.plain)


@pytest.mark.parametrize("route", ROUTES)
def test_every_kind_of_tensor_finds_its_place(route):
    module = Holder()
    model = ROUTES[route](torch.export.export(module, (IDS,)))
    trained = {name: p for name, p in module.named_parameters() if p.requires_grad}
    unused = {name: trained.pop(name) for name in ("unused.weight", "unused.bias")}
    assert list(model.params) == list(trained)
    assert model.buffers.keys() == {"frozen", *unused, *dict(module.named_buffers())}

    def loss(params):
        logits, buffers = model.apply(params, model.buffers, IDS.numpy())
        return jnp.sum(logits**2), buffers

    gradients, buffers = jax.grad(loss, has_aux=True)(model.params)
    wanted = torch.autograd.grad(module(IDS).square().sum(), list(trained.values()))
    assert_close([gradients[name] for name in trained], wanted)
    assert_close(model.state_dict(model.params, buffers), dict(module.state_dict()))
    assert model.state_dict().keys() == module.state_dict().keys()


def test_the_module_is_left_unchanged_and_shares_no_memory():
    module = Holder()
    before, state = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    model = export.from_torch(module, IDS)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert module.training
    assert torch.equal(torch.get_rng_state(), state)
    module.head.bias.data.zero_()
    assert_close(model.params["head.bias"], before["head.bias"])


def test_it_is_a_pytree_that_compiles_once():
    model = export.from_torch(Holder().eval(), IDS)
    expected = model(IDS.numpy())
    copies = jax.tree.map(np.asarray, model), copy.deepcopy(model)
    with count_compiles() as compiles:
        for same in copies:
            np.testing.assert_array_equal(same(IDS.numpy()), expected)
    assert len(compiles) <= 1
    zeros = jax.tree.map(np.zeros_like, model.params)
    assert not dataclasses.replace(model, params=zeros)(IDS.numpy()).any()
    assert repr(model).splitlines()[1:-1] == [
        "  inputs: ids: int32[a, 3]",
        "  outputs: float32[a, 3, 5]",
        "  mode: eval",
        "  parameters: 31 in 4 arrays, and 8 buffers",
    ]


Pair = collections.namedtuple("Pair", "total rest")


class Nested(nn.Module):
    def forward(self, batch, scale, mask=None, *, flip=False, shift=None):
        x, y = batch["pair"]
        total = (x + y) * scale + batch["bias"] + shift
        return Pair(total * mask, {"z": [total.flip(0) if flip else total, None], "a": "text"})


@functools.cache
def nested_model():
    batch = {"pair": (torch.ones(2), torch.ones(2)), "bias": torch.ones(1)}
    kwargs = {"shift": torch.ones(2), "flip": True, "mask": torch.ones(2)}
    return export.from_torch(Nested(), (batch, 3), kwargs)


def test_arguments_and_results_keep_their_nesting():
    model, x = nested_model(), jnp.arange(3.0)
    batch = {"bias": np.ones(1), "pair": [x, x]}
    result = model(batch, 3, x, shift=x, flip=True)
    assert result.total.tolist() == [0, 8, 30]
    assert list(result.rest) == ["z", "a"]
    assert (result.rest["z"][0].tolist(), result.rest["z"][1:]) == ([15, 8, 1], [None])
    assert model(shift=x, mask=x, batch=batch, scale=3, flip=True).total.tolist() == [0, 8, 30]


X = np.ones(3, np.float32)
BATCH = {"pair": (X, X), "bias": X[:1]}


@pytest.mark.parametrize(
    ("args", "changes", "message"),
    [
        ((), {"scale": 4}, "scale was fixed at 3 by the export, got 4"),
        ((), {"shift": ...}, "the input shift is missing"),
        ((), {"flip": ...}, "the input flip is missing; the export had flip=True"),
        ((), {"labels": X}, "labels is not among them"),
        ((BATCH,), {}, "batch was given twice"),
        ((BATCH, 3, X, X), {"batch": ..., "mask": ..., "shift": ...}, "takes 3 of its inputs"),
        ((), {"batch": {"pair": (X, X)}}, r"batch must be a dict with the keys \['pair', 'bias'\]"),
        ((), {"batch": BATCH | {"pair": (X,)}}, r"batch\['pair'\] must be a sequence of 2"),
        (
            (),
            {"batch": BATCH | {"bias": X}},
            r"\['bias'\].shape\[0\] must be 1, got 3; .*2 or more",
        ),
        ((), {"mask": X[:2]}, r"mask.shape\[0\] must be 3, got 2; it goes with batch\['pair'\]"),
        ((), {"mask": X[None]}, r"mask must have 1 dimensions, got shape \(1, 3\)"),
        ((), {"mask": X > 0}, "mask must be float32, as the example was, got bool"),
        ((), {"mask": torch.ones(3)}, "got a torch.Tensor; convert it with interop.from_torch"),
        ((), {"mask": [1.0, 1.0, 1.0]}, "mask must be a JAX or NumPy array, got a list"),
        ((), {"mask": X.astype(float) * 1e300}, "mask.* holds 1e.300, which does not fit float32"),
    ],
)
def test_a_wrong_input_is_refused_by_name(args, changes, message):
    kwargs = {"batch": BATCH, "mask": X, "shift": X, "scale": 3, "flip": True} | changes
    with pytest.raises((TypeError, ValueError), match=f"^Model: .*{message}"):
        nested_model()(*args, **{name: x for name, x in kwargs.items() if x is not ...})


def test_wrong_weights_are_refused_by_name():
    model, x = export.from_torch(nn.Linear(3, 2), torch.ones(2, 3)), jnp.ones((2, 3))
    for params, message in [
        ({"weight": x}, r"lacks \['bias'\]"),
        (model.params | {"scale": x}, r"also has \['scale'\]"),
        (
            model.params | {"weight": x.T},
            r"params\['weight'\] must have shape \(2, 3\), got \(3, 2\)",
        ),
        (model.params | {"weight": x.astype(int)}, r"params\['weight'\] must be float32"),
        (model.params | {"bias": None}, r"params\['bias'\] must be an array"),
        (model, "params must be a dict"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            model.apply(params, {}, x)


def test_an_index_out_of_range_raises_eagerly_and_is_nan_under_jit():
    model = export.from_torch(Holder().eval(), IDS)
    with pytest.raises(IndexError, match=r"indices must be in \[0, 5\), got 8"):
        model(2 * IDS.numpy())
    assert jnp.isnan(jax.jit(lambda ids: model(ids))(2 * IDS.numpy())).any()
    with pytest.raises(ValueError, match=r"ids.* holds 1099511627776, which does not fit int32"):
        model(IDS.numpy() << 40)


@pytest.mark.parametrize("route", ["live", "file"])
def test_a_size_that_breaks_a_guard_is_refused(route):
    def function(x):
        rows = x.view(-1, 3)
        return rows[:2] if rows.shape[0] > 3 else -rows

    shapes = (({0: Dim.AUTO},),)
    model = ROUTES[route](
        torch.export.export(Wrapped(function), (torch.ones(15),), None, dynamic_shapes=shapes)
    )
    assert_agrees(model, function, torch.arange(21.0))
    for size, condition in [(9, r"args_0.shape\[0\] >= 12"), (16, r"shape\[0\] % 3 == 0")]:
        with pytest.raises(
            ValueError, match=f"holds only where .*{condition}.*export the model again"
        ):
            model(jnp.ones(size))


@pytest.mark.parametrize("route", ["live", "file"])
def test_sizes_may_be_named_derived_and_given_as_ints(route):
    class Module(nn.Module):
        def forward(self, x, y, count):
            return x[::2] + y[1:], torch.arange(count)

    half = Dim("half", min=3, max=10)
    shapes = {"x": {0: 2 * half}, "y": {0: half + 1}, "count": Dim.DYNAMIC}
    program = torch.export.export(
        Module(), (torch.ones(8), torch.ones(5), 4), dynamic_shapes=shapes
    )
    model = ROUTES[route](program)
    assert [x.shape for x in model(jnp.ones(12), jnp.ones(7), 9)] == [(6,), (9,)]
    for sizes, message in [((12, 8), "must be"), ((13, 7), "must be"), ((30, 16), "<= ")]:
        with pytest.raises(ValueError, match=message):
            model(*map(jnp.ones, sizes), 9)


def test_a_constant_may_be_left_out_if_it_is_the_default():
    class Scaled(nn.Module):
        def forward(self, x, scale=2.0, bias=None):
            return x * scale

    x = torch.ones(2)
    assert export.from_torch(Scaled(), (x, 2.0, None))(jnp.ones(2)).tolist() == [2, 2]
    program = torch.export.export(Scaled(), (x, 2.0, None))  # It does not record the defaults.
    assert export.from_torch(program)(jnp.ones(2), 2.0).tolist() == [2, 2]
    for model in (export.from_torch(Scaled(), (x, 5.0)), export.from_torch(program)):
        with pytest.raises(TypeError, match="scale is missing; the export had scale="):
            model(jnp.ones(2))


def test_a_weight_may_be_in_either_dict_and_an_unused_one_in_neither():
    module = Holder().eval()
    model, wanted = export.from_torch(module, IDS), module(IDS)
    every = interop.from_torch(dict(module.named_parameters()))
    buffers = {name: x for name, x in model.buffers.items() if name not in every}
    used = {name: x for name, x in model.buffers.items() if "unused" not in name}
    for given in ((every, buffers), ({}, every | buffers), (model.params, used)):
        outputs, returned = model.apply(*given, IDS.numpy())
        assert_close(outputs, wanted)
        assert returned.keys() == given[1].keys()
    with pytest.raises(ValueError, match=r"'head.weight', which is tied to 'embed.weight'"):
        model.apply(every | {"head.weight": every["embed.weight"]}, buffers, IDS.numpy())


def test_state_dict_has_the_names_that_the_modules_hooks_give():
    module = nn.Sequential(checkpoint_wrapper(nn.BatchNorm1d(2)))
    model = export.from_torch(module, torch.ones(3, 2))
    assert list(model.state_dict()) == list(module.state_dict())


def test_pytorchs_named_results_keep_their_fields():
    model = export.from_torch(Wrapped(lambda x: [x.max(1), torch.linalg.qr(x)]), torch.eye(2))
    assert [each._fields for each in model(jnp.eye(2))] == [("values", "indices"), ("Q", "R")]


def test_a_model_can_be_pickled():
    model = export.from_torch(Holder().eval(), IDS)
    assert_close(
        pickle.loads(pickle.dumps(model))(IDS.numpy()), interop.to_torch(model(IDS.numpy()))
    )


def test_errors_and_profiles_name_the_submodule_also_in_a_shared_layer():
    class Lookup(nn.Embedding):
        def forward(self, ids):
            return super().forward(ids).sum(-1).gt(1e9) + ids.clamp(0, 9) + 2

    model = export.from_torch(nn.Sequential(*(Lookup(6, 2) for _ in range(3))), IDS)
    with pytest.raises(
        IndexError, match=r"embedding.default in 2, at .*test_model.py:\d+: indices"
    ):
        model(IDS.numpy() % 3)
    text = jax.jit(export.Model.__call__).lower(model, IDS.numpy()).as_text(debug_info=True)
    assert all(f"/{index}/jit(Lookup)" in text for index in range(3))


def test_one_tensor_may_be_the_example_of_two_inputs():
    x = torch.ones(2)
    model = export.from_torch(Wrapped(torch.sub), (x, x))
    assert model(jnp.ones(2), jnp.zeros(2)).tolist() == [1, 1]


@torch.library.custom_op("jaxnative_tests::shift", mutates_args=())
def shift(x: torch.Tensor, by: float) -> torch.Tensor:
    return x + by


shift.register_fake(lambda x, by: torch.empty_like(x))


@torch.library.custom_op("jaxnative_tests::bump", mutates_args=["x"])
def bump(x: torch.Tensor) -> None:
    x.add_(1)


@torch.library.custom_op("jaxnative_tests::bump_and_sum", mutates_args=["x"])
def bump_and_sum(x: torch.Tensor) -> torch.Tensor:
    return x.add_(1).sum()


bump_and_sum.register_fake(lambda x: x.new_empty(()))


@pytest.fixture
def registry():
    before = dict(REGISTERED)
    yield
    REGISTERED.clear()
    REGISTERED.update(before)


@pytest.mark.parametrize("route", ["live", "file"])
def test_all_that_cannot_convert_is_in_one_error(route):
    functions = [lambda x: shift(x, 1.0), torch.special.airy_ai, lambda x: shift(x, 2.0)]
    module = nn.Sequential(*map(Wrapped, functions))
    with pytest.raises(ValueError, match="cannot be converted") as raised:
        ROUTES[route](torch.export.export(module, (torch.ones(3),)))
    assert re.sub(r" \(.*conversion.py:\d+\)", " (a line)", str(raised.value)).splitlines()[1:] == [
        "These operators are not supported:",
        "  jaxnative_tests.shift.default, in 0, 2 (a line)",
        "  aten.special_airy_ai.default, in 1 (a line)",
        "Give each a JAX function with export.register(name, function), or avoid it.",
    ]


@pytest.mark.parametrize("route", ["live", "file"])
def test_a_registered_function_is_called_and_checked(route, registry):
    def function(x):
        return shift(x, by=2.0)

    program = torch.export.export(Wrapped(function), (torch.ones(3),))
    export.register("jaxnative_tests.shift.default", lambda x, by: x + by)
    model = ROUTES[route](program)
    export.register("jaxnative_tests.shift.default", lambda x, by: x[1:])
    assert_agrees(model, function, torch.arange(3.0))
    with pytest.raises(
        ValueError, match=r"shift.* gave float32\[2\], where PyTorch recorded .*\[3\]"
    ):
        ROUTES[route](program)(jnp.ones(3))

    export.register("jaxnative_tests.bump.default", lambda x: x + 1)
    with pytest.raises(ValueError, match=r"write.? to (its|their) arguments"):
        ROUTES[route](torch.export.export(Wrapped(lambda x: (bump(x), x)[1]), (torch.ones(3),)))
    export.register("jaxnative_tests.bump_and_sum.default", jnp.sum)
    with pytest.raises(ValueError, match="write to their arguments"):
        ROUTES[route](torch.export.export(Wrapped(lambda x: bump_and_sum(x * 1)), (torch.ones(3),)))
    with pytest.raises(ValueError, match="register: name must be like"):
        export.register("jaxnative_tests::shift", jnp.abs)


def test_a_live_operator_with_no_op_is_decomposed_alone():
    def function(x):
        return torch.ops.aten.hardswish_backward(x, x * 2), torch.ops.aten.log_sigmoid_forward(x)[0]

    model = export.from_torch(Wrapped(function), torch.ones(2, 3))
    assert "aten.log_sigmoid_forward.default" not in [x.op for x in model._program.graph.nodes]
    assert_agrees(model, function, torch.linspace(-3, 3, 20).reshape(4, 5))


@pytest.mark.parametrize(
    ("module", "args", "message"),
    [
        (torch.relu, torch.ones(2), "module must be a plain nn.Module"),
        (nn.ReLU(), None, "needs an example of its inputs"),
        (nn.Linear(3, 3), torch.ones(2, 2), "torch.export failed: RuntimeError"),
        (Wrapped(lambda x: x if x.sum() > 0 else x[0]), torch.ones(2), "same shape and dtype"),
        (nn.Linear(2, 2, device="meta"), torch.ones(2, 2, device="meta"), "meta device"),
    ],
)
def test_what_cannot_be_exported_says_why(module, args, message):
    with pytest.raises((TypeError, ValueError), match=f"^from_torch: .*{message}"):
        export.from_torch(module, args)


def test_the_example_may_be_arrays():
    module = nn.Linear(3, 2)
    model = export.from_torch(module, (jnp.ones((2, 3)),))
    assert_close(model(np.ones((5, 3))), module(interop.to_torch(jnp.ones((5, 3)))))


def test_keywords_that_only_a_catch_all_takes():
    class CatchAll(torch.nn.Module):
        def forward(self, x, *rest, scale=1, **others):
            return (x + rest[0]) * scale + (others["shift"] if others["shifts"] else 0)

    def inputs(rows):
        x = torch.arange(2.0 * rows).reshape(rows, 2)
        return (x, x + 1), {"shift": -x, "scale": 3, "shifts": True}

    module = CatchAll()
    model, (args, kwargs) = export.from_torch(module, *inputs(3)), inputs(5)
    assert "forward" not in vars(module)
    arrays, named = interop.from_torch((args, kwargs))
    assert model(*arrays, **named).tolist() == module(*args, **kwargs).tolist()
