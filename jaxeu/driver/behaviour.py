"""What an experiment does, whatever its text says.

A compiled one is known by a digest of its traced program, with the constants that it holds. Any
other is known by its results, so a stored result is computed again and compared.
"""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import stats

from jaxeu.core.base.numerics import full_precision
from jaxeu.driver.program import Program, check_results, traced_parameters
from jaxeu.experiments.base import Experiment

NAMES = "name", "debug_info"  # parameters of an operation that do not change its result
# Code that is not deterministic is repeated so often, and has changed if its stored result lies so
# many standard deviations away. Chance alone does that about twice in 10,000 checks.
REPEATS, FAR = 8, 6.0
NEAR = 3.0  # standard deviations within which no further repeat is needed
CHANCE = 1e-5  # that one test of its mean over several seeds finds a change where there is none
ROUNDING = 4e-6  # of a result's length
TIMING = re.compile("time|second|duration|elapsed", re.I)  # in the name of an output

Results = Mapping[str, np.ndarray]


class Traced(NamedTuple):
    digest: str
    calls_python: bool  # so the digest does not cover all that it does


def traced(experiment: Experiment, x64: bool) -> Traced:
    """It covers ``simulate``; and, by their results, the methods that run as plain Python."""
    program = Program.of(experiment)

    def simulate(parameters: dict[str, Any], key: jax.Array) -> dict[str, Any]:
        own = program.kind.model_construct(None, **program.static | parameters)
        return check_results(own.simulate(key))

    with jax.enable_x64(x64), full_precision():
        given = traced_parameters(experiment), jax.random.key(0)
        jaxpr, shapes = jax.make_jaxpr(simulate, return_shape=True)(*given)
        rng = np.random.default_rng(0)
        means = {
            name: rng.uniform(0.1, 1, (2, *each.shape)).astype(
                float if program.averaged else each.dtype
            )
            for name, each in sorted(shapes.items())
        }
        with np.errstate(all="ignore"):
            summaries = {name: np.float32(a) for name, a in experiment.summarise(means).items()}
        labels = {name: np.asarray(each) for name, each in experiment.coordinates().items()}
    total, calls_python = hashlib.sha256(), False
    for part in _parts([jaxpr, sorted(shapes), summaries, labels, experiment.replicates()]):
        total.update(part)
        calls_python |= part in (b"pure_callback", b"io_callback")
    return Traced(total.hexdigest()[:16], calls_python)


def _parts(value: Any) -> Iterator[bytes]:
    if hasattr(value, "eqns"):
        yield from _parts(list(getattr(value, "consts", ())))
        yield from _program_parts(getattr(value, "jaxpr", value))
    elif isinstance(value, dict):
        yield from _parts(sorted(value.items(), key=lambda item: str(item[0])))
    elif isinstance(value, list | tuple):
        yield b"%d of" % len(value)
        for each in value:
            yield from _parts(each)
    elif hasattr(value, "__array__") and not isinstance(value, type):
        is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
        array = np.asarray(jax.random.key_data(value) if is_key else value)
        yield f"{array.dtype}{array.shape}".encode()
        yield repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
    elif not callable(value):  # such as a rule for derivatives, which is not run
        yield re.sub(r" at 0x[0-9a-f]+", "", str(value)).encode()


def _program_parts(jaxpr: Any) -> Iterator[bytes]:
    numbers: dict[Any, int] = {}

    def named(variables: Any) -> list[Any]:
        return [
            (
                each.val if hasattr(each, "val") else numbers.setdefault(each, len(numbers)),
                each.aval,
            )
            for each in variables
        ]

    yield from _parts(named([*jaxpr.constvars, *jaxpr.invars]))
    for operation in jaxpr.eqns:
        settings = {name: each for name, each in operation.params.items() if name not in NAMES}
        inputs, outputs = named(operation.invars), named(operation.outvars)
        yield from _parts([operation.primitive.name, inputs, settings, outputs])
    yield from _parts(named(jaxpr.outvars))


def changed_output(
    stored: Results, compute: Callable[[], Results], allowed: Mapping[str, float] | None = None
) -> str | None:
    """The name of an output that ``compute`` no longer gives, if there is one.

    An output may move by rounding, or by what is ``allowed`` for it. One that varies from call to
    call may move as far as it does by itself, or by any amount if its name shows it to be a time.
    """
    fresh: list[Results] = []
    doubtful = list(stored)

    def explained(name: str) -> bool:
        if any(each[name].shape != stored[name].shape for each in fresh):
            return False
        old, new = _numbers(stored[name]), np.array([_numbers(each[name]) for each in fresh])
        slack = _slack(old, (allowed or {}).get(name, 0))
        if np.linalg.norm(new - old, axis=1).min() <= slack:
            return True
        std = np.sqrt(new.var(0, ddof=1).sum()) if len(new) > 1 else 0
        if std > slack and TIMING.search(name):
            return True
        reach = FAR if len(new) == REPEATS else NEAR
        return bool(np.linalg.norm(new.mean(0) - old) <= reach * std)

    def deterministic(name: str) -> bool:
        """Whole numbers can agree three times by chance."""
        alike = all(np.array_equal(each[name], fresh[0][name], equal_nan=True) for each in fresh)
        return len(fresh) >= 3 and alike and bool((_numbers(fresh[0][name]) % 1).any())

    while doubtful and len(fresh) < REPEATS:
        fresh.append(compute())
        doubtful = [name for name in doubtful if not explained(name)]
        if settled := [*filter(deterministic, doubtful)]:
            return settled[0]
    return doubtful[0] if doubtful else None


def moved_outputs(stored: Results, fresh: Results, allowed: Mapping[str, float]) -> list[str]:
    """Those that differ by more than rounding, or than is ``allowed``."""

    def moved(name: str) -> bool:
        old, new = _numbers(stored[name]), _numbers(fresh[name])
        slack = _slack(old, allowed.get(name, 0))
        return old.shape != new.shape or bool(np.linalg.norm(new - old) > slack)

    return list(filter(moved, stored))


def has_shifted(stored: Sequence[np.ndarray], fresh: Sequence[np.ndarray]) -> bool:
    """Whether an output that is not deterministic has another mean, by a paired t test of each
    entry over the seeds. With no change, the differences are symmetric about zero."""
    gaps = np.array([_numbers(b) - _numbers(a) for a, b in zip(stored, fresh, strict=True)])
    critical = stats.t.isf(CHANCE / 2 / gaps.shape[1], len(gaps) - 1)
    errors = gaps.std(0, ddof=1) / np.sqrt(len(gaps))
    return bool(((errors > 0) & (abs(gaps.mean(0)) > critical * errors)).any())


def _slack(old: np.ndarray, allowed: float) -> float:
    return max(ROUNDING * float(np.linalg.norm(old)), allowed)


def _numbers(values: np.ndarray) -> np.ndarray:
    """What is not finite becomes a number of its own."""
    return np.nan_to_num(np.asarray(values, float).ravel(), nan=1.5, posinf=2.5, neginf=-2.5)
