"""All that PyTorch's own tables list is offered and tested, or is left out for a stated reason."""

import inspect
import re

import pytest
import torch

import jaxnative
from jaxnative import nn, ops
from jaxnative._aten.table import overloads
from jaxnative._core.missing import NOT_OFFERED, why_not_offered
from tests.harness.opinfo import entries_of, op_db
from tests.harness.table import all_rows

NOT_IN_A_ROW = {
    "to_sparse",  # Its results are containers, so it is replayed in a test of its own.
    "nn.functional.batch_norm.without_cudnn",  # The samples of batch_norm again, for CUDA alone.
}


def bare(name):
    return re.sub(r"^torch\.(ops\.aten\.)?|\.default$", "", name)


def test_every_opinfo_entry_is_replayed_or_excluded():
    replayed = {info.full_name for row in all_rows() for info in entries_of(row)}
    left = {name for name, info in op_db().items() if not why_not_offered(bare(info.name))}
    assert left - replayed == NOT_IN_A_ROW


def test_every_alias_in_opinfo_is_offered():
    infos = [info for info in op_db().values() if not why_not_offered(bare(info.name))]
    names = {bare(alias.name) for info in infos for alias in info.aliases}
    names = {name.removeprefix("nn.functional.") for name in names if not why_not_offered(name)}
    assert not {name for name in names if not hasattr(ops, name.replace(".", "_"))}


def test_every_core_aten_overload_has_an_op():
    core = set()
    for name in torch._C._dispatch_get_all_op_names():
        namespace, operator, overload = re.fullmatch(r"(\w+)::(\w+)\.?(\w*)", name).groups()
        if namespace == "aten":
            tags = getattr(getattr(torch.ops.aten, operator), overload or "default").tags
            core |= {f"{operator}.{overload or 'default'}"} if torch.Tag.core in tags else set()
    assert len(core) > 160
    assert not core - overloads().keys()


def public_functions(module):
    return {
        name
        for name, value in vars(module).items()
        if inspect.isroutine(value) and not re.match("_|.*torch_function|boolean_d|assert_", name)
    }


def test_functional_is_whole_and_resolves_in_ops():
    names = {name for name in public_functions(torch.nn.functional) if not why_not_offered(name)}
    assert not names - set(dir(nn.functional))
    assert not {name for name in names if not hasattr(ops, name)}


@pytest.mark.parametrize("module", ["functional", "init"])
def test_parameters_are_those_of_pytorch(module):
    """A key comes first in place of a generator, there is no out, and more may follow."""
    theirs, ours = getattr(torch.nn, module), getattr(nn, module)
    for name in public_functions(theirs) & public_functions(ours):
        if inspect.isfunction(function := getattr(theirs, name)):
            wanted = inspect.signature(function).parameters
            given = inspect.signature(getattr(ours, name)).parameters
            if "args" not in wanted:
                names = [each for each in wanted if each not in ("generator", "out")]
                own = list(given)[next(iter(given)) == "key" and names[0] != "key" :]
                assert own[: len(names)] == names, name
                assert all(given[each].default == wanted[each].default for each in names), name


def test_init_is_whole():
    current = {name for name in torch.nn.init.__all__ if f"{name}_" not in torch.nn.init.__all__}
    assert current == set(nn.init.__all__)


def test_nothing_that_is_excluded_is_offered():
    assert len(NOT_OFFERED) < 12
    assert not {name for name in ops.__all__ if why_not_offered(name)}


@pytest.mark.parametrize(
    ("module", "name", "advice"),
    [
        (ops, "kaiming_normal_", "use jaxnative.nn.init.kaiming_normal_"),
        (nn.functional, "cumsum", "use jaxnative.ops.cumsum"),
        (jaxnative, "relu", "use jaxnative.ops.relu or jaxnative.nn.functional.relu"),
        (ops, "half", r"use ops.to\(x, dtype\)"),
        (ops, "svd", "use jaxnative.linalg.svd"),
        (jaxnative.linalg, "ldl_solve", "JAX has no LDL"),
        (ops, "logsumexpp", "did you mean 'logsumexp'"),
        (ops, "quantize_per_tensor", "lists what is offered"),
    ],
)
def test_a_missing_name_says_where_to_look(module, name, advice):
    with pytest.raises(AttributeError, match=advice):
        getattr(module, name)
