"""A user's own code: which files it is, what they say, and which libraries they import."""

import ast
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.metadata import packages_distributions, version
from importlib.util import decode_source, resolve_name
from itertools import product
from pathlib import Path
from typing import NamedTuple

from jaxeu.driver.storage.manifest import digest


class Source(NamedTuple):
    texts: dict[str, str]  # a digest of each file
    code: dict[str, str]  # the same, without comments, docstrings or layout
    libraries: dict[str, str]  # the version of each that the files import


def read(modules: Sequence[str], folders: Sequence[Path]) -> Source:
    """Each module's file, and each that it imports from beside it or from ``folders``.

    Imports are read from the text, so the answer does not depend on what has run.
    """
    roots = list(folders)
    for module in modules:
        file = Path(sys.modules[module].__file__ or "")
        roots.append(file.parents[module.count(".") + (file.stem == "__init__")])
    own, imported = {module.partition(".")[0] for module in modules}, set()
    texts: dict[str, str] = {}
    waiting = list(modules)
    while waiting:
        name = waiting.pop()
        top, parent, stem = name.partition(".")[0], name.rpartition(".")[0], name.replace(".", "/")
        if top in ("jaxeu", ""):
            continue
        imported.add(top)
        waiting.append(parent)
        files = (f"{stem}.py", parent), (f"{stem}/__init__.py", name)
        for root, (path, package) in product(roots, files):
            library = root.name.endswith("-packages") and top not in own
            if not library and path not in texts and (root / path).is_file():
                texts[path] = decode_source((root / path).read_bytes())
                waiting.extend(_imports(texts[path], package))
    libraries = sorted({each for top in imported for each in _distributions().get(top, ())})
    return Source(
        {path: digest(text) for path, text in sorted(texts.items())},
        {path: digest(_without_prose(text)) for path, text in sorted(texts.items())},
        {name: version(name) for name in libraries},
    )


_distributions = cache(packages_distributions)


def _imports(text: str, package: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            parent = resolve_name("." * node.level + (node.module or ""), package)
            yield from (parent, *(f"{parent}.{alias.name}" for alias in node.names))


class _WithoutDocstrings(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else node


def _without_prose(text: str) -> str:
    return ast.unparse(_WithoutDocstrings().visit(ast.parse(text)))
