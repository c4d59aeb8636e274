"""``stft`` and ``istft``, against PyTorch."""

import functools

import jax
import numpy as np
import pytest
import torch

from jaxnative import ops
from tests.harness import BATCH, Call, Maker, Row, assert_refused, suite
from tests.ops.signal.rounding import SPECTRA


def signals(make):
    call = functools.partial(Call, return_complex=True)
    yield call(make(3, 20), 8, 3, 5, make(5), normalized=True)
    yield call(make(9), 4, win_length=3, pad_mode="circular", onesided=False)
    yield call(make(2), 6, 2, pad_mode="replicate")
    yield call(make(12), 8, 2, 4, center=False, align_to_window=True)
    yield Call(make(9), 4, window=make(4, dtype=torch.complex64), pad_mode="constant")
    yield Call(make(9), 4)
    yield call(make(2), 4)
    yield call(make(3), 4, center=False)
    yield call(make(9), 3)
    yield call(make(9), 4, win_length=5)
    yield call(make(9), 4, window=make(3))
    yield call(make(9), 4, window=make(4, dtype=torch.complex64), onesided=True)
    yield call(make(9), 4, align_to_window=False)
    yield call(make(9), 4, pad_mode="mirror")
    yield call(make(2, 2, 9), 4)


def spectra(make):
    window = make(5, low=0.5, dtype=torch.float32)
    yield Call(make(3, 5, 4), 8, 2, 5, window, normalized=True)
    yield Call(make(3, 4), 5, 2, length=12)
    yield Call(make(4, 4), 4, 4, center=False, length=7, return_complex=True)
    yield Call(make(3, 4), 4, window=torch.hann_window(4), center=False)
    yield Call(make(3, 4), 4, 3, 2)
    yield Call(make(3, 4), 4, onesided=False)
    yield Call(make(3, 4), 4, return_complex=True)
    yield Call(make(3, 4), 4, window=make(4))
    yield Call(make(3, 1), 4)
    yield Call(make(3, 0), 4)


TestShortTime = suite(
    Row(
        "stft",
        signals,
        dtypes=(torch.float32,),
        symbolic=BATCH,
        signed_zeros=False,
        tolerance=SPECTRA,
    ),
    Row("istft", spectra, dtypes=(torch.complex64,), symbolic=BATCH),
)


def there_and_back(x):
    framing = {"n_fft": 16, "hop_length": 4, "window": ops.hann_window(16)}
    return ops.istft(ops.stft(x, **framing, return_complex=True), **framing, length=x.shape[-1])


def test_a_signal_of_symbolic_length_comes_back():
    x = Maker(torch.float32)(2, 101).numpy()
    shape = jax.export.symbolic_shape("b, n", constraints=["n >= 32"])
    exported = jax.export.export(jax.jit(there_and_back))(jax.ShapeDtypeStruct(shape, x.dtype))
    np.testing.assert_allclose(exported.call(x), x, atol=1e-5)


@pytest.mark.parametrize("kind", [jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit])
def test_a_sharded_batch_comes_back(kind):
    x = Maker(torch.float32)(4, 40).numpy()
    sharded = jax.device_put(x, jax.NamedSharding(jax.make_mesh((4,), ["x"], (kind,)), jax.P("x")))
    np.testing.assert_allclose(jax.jit(there_and_back)(sharded), x, atol=1e-5)


def test_a_sample_that_no_window_covers():
    arguments = {
        "n_fft": 4,
        "hop_length": 2,
        "window": np.float32([1e-6, 1, 1, 1]),
        "center": False,
    }
    ones = np.ones((3, 2), np.complex64)
    assert_refused(ops.istft, ones, **arguments, match="window must cover every sample")
    missed = np.isnan(jax.jit(functools.partial(ops.istft, **arguments))(ones))
    assert missed.tolist() == [True] + [False] * 5
