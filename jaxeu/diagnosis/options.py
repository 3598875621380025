"""What the user said about the columns and the budgets, checked."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

from jaxeu.design.costs import positive
from jaxeu.design.ranges import Ranges
from jaxeu.refitting.imputation import Accepts
from jaxeu.tables.columns import name_key

MAX_PROBES, MAX_RESPONSES = 256, 10
MAX_MORE = 10**9


class Uses(NamedTuple):
    responses: Sequence[str]
    inputs: Sequence[str] | None = None
    log: Sequence[str] = ()
    category: Sequence[str] = ()
    likelihood: str | None = None
    group: str | None = None
    error: str | None = None
    cost: str | float | None = None
    ranges: Ranges | None = None
    constraints: Sequence[str] = ()
    refitted: bool = False  # whether there is a user's model
    classifies: bool | None = None  # if that model says
    accepts: Accepts | None = None  # whether it can be fitted to some rows


class Budgets(NamedTuple):
    more: int | None = None
    probes: int | None = None
    tolerances: Any = None  # once checked, one for each response
    budget: float | None = None
    repeats: bool | None = None
    seed: int = 0
    seconds: float | None = None  # for a model's refits
    workers: int | None = None

    def checked(self, responses: Sequence[str], arrays: bool) -> "Budgets":
        """An experiment can be run again, but a row of an array has only one label."""
        if not 1 <= len(set(map(name_key, responses))) == len(responses) <= MAX_RESPONSES:
            raise ValueError(f"give from 1 to {MAX_RESPONSES} responses, each once")
        if self.budget is not None and not positive(self.budget):
            raise ValueError(f"budget is {self.budget!r}; give a positive cost, or number of runs")
        if self.seconds is not None and not positive(self.seconds):
            raise ValueError(
                f"the time budget is {self.seconds!r}; give a positive number of seconds"
            )
        if self.repeats not in (True, False, None):
            raise ValueError(f"repeats must be True or False, but is {self.repeats!r:.60}")
        return self._replace(
            more=None if self.more is None else _within(self.more, "more", 1, MAX_MORE),
            probes=None if self.probes is None else _within(self.probes, "probes", 1, MAX_PROBES),
            tolerances=_tolerances(self.tolerances, responses),
            repeats=not arrays if self.repeats is None else bool(self.repeats),
            workers=None if self.workers is None else _within(self.workers, "workers", 1, 1024),
            seed=_within(self.seed, "seed", 0, 2**32 - 1),
        )


def _within(value: Any, name: str, least: int, most: int) -> int:
    value = value.item() if getattr(value, "shape", None) == () else value
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name} must be a whole number, {least} or more, but is {value!r:.60}")
    if int(value) > most:
        raise ValueError(f"{name} is {value:,}, but the limit is {most:,}")
    return int(value)


def _tolerances(given: Any, responses: Sequence[str]) -> list[float | None]:
    if given is None:
        return [None] * len(responses)
    if isinstance(given, Mapping):
        named = {name_key(name): value for name, value in given.items()}
        if strangers := named.keys() - set(map(name_key, responses)):
            raise ValueError(f"tolerance names {min(strangers)!r}, which is not a response")
        given = [named.get(name_key(name)) for name in responses]
    each = list(given) if isinstance(given, list | tuple) else [given]
    if len(each) != len(responses):
        raise ValueError("give one tolerance for each response, in the same order")
    if bad := [value for value in each if value is not None and not positive(value)]:
        raise ValueError(f"tolerance is {bad[0]!r}; give a positive half-width")
    return [value and float(value) for value in each]
