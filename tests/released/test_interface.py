"""A program that follows a release's manual keeps working.

``interface.txt`` lists the names and parameters that the manual of version 0.1.0 shows. A line is
changed or removed only together with an upgrade step in the changelog.
"""

import ast
import functools
import inspect
from pathlib import Path

import pytest

import jaxnative

LINES = Path(__file__).with_name("interface.txt").read_text("utf-8").splitlines()


def incompatibility(function, parameters):
    """Why a call that fitted ``parameters`` might not fit ``function``, or None."""
    old = ast.parse(f"def f({parameters}: ...").body[0].args
    new = dict(inspect.signature(function).parameters)
    new.pop("self", None)
    positional = [name for name, p in new.items() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    names = [argument.arg for argument in (*old.posonlyargs, *old.args)]
    if positional[: len(names)] != names:
        return f"its positional parameters are {positional}"
    if old.vararg and old.vararg.arg not in new:
        return f"it lacks *{old.vararg.arg}"
    defaults = dict(zip(reversed(names), reversed(old.defaults), strict=False))
    defaults |= {a.arg: value for a, value in zip(old.kwonlyargs, old.kw_defaults, strict=True)}
    for name, value in defaults.items():
        if name not in new or (value and new[name].default != ast.literal_eval(value)):
            return f"{name} is missing or has another default"
    for name, p in new.items():
        is_required = p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        if is_required and name not in {*names, *defaults}:
            return f"it needs {name}"
    return None


def test_released_names_and_parameters_stand():
    for line in LINES:
        name, _, parameters = line.partition("(")
        member = functools.reduce(getattr, name.split("."), jaxnative)
        assert not (parameters and (reason := incompatibility(member, parameters))), (name, reason)


def test_a_star_import_gives_every_released_op():
    names = {line.partition("(")[0][4:] for line in LINES if line.startswith("ops.")}
    assert {name for name in names if name[0] != "_"} <= set(jaxnative.ops.__all__)


@pytest.mark.parametrize(
    "changed",
    [
        lambda y, dim=0, *, out=None: 0,
        lambda x, dim=1, *, out=None: 0,
        lambda x, dim=0: 0,
        lambda x, *, dim=0, out=None: 0,
        lambda x, dim=0, *, out=None, extra: 0,
    ],
)
def test_a_break_is_noticed(changed):
    assert incompatibility(changed, "x, dim=0, *, out=None)")
    assert not incompatibility(lambda x, dim=0, more=1, *, out=None: 0, "x, dim=0, *, out=None)")
