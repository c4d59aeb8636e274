"""Records in a program which variant each kernel took, and reads that back.

The record is a named scope. So it is still there when a cached trace is reused, and it is gone when
the code that it labels is dead or has been replaced by a derivative rule.
"""

import dataclasses
import json
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
import numpy as np

R = TypeVar("R")

_PREFIX = "jaxnative_choice_"


@dataclasses.dataclass(frozen=True)
class Choice:
    """The variant that one kernel takes for some arguments.

    Attributes:
        kernel: The kernel's name, such as ``"attention"``.
        variant: ``"reference"``, or a variant's name, such as ``"cudnn"``.
        arguments: The types of the kernel's operands, and its options.
        declined: For each variant that the platform would rather take, why it does not.
    """

    kernel: str
    variant: str
    arguments: str
    declined: Mapping[str, str]

    def __str__(self) -> str:
        reasons = "".join(f"; {name} {reason}" for name, reason in self.declined.items())
        return f"{self.kernel}({self.arguments}): {self.variant}{reasons}"


def labelled(function: Callable[..., R], choice: Choice) -> Callable[..., R]:
    """``function``, whose operations carry ``choice``."""
    label = _PREFIX + json.dumps(dataclasses.astuple(choice)).encode().hex()

    def call(*operands: Any) -> R:
        with jax.named_scope(label):
            return function(*operands)

    return call


def read(program: str) -> list[Choice]:
    """The distinct choices in the text of a program that was lowered with debug information."""
    labels = dict.fromkeys(re.findall(_PREFIX + "([0-9a-f]+)", program))
    return [Choice(*json.loads(bytes.fromhex(label))) for label in labels]


def describe(operands: tuple[Any, ...], options: Mapping[str, Any]) -> str:
    """Arguments as a call would list them, with each array's type for its value.

    Functions, and fields that have their default values, are left out.
    """
    named = (
        f"{name}={_text(value)}"
        for name, value in options.items()
        if not callable(value) or isinstance(value, type)
    )
    return ", ".join([*map(_text, operands), *named])


def _text(value: Any) -> str:
    if isinstance(value, jax.Array | np.ndarray):
        return f"{value.dtype}[{','.join(map(str, value.shape))}]"
    if dataclasses.is_dataclass(value):
        pairs = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
        given = {
            field.name: item
            for field, item in pairs
            if type(item) is not type(field.default) or item != field.default
        }
        return f"{type(value).__name__}({describe((), given)})"
    if isinstance(value, dict):
        return f"{{{describe((), value)}}}"
    if isinstance(value, tuple | list):
        return f"({describe(tuple(value), {})})"
    return str(value)
