"""Digests of a user's own code, so that a store notices when it changes."""

import ast
import sys
import sysconfig
from collections.abc import Iterator
from importlib.util import decode_source, resolve_name
from pathlib import Path

from jaxeu.driver.manifest import digest


def digests(module: str) -> dict[str, str]:
    """One for the module's file, and for each file that it imports from its own folder tree.

    Imports are read from the text, so the answer does not depend on what has run.
    """
    file = Path(sys.modules[module].__file__ or "")
    root = file.parents[module.count(".") + (file.stem == "__init__")]
    # Beside an installed package lie all the other libraries.
    installed = root == Path(sysconfig.get_path("purelib")) or root.name.endswith("-packages")
    found: dict[str, str] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        top = name.partition(".")[0]
        if top == "jaxeu" or (installed and top != module.partition(".")[0]):
            continue
        stem = name.replace(".", "/")
        for path, package in (f"{stem}.py", name.rpartition(".")[0]), (f"{stem}/__init__.py", name):
            if path not in found and (root / path).is_file():
                text = decode_source((root / path).read_bytes())
                found[path] = digest(text)
                waiting.extend(_imports(text, package))
    return dict(sorted(found.items()))


def _imports(text: str, package: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            parent = resolve_name("." * node.level + (node.module or ""), package)
            yield from (parent, *(f"{parent}.{alias.name}" for alias in node.names))
