"""Reads a .pt2 file: a zip of the graph as JSON, and of the weights as raw storages."""

import contextlib
import functools
import math
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any

import jax
import numpy as np
from jax import Array

from jaxnative.export._ir.graph import Graph, TensorType, Value
from jaxnative.export._ir.layout import Layout
from jaxnative.export._ir.program import Role
from jaxnative.export._ir.sizes import symbols_of
from jaxnative.export._read import provenance, schema
from jaxnative.export._read.recording import Recording, Stored, with_writes, without_tokens
from jaxnative.export._read.schema import DamageError
from jaxnative.export._read.serialized import GraphReader, choice, lookup, parse_json

SCHEMA_VERSION = 8
LONGEST_JSON = 2**28
# Compression, or a stride of 0, lets a small file describe tensors of any size.
MOST_GROWTH = 10
BYTES_ALWAYS_ALLOWED = 2**30

_ALIGNMENT = 64  # On CPU, JAX adopts a buffer that is aligned so, and copies any other.
_CHUNK = 2**22
_SAVE_AGAIN = "save it again with torch.export.save"
_USE_TORCH = "load it in PyTorch if you trust it, and use export.from_torch"
# What zipfile raises when it is given damaged bytes.
_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
    OverflowError,
)
_ROLES = {
    "parameter": Role.FROZEN_PARAMETER,
    "buffer": Role.BUFFER,
    "tensor_constant": Role.CONSTANT,
}


@contextlib.contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[Recording]:
    """The recording, whose tensors are read when asked for. Errors in the block name the file."""
    with open(os.fspath(path), "rb") as file:
        name = repr(os.fspath(path))
        if not zipfile.is_zipfile(file):
            file.seek(0)
            raise ValueError(f"{name} {_what_else(file.read(64))}")
        try:
            with _unzipping():
                members = zipfile.ZipFile(file)
            yield _Archive(members, os.fstat(file.fileno()).st_size).recording()
        except DamageError as error:
            raise ValueError(f"{name} is damaged ({error}); {_SAVE_AGAIN}") from None
        except ValueError as error:
            raise ValueError(f"{name}: {vars(error).get('_unnamed', error)}") from error


def _what_else(start: bytes) -> str:
    if start.startswith(b"PK"):
        return f"is cut short; copy it again, or {_SAVE_AGAIN}"
    if start.startswith(b"\x80"):
        return f"is a pickle, which is never opened here; {_USE_TORCH}"
    if start.startswith(b"version https://git-lfs"):
        return "is only a Git LFS pointer; fetch the file with git lfs pull"
    return f"is {'no zip' if start else 'empty'}, and so not a file of torch.export.save"


@contextlib.contextmanager
def _unzipping() -> Iterator[None]:
    try:
        yield
    except _ZIP_ERRORS as error:
        raise DamageError(f"{type(error).__name__}: {error!s:.300}") from None


class _Archive:
    def __init__(self, members: zipfile.ZipFile, size: int) -> None:
        self._members, self._reader = members, GraphReader()
        self._sizes = {each.filename: each.file_size for each in members.infolist()}
        self._allowance = self._limit = max(BYTES_ALWAYS_ALLOWED, MOST_GROWTH * size)
        self._root, self._model = _locate(members.namelist())
        self._verified: set[str] = set()

    def _read(self, member: str) -> bytes:
        if (size := lookup(self._sizes, self._root + member, "member")) > LONGEST_JSON:
            raise ValueError(f"{member} may have {LONGEST_JSON:,} bytes")
        with _unzipping(), self._members.open(self._root + member) as file:
            return file.read(size)

    def recording(self) -> Recording:
        data = parse_json(self._read(f"models/{self._model}.json"), schema.VERSION, "the program")
        if (version := data["schema_version"]["major"]) != SCHEMA_VERSION:
            raise ValueError(
                f"its schema has version {version!r}, and only {SCHEMA_VERSION} is known; "
                "export it with PyTorch 2.13"
            )
        if (order := self._read("byteorder")) != b"little":
            raise ValueError(f"its byte order is {order[:20]!r}; {_SAVE_AGAIN} on another machine")
        module = schema.check(data, schema.PROGRAM, "the program")["graph_module"]
        graph = self._reader.graph(module["graph"])
        inputs, outputs = (
            list(map(choice, module["signature"][f"{x}_specs"])) for x in ("input", "output")
        )
        if len(inputs) != len(graph.inputs):
            raise DamageError("the graph and its signature differ in their inputs")
        signature, nest = self._reader.signature(data, graph)
        stored, state_dict = self._stored(graph, inputs)
        tokens = [x for x, (kind, _) in zip(graph.inputs, inputs, strict=True) if kind == "token"]
        places = [place for place, (kind, _) in enumerate(outputs) if kind == "token"]
        graph = with_writes(without_tokens(graph, tokens, places), _targets(outputs, stored, graph))
        if len(nest.paths("")) != len(graph.outputs):
            raise DamageError("the graph and its signature differ in their outputs")
        lost = provenance.lost_gradient(data["verifiers"], self._reader.lost)
        return Recording(graph, signature, nest, stored, state_dict, lost)

    def _stored(
        self, graph: Graph, specs: list[tuple[str, Any]]
    ) -> tuple[list[Stored], dict[str, str]]:
        payloads = {}
        for folder in ("constants", "weights"):
            config = f"data/{folder}/{self._model}_{folder}_config.json"
            listed = parse_json(self._read(config), schema.PAYLOADS, f"the list of {folder}")
            for name, payload in listed["config"].items():
                payloads[name] = (f"{self._root}data/{folder}/{payload['path_name']}", payload)
        stored, state_dict, seen = [], {}, set()
        for value, (kind, entry) in zip(graph.inputs, specs, strict=True):
            if kind in ("user_input", "constant_input", "token"):
                continue
            if kind not in _ROLES:
                raise ValueError(
                    f"the model holds an object of the kind {kind!r:.80}, which is no tensor"
                )
            name = entry[f"{kind}_name"]
            member, payload = lookup(payloads, name, "stored tensor")
            if payload["use_pickle"] or not payload.get("tensor_meta"):
                raise ValueError(f"{name} is pickled, as tensor subclasses are; {_USE_TORCH}")
            type = self._reader.type(payload["tensor_meta"])
            if (
                value.type is None
                or type[:2] != value.type[:2]
                or symbols_of(*type.shape, *type.strides, type.offset)
            ):
                raise DamageError(f"the graph and the stored {name} differ in shape or dtype")
            layout = Layout.of(type)
            self._check_fits(name, member, type, layout)
            if (member, layout) not in seen:
                seen.add((member, layout))
                self._spend(max(math.prod(layout.shape), layout.end() - layout.offset), type)
            is_trained = kind == "parameter" and payload["tensor_meta"]["requires_grad"]
            if kind == "parameter" or entry.get("persistent"):
                state_dict[name] = name
            load = functools.partial(self._tensor, member, type, layout)
            role = Role.PARAMETER if is_trained else _ROLES[kind]
            stored.append(Stored(value, name, role, None, member, layout, load))
        return stored, state_dict

    def _check_fits(self, name: str, member: str, type: TensorType, layout: Layout) -> None:
        size = lookup(self._sizes, member, "member")
        if 0 not in layout.shape and not size:
            raise ValueError(
                f"{name} has no values, as on the meta device; export with real weights"
            )
        if 0 not in layout.shape and layout.end() * type.dtype.itemsize > size:
            raise DamageError(f"{name} reaches past the {size} bytes of its storage")

    def _spend(self, count: int, type: TensorType) -> None:
        self._allowance -= count * type.dtype.itemsize
        if self._allowance < 0:
            raise ValueError(
                f"its tensors would take over {self._limit:,} bytes, far more than the file has; "
                f"make them contiguous, and {_SAVE_AGAIN} without compression"
            )

    def _tensor(self, member: str, type: TensorType, layout: Layout) -> Array:
        width = type.dtype.itemsize
        raw = np.empty((layout.end() - layout.offset) * width + _ALIGNMENT, np.uint8)
        raw = raw[-raw.ctypes.data % _ALIGNMENT :][: len(raw) - _ALIGNMENT]
        with _unzipping(), self._members.open(member) as file:
            is_first, start = member not in self._verified, layout.offset * width * bool(len(raw))
            _skip(file, start) if is_first else file.seek(start)
            for start in range(0, len(raw), _CHUNK):
                part = raw[start : start + _CHUNK]
                part[:] = np.frombuffer(file.read(len(part)), np.uint8).reshape(part.shape)
            if is_first:  # zipfile checks the CRC only at a member's end.
                self._verified.add(member)
                _skip(file, min(self._sizes[member], self._limit))
            strides = [step * width * (n > 1) for n, step in zip(*layout[:2], strict=True)]
            host = np.ndarray(layout.shape, type.dtype, raw, strides=strides if len(raw) else None)
        with jax.enable_x64(True):
            array: Array = jax.device_put(host)
        return array


def _skip(file: IO[bytes], count: int) -> None:
    """By reading, since after a seek zipfile may not check the CRC."""
    while count > 0 and (chunk := file.read(min(count, _CHUNK))):
        count -= len(chunk)


def _locate(members: list[str]) -> tuple[str, str]:
    """The folder that holds everything, and the name of the model."""
    pattern = re.compile(r"(?!__MACOSX/)(.*/|)models/([^/]+)\.json")
    models = {found[2]: found[1] for found in map(pattern.fullmatch, members) if found}
    if len(models) > 1 and "model" not in models:
        raise ValueError(
            f"it holds the models {list(models)}; save one alone with torch.export.save"
        )
    if models:
        model = "model" if "model" in models else next(iter(models))
        if f"{models[model]}data/weights/{model}.pt" not in members:
            return models[model], model
    names = {member.rpartition("/")[2] for member in members}
    if models or "serialized_exported_program.json" in names:
        raise ValueError(f"it has the pickled layout of an older PyTorch; {_USE_TORCH}")
    if "constants.pkl" in names:
        raise ValueError("it is TorchScript; export the original module with torch.export.export")
    if "data.pkl" in names:
        raise ValueError(f"it is a pickle from torch.save, and has no graph; {_USE_TORCH}")
    raise ValueError("it holds no exported program; write one with torch.export.save")


def _targets(
    outputs: list[tuple[str, Any]], stored: list[Stored], graph: Graph
) -> list[Value | None]:
    """For each output, the input that it is the new value of."""
    tensors = {each.name: each.value for each in stored}
    inputs = {each.name: each for each in graph.inputs}
    targets: list[Value | None] = []
    for kind, entry in outputs:
        if kind == "user_output":
            targets.append(None)
        elif kind == "user_input_mutation":
            targets.append(lookup(inputs, entry["user_input_name"], "input"))
        elif kind in ("buffer_mutation", "parameter_mutation"):
            targets.append(
                lookup(tensors, entry[kind.replace("mutation", "name")], "stored tensor")
            )
        elif kind != "token":
            raise ValueError(
                f"the program has an output of kind {kind!r:.80}; export forward alone"
            )
    return targets
