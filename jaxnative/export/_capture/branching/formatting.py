"""Text that a model makes of a traced number, whose digits are not known.

A message may hold a placeholder, and the key of a ``ModuleDict`` becomes a branch. Any other use,
such as ``dict.get``, would silently see the wrong text, so it is refused.
"""

import re
import sys
from collections.abc import Callable
from typing import Any

from jaxnative.export._capture.branching.frames.bytecode import is_only_shown
from jaxnative.export._capture.patching import numbers
from jaxnative.export._capture.patching.torch_patches import Patch
from jaxnative.export._capture.recorder import Recorder, author_of


def for_formatting(recorder: Recorder) -> list[Patch]:
    import torch
    from torch._subclasses import FakeTensor

    texts, symbolic = _Texts(recorder), (torch.SymInt, torch.SymFloat, torch.SymBool)
    return [
        *((x, "__format__", texts.formatting(x.__format__)) for x in (FakeTensor, *symbolic)),
        *((x, "__str__", texts.formatting(x.__str__)) for x in symbolic),
        (torch.nn.ModuleDict, "__getitem__", texts.choosing(torch.nn.ModuleDict.__getitem__)),
    ]


class _Texts:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._numbers: list[Any] = []

    def formatting(self, original: Callable[..., str]) -> Callable[..., str]:
        """Wraps ``__format__`` or ``__str__``."""
        import torch

        def call(x: Any, *spec: str) -> str:
            caller, is_tensor = sys._getframe(1), torch.is_tensor(x)
            is_number = x.ndim == 0 if is_tensor else numbers.is_unknown(x)
            if not (is_number and self._recorder.entry and author_of(caller.f_code.co_filename)):
                return original(x, *spec)
            # The standard library formats for others, as logging does.
            package = caller.f_globals.get("__name__", "").partition(".")[0]
            if package in sys.stdlib_module_names or is_only_shown(caller.f_code, caller.f_lasti):
                return "?"
            index = len(self._numbers)
            self._numbers.append(x.clone() if is_tensor else x)
            self._recorder.unread_texts[index] = self._recorder.line()
            is_integer = x.dtype in (torch.int32, torch.int64) if is_tensor else x.node.is_int()
            return f"<integer {index}>" if is_integer and spec in ((), ("",), ("d",)) else "?"

        return call

    def choosing(self, find: Callable[[Any, str], Any]) -> Callable[[Any, str], Any]:
        """Wraps how a ``ModuleDict`` finds an item, as in ``experts[f"expert_{index}"]``."""
        import torch

        def call(modules: Any, key: str) -> Any:
            if not (parts := re.fullmatch(r"(.*)<integer (\d+)>(.*)", str(key))):
                return find(modules, key)
            pattern = rf"{re.escape(parts[1])}(0|-?[1-9]\d*){re.escape(parts[3])}"
            names = {int(found[1]): x for x in modules if (found := re.fullmatch(pattern, x))}
            if not names:
                return find(modules, key)
            self._recorder.unread_texts.pop(int(parts[2]), None)
            number, (*others, last) = self._numbers[int(parts[2])], names
            if not torch.is_tensor(number):
                number = torch.scalar_tensor(number, dtype=torch.int64)
            is_listed = (number == torch.tensor(list(names))).any()
            torch._assert_async(is_listed, f"no module is named {parts[1]} and that number")
            return find(modules, names[next((n for n in others if number == n), last)])

        return call
