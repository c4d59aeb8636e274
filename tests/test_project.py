"""What the package promises as a whole, and the code in its manual."""

import ast
import collections
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

from tools.generate import overloads, reference, stub

ROOT = Path(__file__).parent.parent
LAYERS = "_xla _aten _core _kernels tensors ops nn signal optim interop bindings export".split()
WITH_TORCH = ("interop", "export")
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_run_one_way(layer):
    above = [f"jaxnative.{name}" for name in LAYERS[LAYERS.index(layer) + 1 :]]
    barred = (*above, "jax._src", "flax", "optax", "scipy", *["torch"] * (layer not in WITH_TORCH))
    for path in (ROOT / "jaxnative" / layer).rglob("*.py"):
        # as_optax() imports this when it is called, if it can.
        names = set(imports_of(path)) - {"optax.GradientTransformationExtraArgs"}
        assert not [name for name in names if name.startswith(barred)], path


def imported_modules(tree):
    """Those of a function's body count too, and those that only a type checker makes."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                yield from (f"{node.module}.{alias.name}", node.module)


def test_no_modules_import_each_other():
    sources = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text("utf-8"))
        for path in (ROOT / "jaxnative").rglob("*.py")
    }
    graph = {name: sources.keys() & imported_modules(tree) for name, tree in sources.items()}
    assert any(graph.values())
    graphlib.TopologicalSorter(graph).prepare()


def test_only_one_module_chooses_by_platform_and_only_one_package_reads_a_mesh_to_cut():
    for path in (ROOT / "jaxnative").rglob("*.py"):
        text = path.read_text("utf-8")
        assert path.name == "dispatch.py" or not re.search(
            "platform_dependent|default_backend", text
        )
        assert path.parent.name == "_xla" or "sharding.spec[" not in text, path


def test_no_folder_of_the_converter_has_over_twelve_files():
    folders = collections.Counter(x.parent for x in (ROOT / "jaxnative" / "export").rglob("*.py"))
    assert len(folders) > 1
    assert max(folders.values()) <= 12


@pytest.mark.parametrize("writer", [overloads, stub, reference], ids=lambda w: w.PATH.name)
def test_generated_files_are_current(writer):
    is_current = writer.PATH.read_text("utf-8") == writer.render()
    assert is_current, f"{writer.PATH.name} is stale: run `make generate`"


def test_importing_starts_no_backend_and_changes_no_setting():
    program = """
import sys, jax
settings = dict(jax.config.values)
import jaxnative
assert dict(jax.config.values) == settings
assert not {"torch", "optax", "flax"} & sys.modules.keys()
jax.config.update("jax_num_cpu_devices", 3)  # Refused once a backend has started.
"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_links_lead_somewhere_and_its_code_runs(page, tmp_path, monkeypatch):
    text = page.read_text("utf-8")
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": page.stem}
    for block in re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        exec(compile(block, page.name, "exec"), namespace)


def test_the_commands_that_the_manual_names_exist():
    text = "\n".join(page.read_text("utf-8") for page in PAGES)
    code = "\n".join(re.findall(r"```sh\n.*?```|(?<!`)`[^`\n]+`", text, re.DOTALL))
    targets = set(re.findall(r"\bmake ([a-z][\w-]*)", code))
    modules = set(re.findall(r"\bpython -m ([\w.]+)", code))
    assert targets
    assert modules
    assert targets <= set(re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text("utf-8")))
    for module in modules:
        path = ROOT / module.replace(".", "/")
        assert (path / "__main__.py").exists() or path.with_suffix(".py").exists(), module


def test_the_tour_is_stored_without_outputs_and_runs():
    notebook = nbformat.read(ROOT / "examples" / "tour.ipynb", as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in cells)
    resources = {"metadata": {"path": ROOT}}
    nbclient.NotebookClient(notebook, timeout=600, resources=resources).execute()
    assert sum("image/png" in out.get("data", {}) for cell in cells for out in cell.outputs) == 3
