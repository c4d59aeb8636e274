"""The arguments that convolutions and poolings share."""

from jax import Array

from jaxnative._core.dims import check_shape, int_list
from jaxnative._core.types import Dims
from jaxnative._kernels.nn.windows import Sizes, Window
from jaxnative._xla.cutting import known_at_least

_SPATIAL_AXES = ("depth", "height", "width")


def sizes_from(least: int, name: str, value: Dims, rank: int) -> Sizes:
    """One size for each of ``rank`` axes, of which none is known to be less than ``least``."""
    sizes = int_list(value, name, rank)
    if any_below(least, sizes):
        raise ValueError(
            f"{name} must {'be positive' if least else 'not be negative'}, got {value}"
        )
    return sizes


def any_below(least: int, sizes: Sizes) -> bool:
    """A symbolic size counts as large enough."""
    return any(known_at_least(least - size, 1) for size in sizes)


def make_window(
    rank: int, kernel_size: Dims, stride: Dims, padding: Dims, dilation: Dims
) -> Window:
    return Window(
        sizes_from(1, "kernel_size", kernel_size, rank),
        sizes_from(1, "stride", stride, rank),
        sizes_from(0, "padding", padding, rank),
        sizes_from(1, "dilation", dilation, rank),
    )


def channels_of(input: Array, rank: int, name: str = "input") -> int:
    """The number of channels of an input that may or may not have a batch axis."""
    if input.ndim != rank + 1:
        check_shape(("batch", "channels", *_SPATIAL_AXES[-rank:]), **{name: input})
    return input.shape[-rank - 1]


def check_filled(input: Array, rank: int) -> None:
    """Refuses all but ``[N, C, *spatial]`` and ``[C, *spatial]``, where only ``N`` may be 0."""
    if channels_of(input, rank) == 0 or 0 in input.shape[-rank:]:
        raise ValueError(f"only the batch axis of input may be empty, got shape {input.shape}")


def window_count(spatial: Sizes, window: Window, least: int = 1) -> Sizes:
    """The spatial size of the result, which must be at least ``least`` along each axis."""
    count = window.output_size(spatial)
    if any_below(least, count):
        raise ValueError(
            f"an image of size {spatial} with padding {window.padding} is too small for "
            f"kernel_size {window.size} with dilation {window.dilation}"
        )
    return count


def pooling_window(
    rank: int,
    input: Array,
    kernel_size: Dims,
    stride: Dims | None,
    padding: Dims,
    dilation: Dims,
    ceil_mode: bool,
) -> Window:
    """Checks that ``input`` has room for it. ATen spells the default stride as an empty list."""
    check_filled(input, rank)
    stride = kernel_size if stride is None or stride == () else stride
    window = make_window(rank, kernel_size, stride, padding, dilation)._replace(ceil_mode=ceil_mode)
    if any_below(0, tuple(k - 2 * p for k, p in zip(window.size, window.padding, strict=True))):
        raise ValueError(
            f"padding must be at most half of kernel_size {window.size}, got {padding}"
        )
    window_count(input.shape[-rank:], window)
    return window
