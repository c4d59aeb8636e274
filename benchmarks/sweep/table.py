"""Gathers the cases. An op has several where its algorithm differs, and an alias needs none."""

import importlib
import pkgutil

from benchmarks.sweep import cases
from benchmarks.sweep.case import Case
from jaxnative import ops

FAMILIES: dict[str, list[Case]] = {
    module.name: importlib.import_module(f"{cases.__name__}.{module.name}").CASES
    for module in pkgutil.iter_modules(cases.__path__)
}
CASES = [case for family in FAMILIES.values() for case in family]


def untimed() -> list[str]:
    """The ops that have no case."""
    timed = {case.function.__name__ for case in CASES}
    timed |= {name + suffix for name in timed for suffix in ("_", "_out")}
    return sorted(
        name
        for name, op in ops._namespace.declared.items()
        if name not in timed and not vars(op)["_declaration"].alias_of
    )
