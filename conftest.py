"""Settings for the whole suite, docstring examples included."""

import gc
import itertools
import zlib
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest
import torch
from hypothesis import settings

import jaxnative
from jaxnative._xla.dispatch import simulate

pytest.register_assert_rewrite("tests.harness")

from tests.harness import compiler  # noqa: E402

compiler.set_quick(False)
jax.config.update("jax_num_cpu_devices", 4)
# The harness reads from a traceback whether an error was raised on purpose.
jax.config.update("jax_traceback_filtering", "off")

# PyTorch's threads spin after each call, on a core that another worker needs.
torch.set_num_threads(1)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--exhaustive", action="store_true", help="run every sample where CI takes a seeded subset"
    )
    parser.addoption("--optimised", action="store_true", help="compile every test as for users")
    parser.addoption("--part", default="1/1", help="2/4 runs the second of four equal parts")


def pytest_collection_modifyitems(config, items):
    number, count = map(int, config.getoption("--part").split("/"))
    if not 1 <= number <= count:
        raise pytest.UsageError(f"--part must be from 1/{count} to {count}/{count}")
    items[:] = [item for item in items if zlib.crc32(item.nodeid.encode()) % count == number - 1]


def pytest_runtest_setup(item):
    is_quick = not (item.config.getoption("--optimised") or item.get_closest_marker("optimised"))
    compiler.set_quick(is_quick)
    compiler.set_quick_tracing(is_quick)


_OPTIMISED = jax.make_user_context(False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    # As part of jit's key, it keeps such a test from the unoptimised programs of earlier ones.
    with _OPTIMISED(item.get_closest_marker("optimised") is not None):
        return (yield)


def pytest_collection_finish():
    # Otherwise the collector spends a tenth of the run walking what was imported.
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)


@pytest.fixture(scope="session")
def exhaustive(request):
    return request.config.getoption("--exhaustive")


@pytest.fixture
def only_if_exhaustive(exhaustive):
    if not exhaustive:
        pytest.skip("runs only with --exhaustive")


@pytest.fixture
def default_platform_branch():
    """Runs, here on CPU, the code that an accelerator gets when no vendor's kernel applies."""
    with simulate("rocm"):
        yield


@pytest.fixture(autouse=True, scope="session")
def _names_for_examples(doctest_namespace):
    doctest_namespace.update(
        jax=jax,
        jnp=jnp,
        jaxnative=jaxnative,
        bindings=jaxnative.bindings,
        export=jaxnative.export,
        interop=jaxnative.interop,
        F=jaxnative.nn.functional,
        init=jaxnative.nn.init,
        linalg=jaxnative.linalg,
        ops=jaxnative.ops,
        optim=jaxnative.optim,
    )


_MAPPINGS = Path("/proc/self/maps")
_MOST_MAPPINGS = 40_000
_tests_run = itertools.count(1)


def pytest_runtest_teardown():
    # Each compiled program holds memory mappings, and Linux lets a process have 65,530. Clearing
    # any sooner would compile the common small programs again for nothing.
    count = next(_tests_run)
    if _MAPPINGS.exists():
        is_full = count % 10 == 0 and _MAPPINGS.read_bytes().count(b"\n") > _MOST_MAPPINGS
    else:
        is_full = count % 200 == 0
    if is_full:
        jax.clear_caches()
