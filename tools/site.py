"""MkDocs' hooks, which add the pages at the repository's root, and each module's docstrings."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from mkdocs.structure.files import File, Files

from jaxnative import ops
from tools.generate.reference import MODULES, public_members, signature_of

ROOT = Path(__file__).parents[1]
_ROOT_PAGES = {"README.md": "index.md", "CHANGELOG.md": "", "CONTRIBUTING.md": ""}
_SECTION = re.compile(r"(Args|Attributes|Returns|Raises):\n")


def _markdown(docstring: str) -> Iterator[str]:
    """A paragraph at a time. An example becomes code, and a section of names a list."""
    for paragraph in docstring.split("\n\n"):
        if paragraph.startswith(">>>"):
            yield f"```python\n{paragraph}\n```"
        elif section := _SECTION.match(paragraph):
            body = re.sub(r"(?m)^    (\*{0,2}\w+):", r"- `\1`:", paragraph[section.end() :])
            yield from (f"**{section[1]}**", re.sub("(?m)^ +", "", body))
        else:
            yield paragraph


def _page(module: ModuleType) -> str:
    parts = [f"# {module.__name__}", *_markdown(inspect.getdoc(module) or "")]
    members = sorted(ops._namespace.declared.items()) if module is ops else public_members(module)
    for name, member in members:
        parts += [f"## `{name}`", signature_of(name, member)]
        parts += _markdown(inspect.getdoc(member) or "")
    return "\n\n".join(parts)


def on_config(config: Any) -> None:
    reference = next(each["Reference"] for each in config.nav if "Reference" in each)
    reference += [f"{module.__name__}.md" for module in (ops, *MODULES)]


def on_files(files: Files, config: Any) -> None:
    pages = {f"{module.__name__}.md": _page(module) for module in (ops, *MODULES)}
    for source, name in _ROOT_PAGES.items():
        text = (ROOT / source).read_text("utf-8").replace("](docs/", "](")
        pages[name or source] = re.sub(r"\[([^]]+)\]\(examples/[^)]+\)", r"\1", text)
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))


def on_page_markdown(markdown: str, **_: Any) -> str:
    return markdown.replace("](../", "](")
