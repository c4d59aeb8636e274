"""The sizes and numbers that the calls of one trace read from tensors."""

import re
from collections.abc import Hashable
from typing import Any

_UNBACKED = re.compile(r"\b(?:u|zuf)\d+\b")


class Symbols:
    """PyTorch numbers them through the whole trace, so each call has others.

    Attributes:
        names: For each of PyTorch's, a name that it has in every call.
    """

    def __init__(self) -> None:
        self.names: dict[str, str] = {}
        self._by_place: dict[Hashable, str] = {}
        self._asserted: dict[Any, Any] = {}

    def start_anew(self) -> None:
        self._asserted.clear()
        _fake_mode().epoch += 1  # A tensor remembers the symbol for its item(), for one epoch.

    def name_new(self, position: int) -> None:
        """By their distance from the position that a call has come to."""
        for distance, name in enumerate(reversed([x for x in read() if x not in self.names])):
            kind = name.rstrip("0123456789")
            fresh = f"{kind}{len(self._by_place)}"
            self.names[name] = self._by_place.setdefault((position, distance, kind), fresh)

    def spell(self, sizes: Any) -> str:
        return _UNBACKED.sub(lambda name: self.names.get(name[0], name[0]), str(sizes))

    def defer(self, node: Any) -> bool:
        """Takes over an assertion on a symbol from before the last branch, if this is one.

        The export would make it where the symbol is made, and so on the other side too.
        """
        is_earlier = not self.names.keys().isdisjoint(map(str, node.expr.free_symbols))
        if is_earlier:
            self._asserted[node.expr] = node
        return is_earlier

    def record_assertions(self) -> None:
        import torch

        for node in self._asserted.values():
            condition: Any = torch.SymBool(node)  # type: ignore[no-untyped-call]
            holds = torch.scalar_tensor(condition, dtype=torch.bool)
            torch._assert_async(holds, "a size that depends on values does not fit its use")
        self._asserted.clear()


def read() -> list[str]:
    """All that the trace has so far, in order."""
    return list(filter(_UNBACKED.fullmatch, map(str, _fake_mode().shape_env.var_to_range)))


def count_of_fixed_sizes() -> int:
    """How many of the inputs' sizes the trace has found to be constant, or to follow others."""
    return sum(not _UNBACKED.fullmatch(str(x)) for x in _fake_mode().shape_env.replacements)


def _fake_mode() -> Any:
    from torch._guards import detect_fake_mode

    return detect_fake_mode()
