"""``jaxnative.fft``, against PyTorch."""

import functools
import random

import jax
import numpy as np
import pytest
import torch

from jaxnative import fft
from tests.harness import BATCH, FREE, Call, Maker, Row, assert_refused, suite
from tests.harness.values import add_value, check_abstractly, in_programs
from tests.ops.signal.rounding import SPECTRA

KINDS = "fft ifft rfft irfft hfft ihfft".split()


def transform(name):
    rank = {"2": 2, "n": 3}.get(name[-1], 1)
    sizes = {1: (5, -1), 2: ((3, 5),), 3: ((-1, 5), (2, 1))}[rank]
    return Row(
        f"fft.{name}",
        lambda make: [Call(make(2, 4, 6), *sizes, norm="ortho")],
        dtypes=(torch.float32 if name.startswith(("rfft", "ihfft")) else torch.complex64,),
        symbolic=BATCH,
        tolerance=SPECTRA,
    )


def spacings(make):
    yield Call(6, 0.1)
    yield Call(5, -3, dtype=torch.float64)
    yield Call(2, 0.0, dtype=torch.bfloat16)
    yield Call(0)
    yield Call(2.0)
    yield Call(4, dtype=torch.int32)


def shifted(make):
    yield Call(make(3, 4))
    yield Call(make(5, 0), (0, 1, 0))
    yield Call(make())
    yield Call(make(3), ())
    yield Call(make(3), 1)


TestTransforms = suite(
    *(transform(kind + rank) for kind in KINDS for rank in ("", "2", "n")),
    *(
        Row(
            f"fft.{name}",
            spacings,
            dtypes=(torch.float64,),
            differentiable=False,
            symbolic=lambda make: Call(FREE, 0.1),
        )
        for name in ("fftfreq", "rfftfreq")
    ),
    *(Row(f"fft.{name}", shifted, dtypes=(torch.int32,)) for name in ("fftshift", "ifftshift")),
)


def test_every_function_of_pytorch_is_offered():
    assert set(fft.__all__) == {name for name in dir(torch.fft) if "fft" in name} - {"_fft"}


@pytest.mark.parametrize("kind", KINDS)
def test_shapes_and_refusals_at_the_edges(kind):
    make = Maker(torch.float32)
    x = make(3, 4)
    for call in (
        *(Call(x, n) for n in (-1, 0, 1)),
        *(Call(make(3, size), n) for size in (0, 1) for n in (None, 3)),
        Call(x, norm="none"),
        Call(x.half()),
        Call(x.cfloat()),
        Call(x > 0),
    ):
        check_abstractly(Row(f"fft.{kind}"), call)
    for call in (
        *(Call(x, s) for s in (3, (), (-1, -1), (2, -2), (1, 2, 3))),
        *(Call(x, dim=dim) for dim in (0, (), (1, -1), (2,))),
        Call(x, (2,), (0, 1)),
        Call(make()),
    ):
        check_abstractly(Row(f"fft.{kind}n"), call)


@pytest.mark.parametrize("kind", KINDS)
def test_random_sizes_dims_and_norms(kind, exhaustive):
    """Up to five dimensions, of which XLA transforms three at a time."""
    chance, jobs = random.Random(kind), []
    dtype = torch.float64 if kind in ("rfft", "ihfft") else torch.complex128
    for count in range(1, 6) if exhaustive else (4,):
        for norm in ("backward", "forward", "ortho") if exhaustive else ("forward",):
            x = Maker(dtype)(*chance.choices([2, 3, 4], k=5))
            s, dim = chance.choices([-1, 1, 2, 3, 5], k=count), chance.sample(range(-5, 0), count)
            row = Row(f"fft.{kind}n", signed_zeros=False)  # A sum may cancel to either zero.
            jobs.append((add_value, row, Call(x, s, dim, norm), dtype))
    in_programs(jobs)


@pytest.mark.parametrize("kind", ["fft", "hfft"])
def test_a_spectrum_as_a_whole_is_within_two_ulps(kind):
    x = Maker(torch.complex64)(30, 64, 37)
    exact = getattr(torch.fft, f"{kind}n")(x.cdouble()).numpy()
    error = np.asarray(getattr(fft, f"{kind}n")(x.numpy())) - exact
    assert np.linalg.norm(error) < 2 * np.finfo(np.float32).eps * np.linalg.norm(exact)


def test_an_empty_batch_gives_an_empty_result():
    assert fft.irfft(fft.rfft(np.zeros((0, 4), np.float32))).shape == (0, 4)


def test_a_symbolic_number_of_points_is_refused_and_a_symbolic_length_may_be_cut_or_padded():
    signal = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.float32)
    with pytest.raises(ValueError, match=r"^fft_rfft: the number of points .* must be known"):
        jax.eval_shape(fft.rfft, signal)
    exported = jax.export.export(jax.jit(functools.partial(fft.rfft, n=4)))(signal)
    for x in (np.float32([1, 2]), np.arange(6, dtype=np.float32)):
        np.testing.assert_allclose(exported.call(x), np.fft.rfft(x, 4), atol=1e-6)


def test_a_negative_number_of_frequencies_is_refused():
    assert_refused(fft.rfftfreq, -1)
