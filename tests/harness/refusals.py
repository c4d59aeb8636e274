"""Tells a refusal from an accident, in PyTorch and in an op."""

import contextlib
import dis
import re
import traceback
import warnings
from pathlib import Path

import pytest

import jaxnative

REFUSED = object()
_PACKAGE = Path(jaxnative.__file__).parent
_BAD_INPUT = (ValueError, TypeError, IndexError)
# What Python says of a mistake in a sample or in a reference function.
_MISTAKE = re.compile(
    "unexpected keyword|positional argument|multiple values|unsupported operand|has no len"
    "|not (callable|subscriptable|iterable)|to unpack|(list|tuple) index"
)


def quietly(oracle, call, tensors):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return call.apply(oracle, tensors)


def answer(oracle, call):
    """The oracle's result on copies of the call's tensors, or ``REFUSED``."""
    try:
        return quietly(oracle, call, [tensor.detach().clone() for tensor in call.tensors])
    except (RuntimeError, AssertionError, *_BAD_INPUT) as error:
        origin = traceback.extract_tb(error.__traceback__)[-1].filename
        is_ours = isinstance(error, AssertionError) and "site-packages" not in origin
        if is_ours or (not isinstance(error, RuntimeError) and _MISTAKE.search(str(error))):
            raise
        return REFUSED


def refuses(oracle, call):
    return answer(oracle, call) is REFUSED


def _is_deliberate(error):
    """Whether a ``raise`` in the package made the error, and not JAX or Python on its behalf."""
    last = error.__traceback__
    while last.tb_next:
        last = last.tb_next
    code = last.tb_frame.f_code
    is_raise = dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    return is_raise and _PACKAGE in Path(code.co_filename).parents


@contextlib.contextmanager
def refusal(name, match="", error=_BAD_INPUT):
    """Expects an error that starts with ``name``. Unless its text is given, it must be our own."""
    with pytest.raises(error, match=rf"(?s)^{re.escape(name)}: .*{match}") as caught:
        yield
    if not match and not _is_deliberate(caught.value):
        raise AssertionError(f"{name} failed by accident") from caught.value


def assert_refused(function, *args, match="", error=_BAD_INPUT, **kwargs):
    """Asserts that the call raises an error that starts with the function's name."""
    with refusal(function.__qualname__, match, error):
        function(*args, **kwargs)
