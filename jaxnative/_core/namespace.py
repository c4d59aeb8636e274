"""Gathers the declared ops of a package's modules into one flat namespace."""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from typing import Any

from jaxnative._aten import table
from jaxnative._core.forms import inplace_form, out_form
from jaxnative._core.missing import missing_name
from jaxnative._core.op import declaration_of


class Namespace:
    """Fills a package's ``globals()``. A form is derived when it is first asked for."""

    def __init__(self, members: dict[str, Any]) -> None:
        self._members = members
        self.declared: dict[str, Callable[..., Any]] = {}
        for module in pkgutil.walk_packages(members["__path__"], f"{members['__name__']}."):
            for name, value in vars(importlib.import_module(module.name)).items():
                is_declared = declaration_of(value) is not None and name == value.__name__
                if is_declared and self.declared.setdefault(name, value) is not value:
                    raise TypeError(f"{name} is declared twice, once in {module.name}")
        members.update(self.declared)

    @functools.cached_property
    def forms(self) -> dict[str, table.Form]:
        """The forms to derive, by name. An op may declare one of its own instead."""
        return {
            name: form
            for name, form in table.forms().items()
            if form.origin in self.declared and name not in self.declared
        }

    def get(self, name: str) -> Any:
        """The package's ``__getattr__``."""
        if name == "__all__":
            return sorted(name for name in (*self.declared, *self.forms) if name[0] != "_")
        if not name.startswith("__"):
            if form := self.forms.get(name):
                return self._members.setdefault(name, self._derive(form))
            if name.startswith("_") and (own := table.op_names().get(name, name)) != name:
                return self._members.get(own) or self.get(own)
        raise missing_name(self._members["__name__"], name)

    def listed(self) -> list[str]:
        """The package's ``__dir__``. It omits out forms, which would double the completions."""
        names = {*self._members, *self.forms}
        return sorted(name for name in names if not name.endswith("_out"))

    def _derive(self, form: table.Form) -> Callable[..., Any]:
        origin = self.declared[form.origin]
        if form.outs:
            return out_form(origin, form.outs)
        return inplace_form(origin, keep_shape=not vars(origin)["_declaration"].changes_shape)
