"""The short-time Fourier transform and its inverse."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax
from jax.core import max_dim, min_dim

from jaxnative._core.dims import check_shape
from jaxnative._core.dtypes import Kind, check_kind, real_dtype
from jaxnative._core.op import op
from jaxnative._core.promotion import promote_types
from jaxnative._core.types import Tensor
from jaxnative._core.value_checks import require
from jaxnative.ops._nn.padding import pad
from jaxnative.ops._shape.reinterpreting import view_as_real
from jaxnative.ops._shape.strides import unfold
from jaxnative.ops._signal.fourier import fft_c2c, fft_c2r, fft_r2c

_LEAST_COVER = 1e-11


@op
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Array:
    """The spectra ``[B, frequencies, frames]`` of signals ``[B, L]``. ``B`` may be absent.

    Args:
        n_fft: The number of points in a frame.
        hop_length: The distance between frames, by default ``n_fft // 4``.
        win_length: The length of ``window``, by default ``n_fft``. It lies in a frame's middle.
        window: What each frame is multiplied by, by default ones.
        center: Whether to pad, by ``pad_mode``, so that a frame's middle is at ``t * hop_length``.
        normalized: Whether to divide by ``sqrt(n_fft)``.
        onesided: Whether to keep only ``n_fft // 2 + 1`` frequencies. The default if all is real.
        return_complex: False for a last dimension of the two parts. Needed if all is real.
        align_to_window: Without ``center``, whether the window starts at ``t * hop_length``, and
            not the frame.

    >>> ops.stft(jnp.arange(4.0), 2, 2, center=False, return_complex=True).real
    Array([[ 1.,  5.],
           [-1., -1.]], dtype=float32)
    """
    check_kind(Kind.INEXACT, input=input)
    if input.ndim not in (1, 2):
        raise ValueError(f"input must have 1 or 2 dimensions, got shape {input.shape}")
    hop_length, win_length, window = _framing(input, n_fft, hop_length, win_length, window)
    is_complex = jnp.iscomplexobj(input) or jnp.iscomplexobj(window)
    if return_complex is None and not is_complex:
        raise ValueError("return_complex must be given for real input, got None; pass True")
    if onesided and is_complex:
        raise ValueError("onesided must not be True with a complex input or window")
    if center and align_to_window is not None:
        raise ValueError(f"align_to_window must be None with center, got {align_to_window}")

    signal = pad(input[None], (n_fft // 2,) * 2, pad_mode)[0] if center else input
    if n_fft > signal.shape[-1]:
        raise ValueError(f"n_fft must be at most the length, {signal.shape[-1]}, got {n_fft}")
    if align_to_window:
        signal = _with_margins(signal, n_fft - win_length)
    dtype = promote_types(input.dtype, window.dtype)
    frames = unfold(signal.astype(dtype), -1, n_fft, hop_length) * window.astype(dtype)
    if is_complex:
        spectra = fft_c2c(frames, [-1], int(normalized), True)
    else:
        spectra = fft_r2c(frames, [-1], int(normalized), onesided is not False)
    spectra = jnp.swapaxes(spectra, -1, -2)
    return view_as_real(spectra) if return_complex is False else spectra


@op
def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Array:
    """The signals whose ``stft`` with the same arguments is nearest to complex ``input``.

    The windows must cover every sample. Under a transform, one that they miss is NaN.

    Args:
        onesided: By default, whether ``input`` has other than ``n_fft`` frequencies.
        length: The length to cut the signals to, or to pad them to with zeros.
        return_complex: Whether the signals are complex.

    >>> spectra = ops.stft(jnp.arange(1.0, 6.0), 4, return_complex=True)
    >>> ops.istft(spectra, 4).round()
    Array([1., 2., 3., 4., 5.], dtype=float32)
    """
    check_kind(Kind.COMPLEX, input=input)
    if input.ndim not in (2, 3) or input.size == 0:
        raise ValueError(f"input must have 2 or 3 dimensions, none empty, got shape {input.shape}")
    hop_length, win_length, window = _framing(input, n_fft, hop_length, win_length, window)
    frequencies, count = input.shape[-2:]
    onesided = frequencies != n_fft if onesided is None else onesided
    if frequencies != (wanted := n_fft // 2 + 1 if onesided else n_fft):
        raise ValueError(f"input must have {wanted} frequencies, got shape {input.shape}")
    if hop_length > win_length:
        raise ValueError(f"hop_length must be at most win_length, {win_length}, got {hop_length}")
    if return_complex and onesided:
        raise ValueError("return_complex must be False for a one-sided input, got True")
    if not return_complex:
        check_kind(Kind.ORDERED, window=window)
    covered, start = n_fft + hop_length * (count - 1), n_fft // 2 * center
    length = covered - 2 * start if length is None else length
    if length < 1:
        raise ValueError(f"length must be positive, got {length}")

    spectra, normalization = jnp.swapaxes(input, -1, -2), 1 if normalized else 2
    if return_complex:
        frames = fft_c2c(spectra, [-1], normalization, False)
    else:
        frames = fft_c2r(spectra, [-1], normalization, n_fft)
    window = window.astype(promote_types(real_dtype(frames.dtype), window.dtype))

    def overlapped(frames: Array) -> Array:
        total = _overlap_and_add(frames, hop_length)
        return lax.slice_in_dim(total, start, min_dim(start + length, covered), axis=-1)

    cover = overlapped(jnp.broadcast_to(window * window, (count, n_fft)))
    is_missed = jnp.abs(cover) < _LEAST_COVER
    message = "window must cover every sample, but its squares add up to {cover} at one"
    require(~is_missed, message, cover=cover)
    signals = overlapped(frames * window) / jnp.where(is_missed, jnp.nan, cover)
    return pad(signals, (0, max_dim(start + length - covered, 0)))


def _framing(
    input: Array, n_fft: int, hop_length: int | None, win_length: int | None, window: Array | None
) -> tuple[int, int, Array]:
    """``hop_length``, ``win_length`` and ``window``, with their defaults.

    The window is padded to ``n_fft``.
    """
    hop_length = n_fft // 4 if hop_length is None else hop_length
    win_length = n_fft if win_length is None else win_length
    for name, value in (("n_fft", n_fft), ("hop_length", hop_length), ("win_length", win_length)):
        if value < 1:
            raise ValueError(f"{name} must be positive, got {value}")
    if win_length > n_fft:
        raise ValueError(f"win_length must be at most n_fft, {n_fft}, got {win_length}")
    window = jnp.ones(win_length, real_dtype(input.dtype)) if window is None else window
    check_shape((win_length,), window=window)
    return hop_length, win_length, _with_margins(window, n_fft - win_length)


def _overlap_and_add(frames: Array, hop_length: int) -> Array:
    """Adds up ``[..., count, n_fft]`` at steps of ``hop_length``. Zeros may follow the last."""
    *batch, count, n_fft = frames.shape
    pieces = -(-n_fft // hop_length)
    hops = pad(frames, (0, pieces * hop_length - n_fft)).reshape(*batch, count, pieces, hop_length)
    rows = pad(jnp.swapaxes(hops, -3, -2), (0, 0, 0, pieces))
    # Read with rows that are one hop shorter, each row starts one hop later than the last.
    length = (count + pieces - 1) * hop_length
    flat = lax.slice_in_dim(lax.collapse(rows, len(batch)), 0, pieces * length, axis=-1)
    return jnp.sum(flat.reshape(*batch, pieces, length), -2)


def _with_margins(x: Array, total: int) -> Array:
    return pad(x, (total // 2, total - total // 2))
