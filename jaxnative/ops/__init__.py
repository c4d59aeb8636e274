"""PyTorch's native operators, under the names and signatures that ``torch`` gives them.

Names drop ATen's leading underscore. ATen's own spelling, such as ``_foreach_add``, resolves too.
An op has the forms ``name_(input, ...)`` and ``name_out(out, ...)`` wherever PyTorch does.
"""

from jaxnative._core.namespace import Namespace as _Namespace

_namespace = _Namespace(globals())
__getattr__, __dir__ = _namespace.get, _namespace.listed
