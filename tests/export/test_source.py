"""The Python text that a model prints."""

import ast
import collections
import dataclasses
import json
import subprocess
import sys
import zipfile

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch import nn

from jaxnative import export, interop
from tests.export import test_control
from tests.export.conversion import (
    Net,
    Wrapped,
    assert_close,
    assert_follows,
    printed,
    quiet_torch,
    rows,
    saved,
    through_file,
)
from tests.export.zoo import (
    DECODER,
    EXAMPLE,
    OTHER,
    ZOO,
    assert_matches,
    converted,
    hugging_face,
    prompt,
)

IN_CI = ("gpt2", "llama", "resnet", "unet", "lstm", "transformer", "graph")


def assert_passes_ruff(text):
    rules = ["check", "--select", "B,C4,E,F,RUF,SIM,UP,W", "--line-length", "100"]
    for command in (rules, ["format", "--diff"]):
        ruff = [sys.executable, "-m", "ruff", *command, "--isolated", "-"]
        result = subprocess.run(ruff, input=text, capture_output=True, text=True, check=False)
        assert not result.returncode, result.stdout + result.stderr


def assert_imports_only_public_names(text):
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = node.module if isinstance(node, ast.ImportFrom) else node.names[0].name
            assert module in ("jax", "jax.numpy", "numpy", "jaxnative", "jaxnative.export")
        assert not (isinstance(node, ast.Attribute) and node.attr.startswith("_"))


@pytest.mark.parametrize("name", ZOO)
def test_the_source_of_each_model_gives_its_values_and_gradients(name, exhaustive, request):
    if name not in IN_CI:
        request.getfixturevalue("only_if_exhaustive")
    module, model = converted(name)
    text = model.source()
    assert_passes_ruff(text)
    assert_imports_only_public_names(text)
    for sizes in (OTHER, EXAMPLE)[: 1 + exhaustive]:
        assert_matches(model, module, ZOO[name].example(sizes), apply=printed(model))


@pytest.mark.parametrize("name", ZOO)
def test_the_source_of_each_training_model_has_its_draws_and_buffers(name, exhaustive, request):
    if name not in ("unet", "lstm"):
        request.getfixturevalue("only_if_exhaustive")
    _, model = converted(name, training=True)
    assert_passes_ruff(model.source())
    for sizes in (OTHER, EXAMPLE)[: 1 + exhaustive]:
        inputs = interop.from_torch(ZOO[name].example(sizes))

        def step(apply, inputs=inputs):
            def loss(params):
                results = apply(params, model.buffers, **inputs, key=jax.random.key(3))
                return jnp.sin(jax.tree.leaves(results)[0]).sum(), results

            return jax.tree.leaves(jax.jit(jax.grad(loss, has_aux=True))(model.params))

        for ours, wanted in zip(step(printed(model)), step(model.apply), strict=True):
            np.testing.assert_allclose(ours, wanted, rtol=1e-4, atol=1e-5)


def test_repeated_layers_are_one_function_in_a_loop(exhaustive):
    def lines(layers):
        entry = hugging_face("LlamaForCausalLM", prompt, **DECODER | {"num_hidden_layers": layers})
        return (
            export.from_torch(entry.module(), kwargs=entry.example(), dynamic_shapes={})
            .source()
            .splitlines()
        )

    deep = lines(16 if exhaustive else 3)
    assert deep == lines(2)
    assert len(deep) < 150
    assert '    for i in range(len(p["layers"])):' in deep


class Block(nn.Module):
    def __init__(self, width, power):
        super().__init__()
        self.layer, self.power = nn.Linear(3, 3), power
        self.scale = nn.Parameter(torch.randn(width))

    def forward(self, x):
        hidden = self.layer(x).softmax(1) ** self.power
        return (hidden[..., None] * self.scale).reshape(-1, 3 * len(self.scale))[:, :3]


def test_layers_that_differ_in_constants_share_a_function_and_pairs_of_layers_loop():
    torch.manual_seed(0)
    pairs = [layer for _ in range(3) for layer in (Block(2, 2), nn.Linear(3, 3))]
    module = nn.Sequential(*pairs, Block(4, 3))
    model = export.from_torch(module, rows(4))
    text = model.source()
    assert text.count("def block") == 1
    assert "for i in range(0, 5, 2):" in text
    assert "exponent=3" in text
    assert_passes_ruff(text)
    assert_follows(model, module, [rows(5)], apply=printed(model))


def test_a_layer_that_is_called_twice_updates_its_buffers_twice():
    module = Net(lambda self, x: self.norm(self.norm(x * self.w) ** 2), norm=nn.BatchNorm1d(3))
    model = export.from_torch(module, rows(4))
    assert_follows(model, module, [rows(5), rows(5, 1)], apply=printed(model))


def test_a_small_constant_is_written_out_and_a_large_one_is_a_buffer():
    table, special = torch.randn(40, 3), torch.tensor([0.1, float("-inf"), -0.0])
    module = Net(lambda self, x: (x @ self.table.T, x.maximum(special) * self.w), table=table)
    model = export.from_torch(module, rows(4))
    assert "jnp.array([0.1, -jnp.inf, -0.0], jnp.float32)" in model.source()
    assert "table" in model.buffers.keys() - model.state_dict().keys()
    assert_follows(model, module, [rows(5)], apply=printed(model))
    assert_close(model.apply(model.params, {}, rows(2).numpy())[0], module(rows(2)))


@pytest.mark.parametrize("function", ["branching", "looping", "scanning", "mapping"])
def test_control_flow_is_printed(function):
    with quiet_torch():
        program = torch.export.export(Wrapped(getattr(test_control, function)), (test_control.X,))
    model = through_file(program)
    assert_passes_ruff(model.source())
    for x in (test_control.X, -3 * test_control.X):
        assert_close(printed(model)({}, {}, x.numpy())[0], program.module()(x))


Pair = collections.namedtuple("Pair", "total rest")


@pytest.mark.parametrize(
    "function",
    [lambda x: x.reshape(torch.sym_int(x.shape[0] * 0.5), 6), lambda x: x.ravel()[:: x.shape[1]]],
)
def test_a_size_may_go_through_floats_or_be_a_step(function):
    module = Wrapped(function)
    model, x = export.from_torch(module, (torch.ones(4, 3),)), torch.arange(18.0).reshape(6, 3)
    np.testing.assert_array_equal(printed(model)({}, {}, jnp.asarray(x.numpy()))[0], module(x))


def test_arguments_and_results_keep_their_names_and_nesting():
    class Nested(nn.Module):
        def forward(self, batch, count, p, key, *, mode="sum"):
            total = batch["pair"][0][::2] * p + batch["pair"][1][1:] + key
            return Pair(total, {"n": [torch.arange(count), None], "rows": total.shape[0], 1: mode})

    half = torch.export.Dim("half", min=3)
    shapes = ({"pair": ({0: 2 * half}, {0: half + 1})}, torch.export.Dim.DYNAMIC, None, None, None)
    example = ({"pair": (torch.ones(8), torch.ones(5))}, 4, torch.ones(()), torch.ones(()))
    model = export.from_torch(Nested(), example, {"mode": "sum"}, shapes)
    assert_passes_ruff(model.source())
    args, kwargs = (
        ({"pair": (jnp.arange(12.0), jnp.ones(7))}, 9),
        {"p": jnp.array(2.0), "key": jnp.array(3.0)},
    )
    ours, wanted = printed(model)({}, {}, *args, **kwargs)[0], model(*args, **kwargs)
    assert repr(ours.total) == repr(wanted.total)
    assert (ours.rest["n"][0].shape, ours.rest["rows"], ours.rest[1]) == ((9,), 6, "sum")
    for change in ({"mode": "mean"}, {"p": jnp.ones(2)}):
        with pytest.raises(ValueError, match="converted for other arguments"):
            printed(model)({}, {}, *args, **kwargs | change)


def test_the_source_of_a_model_in_bfloat16_has_its_casts():
    module = Net(lambda self, x: self.norm(self.layer(x).float() * self.w), norm=nn.LayerNorm(3))
    model = export.from_torch(module, rows(4))
    model = dataclasses.replace(
        model, params=jax.tree.map(lambda w: w.astype(jnp.bfloat16), model.params)
    )
    x = jnp.asarray(rows(4).numpy(), jnp.bfloat16)
    ours = printed(model)(model.params, model.buffers, x)[0]
    assert (ours.dtype, ours.tolist()) == (model(x).dtype, model(x).tolist())


HOSTILE = ['"]); raise SystemExit #', "'''\"\"\"\n\\", "import", "ops", "p", "9é‮\0 x", "a{b}"]


@pytest.mark.parametrize("text", HOSTILE)
def test_text_from_a_file_never_becomes_code(text, tmp_path):
    class Inner(nn.Linear):
        def forward(self, x):
            torch._assert_async(x.sum() < 1e9, "MARK")
            return super().forward(x).sin()

    class Outer(nn.Module):
        def __init__(self):
            super().__init__()
            self.MARK = Inner(3, 3)

        def forward(self, MARK):
            return {"MARK": self.MARK(MARK), "other": "MARK"}

    def replaced(data):
        if isinstance(data, dict):
            return {replaced(key): replaced(item) for key, item in data.items()}
        if isinstance(data, list):
            return list(map(replaced, data))
        if not isinstance(data, str):
            return data
        if data.startswith(("[1, {", '["')):  # JSON inside JSON.
            return json.dumps(replaced(json.loads(data)))
        return data.replace("MARK", text).replace("Inner", text)

    module = Outer()
    with (
        zipfile.ZipFile(
            saved(torch.export.export(module, (rows(4),)), tmp_path / "a.pt2")
        ) as source,
        zipfile.ZipFile(tmp_path / "b.pt2", "w") as target,
    ):
        for name in source.namelist():
            data = source.read(name)
            target.writestr(
                name, json.dumps(replaced(json.loads(data))) if name.endswith(".json") else data
            )
    model = export.load(tmp_path / "b.pt2")
    assert list(model.params) == [f"{text}.weight", f"{text}.bias"]
    assert model.source().isascii()
    assert_imports_only_public_names(model.source())
    outputs, _ = printed(model)(model.params, model.buffers, **{text: rows(4).numpy()})
    assert outputs.pop("other") == text
    assert_close(outputs, {text: module(rows(4))["MARK"]})
