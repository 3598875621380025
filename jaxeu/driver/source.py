"""Digests of a user's own code, so that a store notices when it changes."""

import ast
import sys
from collections.abc import Iterator, Sequence
from importlib.util import decode_source, resolve_name
from itertools import product
from pathlib import Path

from jaxeu.driver.storage.manifest import digest


def digests(modules: Sequence[str], folders: Sequence[Path]) -> dict[str, str]:
    """One for each module's file, and for each that it imports from beside it or from ``folders``.

    Imports are read from the text, so the answer does not depend on what has run.
    """
    roots = list(folders)
    for module in modules:
        file = Path(sys.modules[module].__file__ or "")
        roots.append(file.parents[module.count(".") + (file.stem == "__init__")])
    own = {module.partition(".")[0] for module in modules}
    found: dict[str, str] = {}
    waiting = list(modules)
    while waiting:
        name = waiting.pop()
        top, parent, stem = name.partition(".")[0], name.rpartition(".")[0], name.replace(".", "/")
        if top in ("jaxeu", ""):
            continue
        waiting.append(parent)
        files = (f"{stem}.py", parent), (f"{stem}/__init__.py", name)
        for root, (path, package) in product(roots, files):
            library = root.name.endswith("-packages") and top not in own
            if not library and path not in found and (root / path).is_file():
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
