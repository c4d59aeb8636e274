"""Compares results with PyTorch's: structure, dtype, shape and value."""

import jax
import numpy as np
import torch

from tests.harness.samples import HALVES, jax_dtype

# (rtol, atol). These are torch.testing's, but tighter in 64 bits.
TOLERANCES = {
    torch.float16: (1e-3, 1e-5),
    torch.bfloat16: (1.6e-2, 1e-5),
    torch.float32: (1.3e-6, 1e-5),
    torch.complex64: (1.3e-6, 1e-5),
    torch.float64: (1e-11, 1e-11),
    torch.complex128: (1e-11, 1e-11),
}


def flatten(result):
    """The leaves of a result. torch's named tuples are no pytrees to JAX."""
    if isinstance(result, dict):
        result = [result[key] for key in sorted(result)]
    if isinstance(result, tuple | list):
        return [leaf for item in result for leaf in flatten(item)]
    return [result]


def _numbers(tensor):
    tensor = tensor.detach().resolve_conj().resolve_neg()
    return (tensor.float() if tensor.dtype in HALVES else tensor).numpy(force=True)


_SPARSE_PARTS = {
    torch.sparse_coo: ("_indices", "_values"),
    torch.sparse_csr: ("crow_indices", "col_indices", "values"),
    torch.sparse_csc: ("ccol_indices", "row_indices", "values"),
}


def _assert_sparse_matches(actual, expected, *, note, **options):
    """Compares the entries as they are stored. Padding is passed over."""
    assert f"torch.{actual.layout}" == str(expected.layout), note
    assert (actual.shape, int(actual.nnz)) == (tuple(expected.shape), expected._nnz()), note
    if expected.is_sparse:
        assert actual.is_coalesced == expected.is_coalesced() or expected._nnz() < 2, note
    entries = slice(expected._nnz())
    for part in _SPARSE_PARTS[expected.layout]:
        array = np.asarray(getattr(actual, part.lstrip("_")))
        if not part.startswith(("crow", "ccol")):
            array = array[entries] if part.endswith("values") else array[..., entries]
        assert_matches(jax.device_put(array), getattr(expected, part)(), note=note, **options)


def _pairs(actual, expected, note):
    if fields := getattr(expected, "__match_args__", None):
        assert getattr(actual, "_fields", None) == fields, note
    arrays, tensors = flatten(actual), flatten(expected)
    assert len(arrays) == len(tensors), note
    return zip(arrays, tensors, strict=True)


def assert_same_kind(actual, expected, *, note="", **_):
    """Compares structure, dtypes and shapes, but no values. ``actual`` may be abstract."""
    for array, tensor in _pairs(actual, expected, note):
        if torch.is_tensor(tensor):
            assert not array.weak_type, note
            dtype = jax.dtypes.canonicalize_dtype(jax_dtype(tensor.dtype))
            assert (array.dtype, array.shape) == (dtype, tuple(tensor.shape)), note


def assert_matches(actual, expected, *, tolerance=None, exact=None, signed_zeros=True, note=""):
    """Asserts that the arrays in ``actual`` equal the tensors in ``expected``.

    Args:
        tolerance: ``(rtol, atol)`` for inexact dtypes, where the default does not apply.
        exact: Returns the float64 answer. An element that differs from a finite one of PyTorch's
            passes if it is at least as near that answer. Where PyTorch's is NaN or infinite, it
            must be that answer, within the tolerance.
        signed_zeros: Whether, where both have a real zero, their signs must agree.
    """
    for index, (array, tensor) in enumerate(_pairs(actual, expected, note)):
        options = {"tolerance": tolerance, "signed_zeros": signed_zeros, "note": note}
        own_exact = exact and (lambda index=index: flatten(exact())[index])
        if not torch.is_tensor(tensor):
            assert array is None if tensor is None else array == tensor, note
        elif tensor.layout in _SPARSE_PARTS:
            _assert_sparse_matches(array, tensor, **options)
        elif tensor.is_nested:
            assert array.ndim == tensor.dim(), note
            parts = own_exact and (lambda whole=own_exact: whole().unbind())
            assert_matches(array.unbind(), tensor.unbind(), exact=parts, **options)
        else:
            assert isinstance(array, jax.Array), note
            assert_same_kind(array, tensor, note=note)
            _assert_values_match(array, tensor, exact=own_exact, **options)


def _assert_values_match(array, tensor, *, tolerance, exact, signed_zeros, note):
    with np.errstate(over="ignore"):
        want = _numbers(tensor)
        want = want.astype(jax.dtypes.canonicalize_dtype(want.dtype))
    got = np.asarray(array).astype(want.dtype)
    if tensor.dtype not in TOLERANCES:
        np.testing.assert_array_equal(got, want, err_msg=note)
        return
    rtol, atol = tolerance or TOLERANCES[getattr(torch, str(array.dtype))]

    def is_close(other):
        with np.errstate(all="ignore"):
            close = np.isclose(got, other, rtol, atol, equal_nan=True)
        if signed_zeros and not np.iscomplexobj(got):
            close &= (got != 0) | (other != 0) | (np.signbit(got) == np.signbit(other))
        return close

    passes = is_close(want)
    if exact and not passes.all():
        truth = _numbers(exact())
        with np.errstate(all="ignore"):
            nearer = (np.abs(got - truth) <= np.abs(want - truth)) & np.isfinite(truth)
            rounded = truth.astype(array.dtype).astype(want.dtype)
        passes |= np.where(np.isfinite(want) & (got != want), nearer, is_close(rounded))
    if not passes.all():
        place = tuple(np.argwhere(~passes)[0].tolist())
        raise AssertionError(
            f"{np.sum(~passes)} of {passes.size} elements differ, at rtol={rtol} and atol={atol}. "
            f"At {place} the op has {got[place]!r} and PyTorch {want[place]!r}.\n{note}"
        )
