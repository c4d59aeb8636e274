"""Sample inputs, held as torch tensors and converted for each library."""

import math

import jax
import jax.numpy as jnp
import torch

from jaxnative import interop

HALVES = (torch.float16, torch.bfloat16)
FLOATS = (*HALVES, torch.float32, torch.float64)
COMPLEX = (torch.complex64, torch.complex128)
INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
ALL_DTYPES = (torch.bool, *INTEGERS, *FLOATS, *COMPLEX)


def jax_dtype(dtype):
    return jnp.dtype(str(dtype).removeprefix("torch."))


def needs_x64(dtype):
    return dtype in (torch.int64, torch.float64, torch.complex128)


def x64_for(dtype):
    """Turns x64 on for the dtypes that need it, and off for the others."""
    return jax.enable_x64(needs_x64(dtype))


def is_inexact(tensor):
    return torch.is_tensor(tensor) and (tensor.is_floating_point() or tensor.is_complex())


def for_jax(option):
    """PyTorch's dtypes, layouts and sizes as an op takes them."""
    if isinstance(option, torch.dtype):
        return jax_dtype(option)
    if isinstance(option, torch.layout | torch.memory_format | torch.device):
        return str(option).removeprefix("torch.")
    return tuple(option) if isinstance(option, torch.Size) else option


class Call:
    """The arguments of one call. Tensors may lie in lists, tuples and dicts."""

    def __init__(self, *args, **kwargs):
        self.args, self.kwargs = args, kwargs
        self._leaves, self._treedef = jax.tree.flatten((args, kwargs))
        self.tensors = [leaf for leaf in self._leaves if torch.is_tensor(leaf)]

    def arrays(self):
        return interop.from_torch(self.tensors)

    def varied(self):
        """The positions of the tensors that require a gradient, or if none does the inexact."""
        marked = [i for i, tensor in enumerate(self.tensors) if tensor.requires_grad]
        return marked or [i for i, tensor in enumerate(self.tensors) if is_inexact(tensor)]

    def apply(self, function, tensors):
        """Calls a PyTorch function with ``tensors`` in place of this call's own."""
        return self._apply(function, tensors, lambda leaf: leaf)

    def apply_jax(self, function, arrays):
        """Calls an op with ``arrays`` in place of this call's tensors."""
        return self._apply(function, arrays, for_jax)

    def _apply(self, function, replacements, convert):
        remaining = iter(replacements)
        leaves = [next(remaining) if torch.is_tensor(x) else convert(x) for x in self._leaves]
        args, kwargs = jax.tree.unflatten(self._treedef, leaves)
        return function(*args, **kwargs)

    def __repr__(self):
        # Every check makes its note in advance, and printing a tensor's elements is slow.
        def brief(x):
            if not torch.is_tensor(x):
                return x
            is_plain = x.layout == torch.strided and not x.is_nested
            shown = x.tolist() if is_plain and x.numel() <= 6 else x.shape if is_plain else x.layout
            return f"{jax_dtype(x.dtype)} {shown}"

        args, kwargs = jax.tree.unflatten(self._treedef, map(brief, self._leaves))
        return f"Call{args} {kwargs or ''}"


class Maker:
    """Seeded tensors of one dtype: ``make(2, 3)``, ``make.of([1, 2])``, ``make.special()``."""

    def __init__(self, dtype, seed=0):
        self.dtype = dtype
        self.generator = torch.Generator().manual_seed(seed)
        self.is_float, self.is_complex = dtype.is_floating_point, dtype.is_complex

    def __call__(self, *shape, low=-4.0, high=4.0, dtype=None, nonzero=False):
        """Uniform values in [low, high], as far as the dtype holds them."""
        dtype = dtype or self.dtype
        if dtype.is_floating_point or dtype.is_complex:
            parts = torch.rand(2, *shape, generator=self.generator, dtype=torch.float64)
            parts = low + (high - low) * parts
            return (torch.complex(*parts) if dtype.is_complex else parts[0]).to(dtype)
        lowest = math.ceil(low if dtype.is_signed else max(low, 0))
        highest = 1 if dtype == torch.bool else math.floor(high)
        values = torch.randint(min(lowest, highest), highest + 1, shape, generator=self.generator)
        return (values.masked_fill(values == 0, 1) if nonzero else values).to(dtype)

    def of(self, values):
        """The given values, cast to the dtype."""
        wide = torch.float64 if self.is_float or self.is_complex else None
        return torch.tensor(values, dtype=wide).to(self.dtype)

    def special(self):
        """Zeros, ties and extremes, with NaN and the infinities in a real float dtype."""
        if self.is_complex:
            return torch.tensor([0.5, -2, 2j, -0.5j, 1 + 1j, -3 - 0.25j], dtype=self.dtype)
        if self.is_float:
            ordinary = [0.0, -0.0, 0.5, -0.5, 1, -1, 2, 2.5, -3, 1e-3, 100, -100]
            return self.of([*ordinary, math.inf, -math.inf, math.nan])
        if self.dtype == torch.bool:
            return torch.tensor([False, True])
        limits = torch.iinfo(self.dtype)
        return self.of([0, 1, -1, 2, -3, 7, limits.min, limits.max])
