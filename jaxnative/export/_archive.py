"""Reads a .pt2 file: a zip of the graph as JSON, and of the weights as raw storages."""

import contextlib
import functools
import json
import math
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxnative._core.arguments import narrow
from jaxnative._core.errors import entry_point
from jaxnative.export._graph import Graph, Spec
from jaxnative.export._model import Model, make_model
from jaxnative.export._program import Group, Program, Stored, tie, with_writes, without_tokens
from jaxnative.export._registry import REGISTERED
from jaxnative.export._serialized import (
    GraphReader,
    Refusal,
    choice,
    read_nest,
    read_signature,
    read_spec,
    typed,
)
from jaxnative.export._support import first_draw, obstacles

SCHEMA_VERSION = 8
LONGEST_JSON = 2**28
# Compression, or a stride of 0, lets a small file describe tensors of any size.
MOST_GROWTH = 10
BYTES_ALWAYS_ALLOWED = 2**30

_ALIGNMENT = 64  # On CPU, JAX adopts a buffer that is aligned so, and copies any other.
_CHUNK = 2**22
_SAVE_AGAIN = "save it again with torch.export.save"
_USE_TORCH = "load it in PyTorch if you trust it, and use export.from_torch"
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)


@entry_point
def load(path: str | os.PathLike[str]) -> Model:
    """Converts a file of ``torch.export.save``. It needs no torch, and unpickles nothing.

    >>> import tempfile, torch
    >>> program = torch.export.export(torch.nn.Linear(3, 2), (torch.ones(4, 3),))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     torch.export.save(program, f"{folder}/model.pt2")
    ...     model = export.load(f"{folder}/model.pt2")
    >>> model(jnp.ones((4, 3))).shape
    (4, 2)
    """
    with opened(path) as (program, stored):
        return make_model(program, stored)


@contextlib.contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[tuple[Program, list[Stored]]]:
    """The program, and its tensors, which are read only when asked for."""
    with open(os.fspath(path), "rb") as file:
        name = repr(os.fspath(path))
        if not zipfile.is_zipfile(file):
            file.seek(0)
            raise ValueError(f"{name} {_what_else(file.read(64))}")
        with _reading(name):
            archive = _Archive(zipfile.ZipFile(file), name, os.fstat(file.fileno()).st_size)
            program, stored = archive.program()
            obstacles(program), first_draw(program)  # These read what is otherwise left for later.
        yield program, stored


def _what_else(start: bytes) -> str:
    if start.startswith(b"PK"):
        return f"is cut short; copy it again, or {_SAVE_AGAIN}"
    if start.startswith(b"\x80"):
        return f"is a pickle, which is never opened here; {_USE_TORCH}"
    if start.startswith(b"version https://git-lfs"):
        return "is only a Git LFS pointer; fetch the file with git lfs pull"
    return f"is {'no zip' if start else 'empty'}, and so not a file of torch.export.save"


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise ValueError(f"{name}: {refusal}") from None
    except _DAMAGE as error:
        cause = f"{type(error).__name__}: {str(error)[:300]}"
        raise ValueError(f"{name} is damaged ({cause}); {_SAVE_AGAIN}") from error


class _Archive:
    def __init__(self, members: zipfile.ZipFile, name: str, size: int) -> None:
        self._members, self._name = members, name
        self._allowance = self._limit = max(BYTES_ALWAYS_ALLOWED, MOST_GROWTH * size)
        self._root, self._model = _locate(members.namelist())

    def _read(self, member: str) -> bytes:
        if (size := self._members.getinfo(self._root + member).file_size) > LONGEST_JSON:
            raise Refusal(f"{member} may have {LONGEST_JSON:,} bytes")
        with self._members.open(self._root + member) as file:
            return file.read(size)

    def program(self) -> tuple[Program, list[Stored]]:
        data = json.loads(self._read(f"models/{self._model}.json"))
        if (version := data["schema_version"]["major"]) != SCHEMA_VERSION:
            raise Refusal(
                f"its schema has version {version!r}, and only {SCHEMA_VERSION} is known; "
                "export it with PyTorch 2.13"
            )
        if (order := self._read("byteorder")) != b"little":
            raise Refusal(f"its byte order is {order[:20]!r}; {_SAVE_AGAIN} on another machine")
        module = data["graph_module"]
        graph = GraphReader().graph(module["graph"])
        stored = self._stored(graph, module["signature"]["input_specs"])
        outputs = [choice(spec) for spec in module["signature"]["output_specs"]]
        graph = without_tokens(graph, [i for i, (kind, _) in enumerate(outputs) if kind == "token"])
        targets = _targets(outputs, stored, graph)
        call = module["module_call_graph"][0]["signature"]
        program = Program(
            with_writes(graph, targets),
            read_signature(data, graph),
            read_nest(call["out_spec"], module.get("treespec_namedtuple_fields", {})),
            tie(stored),
            None,
            dict(REGISTERED),
        )
        if len(program.outputs.paths("")) != len(program.graph.outputs):
            raise ValueError("the graph and its signature differ in their outputs")
        return program, stored

    def _stored(self, graph: Graph, input_specs: list[Any]) -> list[Stored]:
        payloads = {}
        for folder in ("constants", "weights"):
            config = f"data/{folder}/{self._model}_{folder}_config.json"
            for name, payload in json.loads(self._read(config))["config"].items():
                payloads[name] = (f"{self._root}data/{folder}/{payload['path_name']}", payload)
        stored, seen = [], set()
        for placeholder, spec in zip(graph.inputs, input_specs, strict=True):
            kind, entry = choice(spec)
            if kind in ("user_input", "constant_input", "token"):
                continue
            if kind not in ("parameter", "buffer", "tensor_constant"):
                raise Refusal(f"the model holds an object of the kind {kind!r}, which is no tensor")
            name = typed(entry[f"{kind}_name"], str)
            member, payload = payloads[name]
            if payload["use_pickle"]:
                raise Refusal(f"{name} is pickled, as tensor subclasses are; {_USE_TORCH}")
            layout = read_spec(payload["tensor_meta"])
            if layout[:2] != graph.specs[placeholder or ""][:2]:
                raise ValueError(f"the graph and the stored {name} differ in shape or dtype")
            self._check_fits(name, member, layout)
            identity = (member, layout) if 0 not in layout.shape else name
            if identity not in seen:
                seen.add(identity)
                self._spend(math.prod(map(int, layout.shape)), layout)
            group: Group = "constants" if kind == "tensor_constant" else "buffers"
            if kind == "parameter" and payload["tensor_meta"]["requires_grad"]:
                group = "params"
            is_saved = kind == "parameter" or bool(entry.get("persistent"))
            load = functools.partial(self._tensor, name, member, layout)
            stored.append(Stored(str(placeholder), name, group, is_saved, identity, load))
        return stored

    def _check_fits(self, name: str, member: str, layout: Spec) -> None:
        if min(typed(n, int) for n in (*layout.shape, *layout.strides, layout.offset)) < 0:
            raise ValueError(f"{name} has a negative size, stride or offset")
        size = self._members.getinfo(member).file_size
        if (count := _extent(layout)) and not size:
            raise Refusal(f"{name} has no values, as on the meta device; export with real weights")
        if count and (int(layout.offset) + count) * layout.dtype.itemsize > size:
            raise ValueError(f"{name} reaches past the {size} bytes of its storage")

    def _spend(self, count: int, layout: Spec) -> None:
        self._allowance -= max(count, _extent(layout)) * layout.dtype.itemsize
        if self._allowance < 0:
            raise Refusal(
                f"its tensors would take over {self._limit:,} bytes, far more than the file has; "
                f"make them contiguous, and {_SAVE_AGAIN} without compression"
            )

    def _tensor(self, name: str, member: str, layout: Spec) -> Array:
        width, shape = layout.dtype.itemsize, tuple(map(int, layout.shape))
        raw = np.empty(_extent(layout) * width + _ALIGNMENT, np.uint8)
        raw = raw[-raw.ctypes.data % _ALIGNMENT :][: len(raw) - _ALIGNMENT]
        with _reading(self._name), self._members.open(member) as file:
            file.seek(int(layout.offset) * width if len(raw) else 0)
            for start in range(0, len(raw), _CHUNK):
                part = raw[start : start + _CHUNK]
                part[:] = np.frombuffer(file.read(len(part)), np.uint8).reshape(part.shape)
            strides = [
                int(step) * width * (n > 1) for n, step in zip(shape, layout.strides, strict=True)
            ]
            host = np.ndarray(shape, layout.dtype, raw, strides=strides if len(raw) else None)
        array: Array = jax.device_put(narrow(name, host))
        return array


def _extent(layout: Spec) -> int:
    """How many elements lie from a tensor's first to its last."""
    pairs = zip(map(int, layout.shape), map(int, layout.strides), strict=True)
    return 0 if 0 in layout.shape else 1 + sum((count - 1) * step for count, step in pairs)


def _locate(members: list[str]) -> tuple[str, str]:
    """The folder that holds everything, and the name of the model."""
    pattern = re.compile(r"(?!__MACOSX/)(.*/|)models/([^/]+)\.json")
    models = {found[2]: found[1] for found in map(pattern.fullmatch, members) if found}
    if len(models) > 1 and "model" not in models:
        raise Refusal(f"it holds the models {list(models)}; save one alone with torch.export.save")
    if models:
        model = "model" if "model" in models else next(iter(models))
        if f"{models[model]}data/weights/{model}.pt" not in members:
            return models[model], model
    names = {member.rpartition("/")[2] for member in members}
    if models or "serialized_exported_program.json" in names:
        raise Refusal(f"it has the pickled layout of an older PyTorch; {_USE_TORCH}")
    if "constants.pkl" in names:
        raise Refusal("it is TorchScript; export the original module with torch.export.export")
    if "data.pkl" in names:
        raise Refusal(f"it is a pickle from torch.save, and has no graph; {_USE_TORCH}")
    raise Refusal("it holds no exported program; write one with torch.export.save")


def _targets(
    outputs: list[tuple[str, Any]], stored: list[Stored], graph: Graph
) -> list[str | None]:
    """For each output, the input that it is the new value of."""
    placeholders = {each.name: each.placeholder for each in stored}
    targets: list[str | None] = []
    for kind, entry in outputs:
        if kind == "user_output":
            targets.append(None)
        elif kind == "user_input_mutation":
            targets.append(graph.inputs[graph.inputs.index(entry["user_input_name"])])
        elif kind in ("buffer_mutation", "parameter_mutation"):
            targets.append(placeholders[entry[kind.replace("mutation", "name")]])
        elif kind != "token":
            raise Refusal(f"the program has an output of kind {kind!r}; export forward alone")
    return targets
