"""What follows from an op's one declaration."""

import doctest
import inspect
import pickle
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import pytest
import torch
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxnative import NestedTensor, ops
from jaxnative._aten import table
from jaxnative._core.op import op
from jaxnative._core.parameters import read_parameters
from jaxnative._core.types import Dims, Role, Scalar, Static, Tensor, Tree

DECLARED = ops._namespace.declared


def annotated(annotation):
    def body(x):
        return x

    body.__annotations__["x"] = annotation
    return body


@pytest.mark.parametrize(
    ("role", "annotations"),
    [
        (Role.TENSOR, [Tensor, Tensor | None, "Tensor"]),
        (Role.SCALAR, [Scalar, Scalar | None]),
        (Role.TREE, [Tree, Array, Sequence[Tensor], NestedTensor, Tensor | int, dict[str, Scalar]]),
        (Role.STATIC, [bool, int | None, str, Dims, DTypeLike, Sequence[Dims], Static[float]]),
    ],
)
def test_an_annotation_says_what_is_traced(role, annotations):
    assert {read_parameters(annotated(each))["x"].role for each in annotations} == {role}


@pytest.mark.parametrize(
    "annotation", [float, ArrayLike, Any, Sequence[float], "Tensr", inspect.Parameter.empty]
)
def test_an_unknown_annotation_fails_at_definition(annotation):
    with pytest.raises(TypeError, match="body: the annotation of x"):
        op(annotated(annotation))


def test_every_public_name_is_a_documented_function_that_pickles():
    for name in ops.__all__:
        function = getattr(ops, name)
        assert inspect.isfunction(function), name
        assert function.__name__ == name
        assert function.__doc__, name
        assert pickle.loads(pickle.dumps(function)) is function
    assert list(inspect.signature(ops.sub_out).parameters) == ["out", "input", "other", "alpha"]
    assert not hasattr(ops, "_tan")


def test_every_op_has_an_example():
    parser = doctest.DocTestParser()
    assert not [name for name, op in DECLARED.items() if not parser.get_examples(op.__doc__)]


def test_an_op_has_the_in_place_form_that_a_tensor_has():
    for name in DECLARED:
        assert hasattr(ops, f"{name}_") or not hasattr(torch.Tensor, f"{name}_"), name
    x = jnp.ones(2, jnp.float16)
    assert ops.add_(x, jnp.ones(2)).dtype == ops.exp_out(x, jnp.ones(3)).dtype == jnp.float16
    assert ops.unsqueeze_(x, 0).shape == (1, 2)


def test_out_forms_can_be_imported_but_are_not_offered():
    assert {"add", "add_", "add_out"} <= set(ops.__all__)
    assert {"add", "add_", "add_out"} & set(dir(ops)) == {"add", "add_"}


def test_every_overload_in_the_table_is_an_op():
    assert table.overloads()["_foreach_add_.List"].op == "foreach_add_"
    assert table.overloads()["sort.values"].outs == ("values", "indices")
    for overload in table.overloads().values():
        assert callable(getattr(ops, overload.op))
