"""``jaxnative.linalg`` as a whole: its names, ATen's overloads, and matrices with no answer."""

import functools
import inspect

import jax
import numpy as np
import pytest
import torch
from jax.experimental import checkify

import jaxnative
from jaxnative import linalg, ops
from jaxnative._aten.table import overloads
from jaxnative._core.missing import why_not_offered
from tests.harness import Call, assert_refused, suite
from tests.ops.linalg.matrices import row


def chains(make):
    yield Call([make(3), make(3, 4), make(4, 2), make(2, 5)])
    yield Call([make(2), make(2)])
    yield Call([make(2, 2)])
    yield Call([make(2, 2), make(2), make(2, 2)])
    yield Call([make(2, 3), make(1, 2)])


def vectors(make):
    yield Call(make(2, 3), make(4, 1, 3), dim=1)
    yield Call(make(), make())
    yield Call(make(2), make(3))


def bases(make):
    yield Call(make(2, 3))
    yield Call(make(1))


TestProductsAndArrangements = suite(
    row("linalg.multi_dot", chains, symbolic=None),
    row("linalg.vecdot", vectors, symbolic=None),
    row("linalg.vander", bases),
    row("linalg.diagonal", lambda make: [Call(make(2, 3, 4), offset=1)]),
)


def test_all_of_pytorchs_names_are_offered_or_excluded():
    theirs = {name for name in dir(torch.linalg) if name[0] != "_"} - {"common_notes"}
    assert set(linalg.__all__) == {name for name in theirs if name[:3] != "ldl"}
    assert all(why_not_offered(name) for name in theirs - set(linalg.__all__))


def test_every_overload_has_an_op_that_takes_its_arguments_by_name():
    for schema in torch._C._jit_get_all_schemas():
        name = schema.name.removeprefix("aten::")
        if not name.lstrip("_").startswith("linalg_") or "ldl" in name or "powsum" in name:
            continue
        overload = overloads()[f"{name}.{schema.overload_name or 'default'}"]
        wanted = {"input" if a.name == "self" else a.name for a in schema.arguments if not a.is_out}
        assert wanted <= inspect.signature(getattr(ops, overload.op)).parameters.keys(), overload


REGULAR = np.float32([[2, 1], [1, 2]])
SINGULAR = np.float32([[1, 0], [1, 0]])
NAN = np.float32([[1, 0], [np.nan, 1]])
RIGHT = np.ones((2, 2, 1), np.float32)
WITHOUT_ANSWER = [
    (linalg.cholesky, SINGULAR, {}, "positive-definite"),
    (linalg.inv, SINGULAR, {}, "element 2 of"),
    (linalg.solve, SINGULAR, {"B": RIGHT}, "singular"),
    (linalg.lu_factor, SINGULAR, {}, "singular"),
    (linalg.matrix_power, SINGULAR, {"n": -1}, "singular"),
    (ops.cholesky_inverse, SINGULAR, {}, "singular"),
    (linalg.lstsq, SINGULAR, {"b": RIGHT, "driver": "gels"}, "singular"),
    (linalg.lstsq, NAN, {"b": RIGHT}, "finite"),
    (linalg.svd, NAN, {}, "NaN"),
    (linalg.pinv, NAN, {}, "NaN"),
    (linalg.eig, NAN, {}, "finite"),
    (linalg.eigvals, NAN, {}, "finite"),
    (linalg.matrix_rank, NAN, {}, "finite"),
]


@pytest.mark.parametrize(("op", "bad", "options", "message"), WITHOUT_ANSWER)
def test_a_bad_matrix_raises_or_spoils_only_its_own_result(op, bad, options, message):
    batch = np.stack([REGULAR, bad])
    assert_refused(op, batch, **options, match=message, error=linalg.LinAlgError)
    with jaxnative.checks():
        error, result = jax.jit(checkify.checkify(functools.partial(op, **options)))(batch)
    assert message in error.get()
    good, spoilt = np.asarray(jax.tree.leaves(result)[0])
    assert np.isfinite(good).all()
    assert spoilt == -1 if op is linalg.matrix_rank else np.isnan(spoilt[-1]).all()


def test_the_ex_forms_report_a_singular_matrix_in_info():
    batch = np.stack([REGULAR, SINGULAR, 0 * SINGULAR])
    for name, others in (("inv_ex", []), ("solve_ex", [REGULAR[0]]), ("lu_factor_ex", [])):
        wanted = getattr(torch.linalg, name)(*map(torch.tensor, [batch, *others])).info
        assert getattr(linalg, name)(batch, *others).info.tolist() == wanted.tolist()


@pytest.mark.parametrize("op", [linalg.eig, linalg.eigvals])
def test_eig_lowers_for_a_gpu_but_not_for_a_tpu(op):
    traced = jax.jit(op).trace(REGULAR)
    assert "hybrid_eig" in traced.lower(lowering_platforms=("cuda",)).as_text()
    with pytest.raises(NotImplementedError, match="'eig' not found for platform tpu"):
        traced.lower(lowering_platforms=("tpu",))
