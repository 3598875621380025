import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import jaxeu

# From the top down, each with the libraries that it is the first to use.
LAYERS = {
    "core": {"jax", "jaxlib", "jaxtyping", "numpy", "scipy"},
    "tables": {"clevercsv", "pandas", "pyarrow", "python_calamine"},
    "design": {"sklearn"},
    "fitting": set(),
    "forecasting": set(),
    "learners": {"flax", "optax"},
    "curiosity": set(),
    "experiments": {"pydantic"},
    "driver": {"filelock", "joblib", "submitit", "xarray"},
    "comparing": set(),
    "refitting": {"cloudpickle"},
    "diagnosis": set(),
    "auditing": set(),
    "report": {"jinja2", "matplotlib"},
    "cli": {"platformdirs", "rich", "typer"},
}
# A diagnosis prints as its summary, which its ``__repr__`` imports when it is called.
UPWARD = {"result.py": "jaxeu.report.diagnosis.summary.Summary"}
PACKAGE = Path(jaxeu.__file__).parent


def imports(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{file} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_every_folder_is_a_layer():
    assert {file.parent.name for file in PACKAGE.glob("*/__init__.py")} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_from_above(layer):
    allowed = set(sys.stdlib_module_names)
    for name in list(LAYERS)[: list(LAYERS).index(layer) + 1]:
        allowed |= {f"jaxeu.{name}"} | LAYERS[name]
    for file in (PACKAGE / layer).rglob("*.py"):
        for name in imports(file):
            if layer == "diagnosis" and name == UPWARD.get(file.name):
                continue
            parts = name.split(".")
            assert {parts[0], ".".join(parts[:2])} & allowed, f"{file.name} imports {name}"
            assert "_src" not in parts


def test_no_folder_has_over_18_files():
    for init in PACKAGE.rglob("__init__.py"):
        files = [each for each in init.parent.iterdir() if each.is_file() and each.suffix != ".so"]
        assert len(files) <= 18, init.parent


def test_tables_and_regions_need_no_jax():
    for file in [*(PACKAGE / "tables").glob("*.py"), *(PACKAGE / "design").glob("*.py")]:
        assert not [name for name in imports(file) if re.match(r"jax\b|jaxeu\.core", name)], file


def test_only_the_core_asks_a_belief_for_its_lookahead():
    users = [file for file in PACKAGE.rglob("*.py") if "__lookahead__" in file.read_text("utf-8")]
    assert {file.relative_to(PACKAGE).parts[0] for file in users} == {"core"}


def test_the_cores_packages_import_only_from_earlier_ones():
    order = ["base", "measures", "beliefs", "planning", "paper"]
    assert {file.parent.name for file in PACKAGE.glob("core/*/__init__.py")} == set(order)
    for place, package in enumerate(order):
        for file in (PACKAGE / "core" / package).rglob("*.py"):
            used = {name.split(".")[2] for name in imports(file) if name.startswith("jaxeu.")}
            assert used <= set(order[: place + 1]), file


def test_no_module_reaches_into_anothers_private_members():
    for file in PACKAGE.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(file.read_text(encoding="utf-8"))))
        own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        own |= {getattr(n.target, "id", "") for n in nodes if isinstance(n, ast.AnnAssign)}
        own |= {"_asdict", "_make", "_replace"}  # a NamedTuple's
        reached = {
            node.attr
            for node in nodes
            if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") != "self"
        }
        reached |= {name.rpartition(".")[2] for name in imports(file)}
        assert not {name for name in reached - own if re.match("_[a-z]", name, re.I)}, file


def python(code):
    return subprocess.run([sys.executable, "-c", code], check=True, text=True, capture_output=True)


def test_the_core_loads_only_jax_and_changes_no_setting():
    loaded = python(
        "import sys, jaxeu as eu; assert 'jax' not in sys.modules\n"
        "import jax; before = dict(jax.config.values)\n"
        "eu.problems.amplitude(), eu.decompose(eu.Categorical(probs=[[1, 0], [0, 1]]))\n"
        "assert before.items() <= jax.config.values.items(); print(*sys.modules)"
    ).stdout.split()
    by_jax = {"cloudpickle", "filelock"}
    assert not (set().union(*LAYERS.values()) - LAYERS["core"] - by_jax) & set(loaded)


def test_help_does_not_wait_for_jax():
    assert "jax" not in python("import sys, jaxeu.cli.main; print(*sys.modules)").stdout.split()
