"""Reading .pt2 files: as PyTorch writes them, as users pass them on, and damaged."""

import contextlib
import io
import json
import pickle
import random
import re
import subprocess
import sys
import time
import traceback
import tracemalloc
import zipfile
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest
import torch

from jaxnative import export
from jaxnative.export.__main__ import main
from jaxnative.export._read import serialized
from tests.export import older_file
from tests.export.conversion import Wrapped, assert_agrees, assert_close, saved, through_file
from tests.harness import assert_matches

nn = torch.nn
X = torch.linspace(-1, 1, 24).reshape(6, 4)
GRAPH = "model/models/model.json"
WEIGHTS = "model/data/weights/model_weights_config.json"


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.norm = nn.Linear(4, 4), nn.BatchNorm1d(4)

    def forward(self, x):
        y = self.norm(self.layer(x)).view(-1, 2, 4)
        with torch.no_grad():
            y[:, 0] += 1
        return {"y": y.masked_fill(y > 9, float("-inf")) * x.shape[0] ** 0.5}


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    program = torch.export.export(Small(), (X,), dynamic_shapes=({0: torch.export.Dim.AUTO},))
    with zipfile.ZipFile(saved(program, tmp_path_factory.mktemp("saved") / "model.pt2")) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(members, compression=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


@pytest.fixture
def load(tmp_path):
    def load(data):
        path = tmp_path / "my model é.pt2"
        path.write_bytes(zipped(data) if isinstance(data, dict) else data)
        return export.load(path)

    return load


def edited(members, name, edit):
    data = json.loads(members[name])
    edit(data)
    return members | {name: json.dumps(data)}


def test_a_file_that_was_unpacked_and_zipped_again_loads(members, load):
    moved = {f"Downloads/{name}": data for name, data in members.items() if "sample" not in name}
    moved["__MACOSX/Downloads/model/models/._model.json"] = b"\0\5"
    bare = {name.removeprefix("model/"): data for name, data in members.items()}
    for data in (members, zipped(moved, zipfile.ZIP_DEFLATED), bare):
        assert_agrees(load(data), Small(), torch.cat([X, X]))


def test_every_layout_of_a_storage_is_read():
    module, base = Wrapped(lambda x: x), torch.arange(48.0)
    tensors = {
        "channels_last": base.reshape(2, 3, 2, 4).contiguous(memory_format=torch.channels_last),
        "whole": base,
        "window": base.reshape(6, 8)[1:4, 2::3],
        "transposed": base.reshape(6, 8).T,
        "expanded": torch.arange(3).expand(4, 3),
        "empty": torch.ones(0, 2),
        "also_empty": torch.ones(0, 2),
        "number": torch.tensor(True),
        "narrow": base.to(torch.bfloat16),
        "imaginary": base * 1j,
    }
    for name, tensor in tensors.items():
        module.register_buffer(name, tensor)
    model = through_file(torch.export.export(module, (X,)))
    assert_matches(model.buffers, tensors, tolerance=(0, 0))


def test_a_weight_that_does_not_fit_32_bits_stays_wide():
    module = Wrapped(lambda x: x)
    module.register_buffer("seed", torch.tensor([2**40]))
    assert through_file(torch.export.export(module, (X,))).buffers["seed"].tolist() == [2**40]


def test_a_flipped_bit_is_found_in_a_storage_of_which_only_slices_are_weights(load):
    module, whole = Wrapped(lambda x: x), torch.arange(3000.0)
    module.register_buffer("middle", whole[1000:2000])
    data = bytearray(
        torch_bytes(lambda file: torch.export.save(torch.export.export(module, (X,)), file))
    )
    assert_matches(load(bytes(data)).buffers["middle"], whole[1000:2000])
    data[data.index(whole[1500:1502].numpy().tobytes()) + 3] ^= 16
    with pytest.raises(ValueError, match=r"damaged .*CRC"):
        load(bytes(data))


def test_results_keep_keys_of_any_plain_type():
    function = Wrapped(lambda x: {None: x + 1, 3: x, 0.5: x * 2})
    assert list(through_file(torch.export.export(function, (X,)))(X.numpy())) == [None, 3, 0.5]


def test_a_shape_that_its_node_does_not_give_is_refused_at_loading(members, load):
    def edit(data):
        data["graph_module"]["graph"]["tensor_values"]["linear"]["sizes"][1] = {"as_int": 5}

    with pytest.raises(ValueError, match=r"does not run: aten.linear.default in layer.* recorded"):
        load(edited(members, GRAPH, edit))


def test_loading_takes_little_more_memory_than_the_weights(tmp_path):
    path = saved(
        torch.export.export(nn.Linear(4096, 2048), (torch.ones(2, 4096),)), tmp_path / "m.pt2"
    )
    tracemalloc.start()
    model = export.load(path)
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    size = model.params["weight"].nbytes
    assert held > size, "JAX made a copy of its own"
    assert peak < 1.4 * size


def test_a_file_runs_where_torch_cannot_be_imported(members, tmp_path):
    (tmp_path / "model.pt2").write_bytes(zipped(members))
    program = f"""
import pickle, sys
sys.modules["torch"] = sys.modules["sympy"] = None
import numpy, jaxnative
pickle.load = pickle.loads = pickle.Unpickler = None
model = jaxnative.export.load({str(tmp_path / "model.pt2")!r})
print(model(numpy.linspace(-1, 1, 24).reshape(6, 4))["y"].tolist())
"""
    root = Path(__file__).parents[2]
    printed = subprocess.run(
        [sys.executable, "-c", program], cwd=root, check=True, capture_output=True
    )
    assert_close(jnp.array(json.loads(printed.stdout)), Small()(X)["y"])


def torch_bytes(save):
    buffer = io.BytesIO()
    save(buffer)
    return buffer.getvalue()


def meta_of(name, **changes):
    return lambda config: config["config"][name]["tensor_meta"].update(changes)


def ints(*values):
    return [{"as_int": value} for value in values]


def expanded(members):
    def in_graph(data):
        data["graph_module"]["graph"]["tensor_values"]["p_layer_bias"]["sizes"] = ints(2**40)

    members = edited(members, WEIGHTS, meta_of("layer.bias", sizes=ints(2**40), strides=ints(0)))
    return edited(members, GRAPH, in_graph)


def flipped(members):
    data = bytearray(zipped(members))
    data[data.index(members["model/data/weights/weight_0"]) + 5] ^= 1
    return bytes(data)


def with_guard(text):
    return lambda members: edited(members, GRAPH, lambda data: data["guards_code"].append(text))


REFUSED = {
    "is empty": lambda members: b"",
    "is no zip": lambda members: b"<!DOCTYPE html>",
    "Git LFS pointer": lambda members: b"version https://git-lfs.github.com/spec/v1\n",
    "is cut short": lambda members: zipped(members)[:-2000],
    "is a pickle, which is never opened": lambda members: pickle.dumps([1]),
    "pickle from torch.save": lambda _: torch_bytes(
        lambda file: torch.save(Small().state_dict(), file)
    ),
    "is TorchScript": lambda members: {"m/data.pkl": b"", "m/constants.pkl": b""},
    "holds no exported program": lambda members: {"notes.txt": b""},
    "layout of an older PyTorch": lambda members: members | {"model/data/weights/model.pt": b""},
    "older PyTorch": lambda members: {"serialized_exported_program.json": b"{}"},
    "holds the models": lambda members: {"m/models/a.json": b"", "m/models/b.json": b""},
    "byte order": lambda members: members | {"model/byteorder": b"big"},
    "schema has version 9": lambda m: edited(
        m, GRAPH, lambda d: d["schema_version"].update(major=9)
    ),
    "layer.bias is pickled": lambda m: edited(
        m, WEIGHTS, lambda config: config["config"]["layer.bias"].update(use_pickle=True)
    ),
    "layer.bias reaches past": lambda m: edited(m, WEIGHTS, meta_of("layer.bias", strides=ints(2))),
    "negative": lambda m: edited(m, WEIGHTS, meta_of("layer.bias", strides=ints(-1))),
    "differ in shape or dtype": lambda m: edited(m, WEIGHTS, meta_of("layer.bias", dtype=4)),
    "has no values": lambda members: members | {"model/data/weights/weight_0": b""},
    "far more than the file has": expanded,
    "damaged .*CRC": flipped,
    "damaged .*Recursion": lambda members: members | {GRAPH: "[" * 100_000},
    "no expression in sizes": with_guard("__import__('os').getcwd()"),
    "is no expression": with_guard("[x for x in L]"),
    "may be nested 100 deep": with_guard("-" * 150 + "1"),
    "may have 100000 characters": with_guard("1" * 200_000),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_file_that_cannot_be_read_names_the_cause(cause, members, load):
    with pytest.raises(ValueError, match=f"^load: '.*my model é.pt2'.*{cause}"):
        load(REFUSED[cause](members))


@pytest.mark.parametrize(
    "guard", ["9 ** 9 ** 9 > 0", "1 << 99999999999", "L['x'].size() * 99999999999"]
)
def test_a_guard_cannot_ask_for_endless_work(guard, members, load):
    with pytest.raises(ValueError, match=r"may have 256 bits|must be numbers"):
        load(with_guard(guard)(members))


@pytest.mark.parametrize("limit", [("MOST_NODES", 3), ("DEEPEST", 0)])
def test_a_graph_past_the_limits_is_refused(limit, members, load, monkeypatch):
    monkeypatch.setattr(serialized, *limit)
    with pytest.raises(ValueError, match=r"a model may have .* nodes, in graphs nested"):
        load(members)


ODD_VALUES = [None, True, -1, 0, 7, 2**70, 1.5, "", "x", [], {}, [[]], {"as_int": -3}]


def places_in(data):
    for key in list(data) if isinstance(data, dict) else range(len(data)):
        yield data, key
        if isinstance(data[key], dict | list):
            yield from places_in(data[key])


def damaged(members, chance):
    if chance.random() < 0.2:
        data = bytearray(zipped(members, chance.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])))
        for _ in range(3):
            data[-1 - int(chance.random() ** 4 * len(data))] = chance.randrange(256)
        return bytes(data)

    def edit(data):
        places = list(places_in(data))
        (holder, key), (other, other_key) = chance.sample(places, 2)
        if chance.random() < 0.2:
            del holder[key]
        else:
            holder[key] = chance.choice([*ODD_VALUES, json.loads(json.dumps(other[other_key]))])

    return edited(members, chance.choice([GRAPH, GRAPH, GRAPH, WEIGHTS]), edit)


def outcome_of(load, data):
    """A refusal must come from a ``raise`` of the package's, and no accident may be its cause."""
    try:
        model = load(data)
    except ValueError as error:
        assert_deliberate(error)
        return "refused"
    assert repr(model)
    compile(model.source(), "<source>", "exec")
    try:
        jax.eval_shape(lambda: model(X.numpy()))
    except (TypeError, ValueError) as error:
        if not re.search(OTHER_INPUTS, str(error)):
            raise
        return "takes other inputs"
    return "ran"


# Damage may leave a whole model, whose inputs are not X.
OTHER_INPUTS = (
    r"^Model: (x(\.shape\[\d\])? must (be|have)|the input|takes|the exported graph holds)"
)


def assert_deliberate(error):
    if "its graph does not run" in str(error):  # An op has refused its arguments.
        return
    while error.__cause__:
        error = error.__cause__
    last = traceback.extract_tb(error.__traceback__)[-1]
    assert isinstance(error, ValueError), repr(error)
    assert "jaxnative" in last.filename, repr(error)
    assert last.line.startswith("raise "), repr(error)


# JAX warns as it folds a cast of -inf to an integer, where damage put one in place of a tensor.
@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
def test_damage_gets_a_clear_error_in_bounded_memory_and_time(members, load, exhaustive):
    chance, outcomes = random.Random(0), set()
    for trial in range(6000 if exhaustive else 120):
        data = damaged(members, chance)
        start = time.process_time()
        tracemalloc.start()
        try:
            outcomes.add(outcome_of(load, data))
        finally:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        # These catch a hang or a runaway allocation, and are far from any right run's figures.
        assert peak < 2**27, trial
        assert time.process_time() - start < 30, trial
    assert {"ran", "refused"} <= outcomes


def test_a_wrong_compressed_size_reserves_no_memory(members, load):
    data = bytearray(zipped(members, zipfile.ZIP_DEFLATED))
    entry = data.rindex(b"PK\1\2", 0, data.rindex(GRAPH.encode()))
    data[entry + 20 : entry + 24] = (2**28).to_bytes(4, "little")
    tracemalloc.start()
    try:
        with contextlib.suppress(ValueError):  # Some releases of Python notice the overlap.
            load(bytes(data))
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


def test_a_region_without_its_graph_is_refused(members, load):
    def edit(data):
        nodes = data["graph_module"]["graph"]["nodes"]
        [region] = [node for node in nodes if "set_grad_enabled" in node["target"]]
        region["inputs"][1] = region["inputs"][2]

    with pytest.raises(ValueError, match=r"set_grad_enabled.*arguments are not those of a region"):
        load(edited(members, GRAPH, edit))


def test_the_command_line(members, tmp_path, capsys):
    path = tmp_path / "model.pt2"
    path.write_bytes(zipped(members))
    assert main([str(path)]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[:4] == [
        "inputs: x: float32[a, 4]",
        "outputs: {'y': float32[?, ?, 4]}",
        "mode: train",
        "parameters: 28 in 4 arrays, and 3 buffers",
    ]
    assert lines[-1].endswith("of its operators are supported.")
    assert main([str(path), "--source"]) == 0
    assert capsys.readouterr().out == export.load(path).source()

    saved(torch.export.export(Wrapped(torch.special.airy_ai), (X,)), path)
    assert main([str(path)]) == 1
    assert "aten.special_airy_ai.default, in the top module" in capsys.readouterr().err
    assert main([str(tmp_path / "absent.pt2")]) == 1
    assert "No such file" in capsys.readouterr().err


def test_a_file_of_an_older_pytorch_loads():
    ids = torch.arange(21).reshape(3, 7) % 9
    tags = export.load(older_file.PATH)(ids.numpy())["tags"]
    assert_close(tags, older_file.tagger()(ids)["tags"].detach())


@pytest.mark.parametrize("convert", [export.from_torch, export.compare])
def test_a_pytorch_that_cannot_convert_is_refused(convert, monkeypatch):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.9.1"))
    with pytest.raises(ImportError, match=r"needs PyTorch 2\.10 or later, got 2\.9\.1"):
        convert(older_file.tagger(), torch.ones(2, 5).long())
