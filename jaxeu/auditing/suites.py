"""Finds problems by name. A suite has a version, within which its data never change."""

from collections.abc import Sequence
from typing import Any

from jaxeu.auditing import basic, labels
from jaxeu.auditing.problem import Problem
from jaxeu.experiments.parameters import nearest
from jaxeu.experiments.registry import looked_up

PROBLEMS = {each.name: each for each in (*basic.PROBLEMS, *labels.PROBLEMS)}
SUITES = {"basic": basic.PROBLEMS, "labels": labels.PROBLEMS, "all": (*PROBLEMS.values(),)}
TITLES = {"basic": f"basic v{basic.VERSION}", "labels": f"labels v{labels.VERSION}", "own": "own"}


def find(problem: Any) -> Problem:
    """The problem for a built-in name, for ``module:name``, or for the problem itself."""
    found = looked_up(problem, PROBLEMS, "problem", "MODULE:NAME")
    if not isinstance(found, Problem):
        raise ValueError(
            f"{problem!r:.60} is a {type(found).__name__}, not a jaxeu.AuditProblem; "
            "name the problem itself"
        )
    return found


def chosen(suite: str, problems: Any) -> list[Any]:
    """Each once, as ``find`` takes it. Among ``problems``, a suite's name stands for all of it."""
    if suite not in SUITES:
        raise ValueError(f"there is no suite {suite!r}. {nearest(suite, SUITES)}")
    by_name: dict[str, Any] = {}
    for entry in [problems] if isinstance(problems, str | Problem) else problems or [suite]:
        whole: Sequence[Problem] = SUITES.get(entry, ()) if isinstance(entry, str) else ()
        members: list[Any] = [problem.name for problem in whole]
        for each in members or [entry]:
            problem = find(each)
            if find(by_name.setdefault(problem.name, each)) is not problem:
                raise ValueError(f"two problems are named {problem.name!r}; rename one")
    return list(by_name.values())
