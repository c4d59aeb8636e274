"""What a converted model calls besides ``jaxnative.ops``.

The source that ``Model.source`` prints imports this module, so its names are public.
"""

from jaxnative.export._ir.nesting import named_tuple
from jaxnative.export.runtime._checks import check, nan_unless
from jaxnative.export.runtime._control import cond, scan, while_loop
from jaxnative.export.runtime._gradients import refuse_gradient, with_backward, with_gradient_of
from jaxnative.export.runtime._head import chunked_gradient
from jaxnative.export.runtime._registry import registered
from jaxnative.export.runtime._state import flatten, fold_in_each, key_stream, nest, storage
from jaxnative.export.runtime._x64 import x64

__all__ = [
    "check",
    "chunked_gradient",
    "cond",
    "flatten",
    "fold_in_each",
    "key_stream",
    "named_tuple",
    "nan_unless",
    "nest",
    "refuse_gradient",
    "registered",
    "scan",
    "storage",
    "while_loop",
    "with_backward",
    "with_gradient_of",
    "x64",
]
