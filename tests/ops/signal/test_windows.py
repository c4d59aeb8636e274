"""The window functions, in ``ops`` and in ``signal.windows``."""

import jax
import numpy as np
import scipy.signal
import torch

from jaxnative import ops
from jaxnative.signal import windows
from tests.harness import FREE, Call, OpInfo, Row, suite

# PyTorch refuses half precision in torch.signal alone.
HALVES = OpInfo(inapplicable_errors=("got: torch.bfloat16", "got: torch.float16"))


def classic(name, *parameters):
    def samples(make):
        yield Call(400)
        yield Call(5, False, *parameters, dtype=torch.float64)
        yield Call(1, True, *parameters)
        yield Call(0)
        yield Call(-1)
        yield Call(2.0)
        yield Call(3, dtype=torch.int32)

    return Row(
        f"{name}_window",
        samples,
        dtypes=(torch.float64,),
        differentiable=False,
        symbolic=lambda make: Call(FREE),
    )


def signal(name, **keywords):
    return Row(
        f"signal.windows.{name}",
        lambda make: [Call(M, sym=False, **keywords) for M in (64, 1)],
        dtypes=(torch.float32,),
        differentiable=False,
        opinfo=HALVES,
        symbolic=lambda make: Call(FREE, sym=False, **keywords),
    )


TestWindows = suite(
    *map(classic, ("hann", "blackman", "bartlett")),
    classic("hamming", 0.25, 0.5),
    classic("kaiser", -3.0),
    *map(signal, "bartlett blackman cosine hamming hann nuttall".split()),
    signal("exponential", center=3, tau=7.5),
    signal("gaussian", std=9.0),
    signal("general_cosine", a=[0.1, 0.8, 0.05, 0.2]),
    signal("general_hamming", alpha=0.23),
    signal("kaiser", beta=30.0),
)


def test_every_window_of_pytorch_is_offered():
    assert set(windows.__all__) == set(torch.signal.windows.__all__)


def test_a_window_is_symmetric_and_closes_exactly():
    for window in (ops.hann_window(99, False), ops.bartlett_window(99, False)):
        values = np.asarray(window)
        np.testing.assert_array_equal(values, values[::-1])
        assert (values[0], values[49]) == (0, 1)


def test_half_precision_rounds_once():
    wide = np.asarray(ops.hann_window(400))
    narrow = ops.hann_window(400, dtype="bfloat16")
    np.testing.assert_array_equal(narrow, wide.astype(narrow.dtype))


def test_kaiser_does_not_overflow():
    expected = scipy.signal.windows.kaiser(400, 300, sym=False)
    np.testing.assert_allclose(ops.kaiser_window(400, beta=300), expected, 2e-5, 1e-30)


def test_a_bad_parameter_is_nan_under_jit():
    for window, name in [
        (windows.kaiser, "beta"),
        (windows.gaussian, "std"),
        (windows.exponential, "tau"),
    ]:
        assert np.isnan(jax.jit(lambda x, w=window, n=name: w(3, **{n: x}))(-1.0)).all()
