"""ATen's Fourier transforms, against PyTorch."""

import numpy as np
import torch

from jaxnative import ops
from tests.harness import BATCH, Call, Row, assert_refused, suite


def with_a_flag(make):
    yield Call(make(2, 6), [1], 0, True)
    yield Call(make(3, 2, 5), [2, 0], 1, False)
    yield Call(make(2, 3, 2, 3), [0, 1, 2, 3], 2, True)
    yield Call(make(4), [0], 0, False)
    yield Call(make(4, dtype=torch.int32), [0], 0, True)


def halves_of_spectra(make):
    yield Call(make(2, 4), [1], 2, 6)
    yield Call(make(3, 2, 4), [2, 0], 0, 5)
    yield Call(make(1), [0], 1, 1)
    yield Call(make(4, dtype=torch.float32), [0], 0, 6)


TestFourier = suite(
    Row("fft_c2c", with_a_flag, dtypes=(torch.complex64, torch.complex128), symbolic=BATCH),
    Row(
        "fft_r2c",
        with_a_flag,
        dtypes=(torch.float32, torch.float64, torch.bfloat16),
        symbolic=BATCH,
    ),
    Row("fft_c2r", halves_of_spectra, dtypes=(torch.complex64, torch.complex128), symbolic=BATCH),
)


def test_an_unknown_normalization_is_refused():
    assert_refused(ops.fft_r2c, np.ones(4, np.float32), [0], 3, True)
