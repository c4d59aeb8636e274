"""Ways from a Python function to a converted model."""

import contextlib
import tempfile
import warnings

import torch

from jaxnative import export, interop
from tests.harness import assert_matches


class Wrapped(torch.nn.Module):
    """A function as a module."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


@contextlib.contextmanager
def quiet_torch():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="torch|copyreg")
        yield


def saved(program, path):
    torch.export.save(program, path)
    return path


def through_file(program):
    with tempfile.TemporaryDirectory() as folder:
        return export.load(saved(program, f"{folder}/model.pt2"))


def through_core_aten(program):
    with quiet_torch():
        return export.from_torch(program.run_decompositions())


ROUTES = {"live": export.from_torch, "file": through_file, "core": through_core_aten}


def assert_close(actual, expected, note=""):
    assert_matches(actual, expected, tolerance=(1e-4, 1e-4), signed_zeros=False, note=note)


def assert_agrees(model, module, *args):
    assert_close(model(*interop.from_torch(args)), module(*(x.clone() for x in args)))
