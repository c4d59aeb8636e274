"""Fourier transforms and windows."""

import jax.numpy as jnp
import torch
from jax import Array
from jax.scipy import signal

from benchmarks.sweep.arrays import BIG, M
from benchmarks.sweep.case import Case, case
from benchmarks.sweep.inputs import Input, complexes, normal

ROWS, COMPLEX_ROWS, HALF_ROWS = normal(1024, 1024), complexes(1024, 1024), complexes(1024, 513)
VOLUME, COMPLEX_VOLUME, HALF_VOLUME = (
    normal(96, 96, 96),
    complexes(96, 96, 96),
    complexes(96, 96, 49),
)
HANN = Input("hann", lambda: torch.hann_window(512))
_INPUTS = {
    **dict.fromkeys(["fft", "ifft"], (COMPLEX_ROWS, COMPLEX_VOLUME)),
    **dict.fromkeys(["rfft", "ihfft"], (ROWS, VOLUME)),
    **dict.fromkeys(["irfft", "hfft"], (HALF_ROWS, HALF_VOLUME)),
}
# jax.numpy has the Hermitian transforms in one dimension only.
_BY_HAND = {
    **dict.fromkeys(["hfft2", "hfftn"], lambda x: jnp.fft.irfftn(x.conj(), norm="forward")),
    **dict.fromkeys(["ihfft2", "ihfftn"], lambda x: jnp.fft.rfftn(x, norm="forward").conj()),
}


def _transform(name: str, input: Input) -> Case:
    return case(f"fft.{name}", input, stock=_BY_HAND.get(name) or getattr(jnp.fft, name))


def _stock_stft(x: Array, window: Array) -> Array:
    return signal.stft(x, window="hann", nperseg=512, noverlap=384, boundary="even")[2]


def _stock_istft(x: Array, window: Array) -> Array:
    return signal.istft(x, window="hann", nperseg=512, noverlap=384)[1]


CASES = [
    *(
        _transform(kind + rank, volume if rank == "n" else rows)
        for kind, (rows, volume) in _INPUTS.items()
        for rank in ("", "2", "n")
    ),
    _transform("fft", ROWS),
    _transform("fft2", ROWS),
    _transform("fft", complexes(1 << 20)),
    _transform("fftshift", BIG),
    _transform("ifftshift", BIG),
    case("fft.rfft", ROWS, dim=0, norm="ortho", stock=lambda x: jnp.fft.rfft(x, None, 0, "ortho")),
    case("fft.fftfreq", M, 0.1, stock=lambda: jnp.fft.fftfreq(M, 0.1)),
    case("fft.rfftfreq", M, 0.1, stock=lambda: jnp.fft.rfftfreq(M, 0.1)),
    case("fft_c2c", COMPLEX_ROWS, [1], 0, True, stock=jnp.fft.fft),
    case("fft_r2c", ROWS, [1], 0, True, stock=jnp.fft.rfft),
    case("fft_c2r", HALF_ROWS, [1], 2, 1024, stock=jnp.fft.irfft),
    case("stft", normal(16, 16384), 512, window=HANN, return_complex=True, stock=_stock_stft),
    case("istft", complexes(16, 257, 129), 512, window=HANN, stock=_stock_istft),
    case("bartlett_window", M, False, stock=lambda: jnp.bartlett(M)),
    case("blackman_window", M, False, stock=lambda: jnp.blackman(M)),
    case("hamming_window", M, False, stock=lambda: jnp.hamming(M)),
    case("hann_window", M, False, stock=lambda: jnp.hanning(M)),
    case("kaiser_window", M, False, stock=lambda: jnp.kaiser(M, 12.0)),
]
