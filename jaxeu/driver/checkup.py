"""Holds this machine's answers to known right ones, and measures its speed, for ``jaxeu doctor``.

The right values are from dense NumPy, and ``tests/driver/test_checkup.py`` derives them again.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxeu.core.measures.decomposition import decompose
from jaxeu.core.measures.laws import Categorical, Normal
from jaxeu.core.paper.gp_problems import amplitude, lengthscale
from jaxeu.driver.chunks import Job, Line
from jaxeu.driver.compute import Precision, job_for
from jaxeu.driver.estimate import time_calls
from jaxeu.driver.storage.store import reason
from jaxeu.experiments.paper.collapse import Collapse
from jaxeu.experiments.paper.strict_increase import StrictIncrease

TOLERANCE = {"float64": 1e-8, "float32": 1e-5}  # nats

X, Y = [-2.5, -1.0, 0.3, 1.7, 2.8], [0.4, -0.9, 0.2, 1.3, 0.8]
# Each with its right value.
CASES: dict[str, tuple[Callable[[], Any], list[float]]] = {
    "categorical members": (
        lambda: decompose(Categorical(probs=[[0.9, 0.1], [0.1, 0.9]])),
        [0.69314718056, 0.325082973391, 0.368064207168],
    ),
    "a narrow normal in a wide one": (
        lambda: decompose(Normal([0.7, 0.0], [1e-4, 3.0]), weights=[0.3, 0.7]),
        [0.0351405716892, -0.575134976321, 0.61027554801],
    ),
    "a GP mixture": (
        lambda: lengthscale().condition(X, Y).uncertainty(4.0),
        [1.23660599215, 1.21341723475, 0.0231887574051],
    ),
    "the value of three labels": (
        lambda: amplitude().condition(X, Y).value([2.9, 4.0, 7.0], 4.0).value,
        [-0.000421814356322, 0.0107385282948, 0.00159189872803],
    ),
}
CONTEXTS = 64
# The mean term at each size, over seed 0's first contexts. Each precision draws its own.
FIGURE_1 = {
    "float64": [0.011836316523, 0.011944375032, 0.012325623177, 0.013048853086, 0.01414438066],
    "float32": [0.011381284456, 0.011558889214, 0.012041836728, 0.012645604679, 0.014029392944],
}
FIGURE_3 = Collapse(steps=200)
SEEDS = 1024  # enough work to fill an accelerator; only a little of it is done


class Check(NamedTuple):
    name: str
    precision: Precision
    passed: bool
    error: float | None  # the greatest, in nats
    problem: str | None = None  # why there is no error to give


class Rate(NamedTuple):
    name: str
    precision: Precision
    per_second: float
    unit: str
    lanes: int  # on each device
    compile_seconds: float


def precisions() -> list[Precision]:
    return ["float32"] if jax.default_backend() == "tpu" else ["float64", "float32"]


def findings() -> Iterator[Check | Rate]:
    """As each is made. One that raises becomes a failed check, and the rest go on."""
    for precision in precisions():
        for name, (answer, right) in CASES.items():
            yield from _guarded(name, precision, _case(name, precision, answer, right))
        yield from _guarded("Figure 1", precision, _figure_1(precision))
    yield from _guarded("Figure 3", "float32", _figure_3())


def _guarded(name: str, precision: Precision, found: Iterator[Any]) -> Iterator[Check | Rate]:
    try:
        yield from found
    except Exception as error:
        yield Check(name, precision, False, None, reason(error))


def _compared(name: str, precision: Precision, answer: Any, right: list[float]) -> Check:
    error = float(abs(np.asarray(answer, np.float64) - right).max())
    if not np.isfinite(error):
        return Check(name, precision, False, None, "the answer is not finite")
    return Check(name, precision, error <= TOLERANCE[precision], error)


def _case(
    name: str, precision: Precision, answer: Callable[[], Any], right: list[float]
) -> Iterator[Check]:
    with jax.enable_x64(precision == "float64"):
        found = answer()
    yield _compared(name, precision, found, right)


def _figure_1(precision: Precision) -> Iterator[Check | Rate]:
    """Through the driver, which takes batched paths that single calls never reach."""
    experiment = StrictIncrease()
    jobs = [Job(experiment, [0], CONTEXTS), job_for(experiment, np.arange(SEEDS))]
    line = Line(jobs, (), precision == "float64")
    rate = _rate("Figure 1", precision, line, 1, "contexts")
    first = next(line.averages(lambda _: None))["epistemic"][0]
    yield _compared("a batch of Figure 1's contexts", precision, first, FIGURE_1[precision])
    yield rate


def _figure_3() -> Iterator[Rate]:
    line = Line([job_for(FIGURE_3, np.arange(SEEDS))], (), False)
    yield _rate("Figure 3", "float32", line, FIGURE_3.members * FIGURE_3.steps, "members' steps")


def _rate(name: str, precision: Precision, line: Line, work: int, unit: str) -> Rate:
    """``work`` is that of one replicate, counted in ``unit``."""
    compiling, seconds, _ = time_calls(line)
    return Rate(name, precision, work / seconds, unit, line.width.lanes, compiling)
