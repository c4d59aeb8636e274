"""What a converted model calls besides ``jaxnative.ops``.

The source that ``Model.source`` prints imports this module, so its names are public.
"""

from jaxnative.export._ir.nesting import named_tuple
from jaxnative.export.runtime._checks import check, nan_unless
from jaxnative.export.runtime._control import cond, scan, while_loop
from jaxnative.export.runtime._gradients import refuse_gradient, with_backward, with_gradient_of
from jaxnative.export.runtime._head import chunked_gradient
from jaxnative.export.runtime._padding import (
    Padded,
    cat_padded,
    fill_padding,
    positions,
    reshape_padded,
    resize_padding,
    slice_padded,
    trim,
)
from jaxnative.export.runtime._registry import registered
from jaxnative.export.runtime._state import flatten, fold_in_each, key_stream, nest, storage
from jaxnative.export.runtime._transforms import associative_scan, jvp, vjp, vmap
from jaxnative.export.runtime._x64 import x64

__all__ = [
    "Padded",
    "associative_scan",
    "cat_padded",
    "check",
    "chunked_gradient",
    "cond",
    "fill_padding",
    "flatten",
    "fold_in_each",
    "jvp",
    "key_stream",
    "named_tuple",
    "nan_unless",
    "nest",
    "positions",
    "refuse_gradient",
    "registered",
    "reshape_padded",
    "resize_padding",
    "scan",
    "slice_padded",
    "storage",
    "trim",
    "vjp",
    "vmap",
    "while_loop",
    "with_backward",
    "with_gradient_of",
    "x64",
]
