"""Writes reference.md from the public names' signatures and docstrings."""

import inspect
import re
from pathlib import Path

import jaxeu

MODULES = jaxeu, jaxeu.kernels, jaxeu.problems, jaxeu.curiosity
PAGE = Path(__file__).with_name("reference.md")
TOP = """\
# API reference

Every public name. `make docs` writes this page from the docstrings, so edit those.
"""


def arguments(function):
    """Its signature without annotations, whose text changes with the packages' versions."""
    kept = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name not in ("self", "parent") and not each.name.startswith("_")
    ]
    return str(inspect.Signature(kept))


def markdown(docstring):
    for paragraph in inspect.cleandoc(docstring or "").replace("``", "`").split("\n\n"):
        if paragraph.startswith(">>>"):
            paragraph = f"```pycon\n{paragraph}\n```"
        elif paragraph == "Example::":
            paragraph = "*Example:*"
        elif paragraph.startswith(("Returns:", "Raises:")):
            heading, _, text = " ".join(paragraph.split()).partition(": ")
            paragraph = f"*{heading}:* " + re.sub(r"^(\w+Error): ", r"`\1` ", text)
        elif paragraph.startswith(("Args:", "Attributes:")):
            paragraph = re.sub(r"\n    (\S[^:]*):", r"\n- `\1`:", paragraph.partition(":")[2])
            paragraph = paragraph.replace("\n        ", "\n  ").strip()
        if paragraph:
            yield paragraph


def methods(kind):
    """Its own, and those inherited from within the package."""
    ours = [base for base in reversed(kind.__mro__) if base.__module__.startswith("jaxeu")]
    members = {name: member for base in ours for name, member in vars(base).items()}
    for name, member in members.items():
        if name.startswith("_") or name == "keeps_float64":
            continue
        if isinstance(member, property):
            yield name, member.__doc__
        elif isinstance(member, classmethod):
            yield name + arguments(getattr(kind, name)), member.__doc__
        elif inspect.isfunction(member):
            yield name + arguments(member), member.__doc__


def entry(name, thing):
    is_protocol = getattr(thing, "_is_protocol", False)
    yield f"### `{name}{'' if is_protocol else arguments(thing)}`"
    yield from markdown(thing.__doc__)
    for call, docstring in methods(thing) if inspect.isclass(thing) else ():
        yield f"**`.{call}`**"
        yield from markdown(docstring)


def reference():
    paragraphs = [TOP.strip()]
    for module in MODULES:
        paragraphs.append(f"## `{module.__name__}`")
        for name in sorted(module.__all__, key=str.lower):
            if not inspect.ismodule(thing := getattr(module, name)):
                paragraphs += entry(name, thing)
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
