"""Runs a model's refits as a sweep: within a time budget, in parallel, resumed, or on Slurm."""

import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import cloudpickle
import joblib
import numpy as np

from jaxeu.core.base.progress import steps
from jaxeu.driver.behaviour import changed_output
from jaxeu.driver.chunks import Advance, cores
from jaxeu.driver.storage.files import write_whole
from jaxeu.driver.storage.manifest import Manifest
from jaxeu.driver.storage.rows import Rows
from jaxeu.driver.storage.store import Store
from jaxeu.driver.storage.survey import survey
from jaxeu.driver.sweep import fill, plan
from jaxeu.driver.sweep_file import SweepFile
from jaxeu.forecasting.subsamples import FRACTIONS, Subsample
from jaxeu.refitting.work import IN_MEMORY, WHOLE, Refit, Refitting, Work

ROUNDS, USUAL_ROUNDS = (3, 5, 10, 20, 30), 10  # only a stated budget buys more than the usual
USUAL_SECONDS = 600.0
START_SECONDS = 4.0  # that new processes take to import their libraries
MOST_WORKERS = 8  # by default, since each holds a copy of the data and the model
LONG_SECONDS = 30.0  # a job that takes longer is announced
WITNESS = Subsample(ROUNDS[0], 0, 0, FRACTIONS[0])  # the quick refit that shows a store is fresh


class Cluster(NamedTuple):
    submit: Callable[[Store], None]  # queues a store's missing units
    folders: Sequence[Path]  # in which its jobs seek the model's module


class Running(NamedTuple):
    """The user's options."""

    seconds: float | None = None
    workers: int | None = None
    store: Path | None = None
    cluster: Cluster | None = None


class QueuedError(Exception):
    """The refits wait for a cluster, so there is no answer yet."""


class Refitted(NamedTuple):
    predictions: dict[Refit, np.ndarray]
    rounds: int
    over_budget: bool  # if even the fewest rounds were


def run_refits(work: Work, running: Running) -> Refitted | None:
    """None if they wait for the cluster."""
    with _opened(work, running) as refits:
        first: list[Refit] = [WHOLE, WITNESS] if running.store else [WHOLE]
        refits.clear_if_stale()
        rounds, over_budget = USUAL_ROUNDS, False
        if running.cluster:
            if refits.missing([*first, *work.refits(rounds)]):
                refits.write_work()
                running.cluster.submit(refits.store)
                return None
        else:
            refits.compute(first, lambda _: None)
            seconds = float(refits.results([WHOLE])[WHOLE].outputs["seconds"][0])
            workers = running.workers or min(cores(), MOST_WORKERS)
            most = ROUNDS[-1] if running.seconds else USUAL_ROUNDS
            affordable = [
                count
                for count in ROUNDS
                if count <= most
                and _duration(work, work.refits(count), seconds, workers).seconds
                <= (running.seconds or USUAL_SECONDS)
            ]
            rounds, over_budget = max(affordable, default=ROUNDS[0]), not affordable
            if missing := refits.missing(work.refits(rounds)):
                _compute(refits, missing, _duration(work, missing, seconds, workers))
        found = refits.results([WHOLE, *work.refits(rounds)])
        refits.file.unlink(missing_ok=True)  # it is a copy of the user's data
    predictions = {refit: rows.outputs["prediction"][0] for refit, rows in found.items()}
    return Refitted(predictions, rounds, over_budget)


class Duration(NamedTuple):
    seconds: float
    processes: int


def _duration(work: Work, refits: Sequence[Refit], whole: float, workers: int) -> Duration:
    """A fit's time is taken to go as its rows, from the seconds of a fit to the ``whole`` data."""
    serial = whole * sum(map(work.size, refits))
    workers = min(workers, len(refits))
    return min(Duration(serial, 1), Duration(START_SECONDS + serial / workers, workers))


def _compute(refits: "Refits", missing: list[Refit], duration: Duration) -> None:
    name = refits.work.model.name
    if duration.seconds > LONG_SECONDS:
        logging.getLogger("jaxeu").warning(
            "Refitting %s %d times, %d at once, should take about %s (hours:minutes:seconds).",
            *(name, len(missing), duration.processes, timedelta(seconds=round(duration.seconds))),
        )
    advance = steps(f"refits of {name}", len(missing))
    missing = sorted(missing, key=refits.work.size, reverse=True)  # so none is left to end alone
    if duration.processes > 1:
        # A model that cannot go to other processes runs here, and one that fails then says why.
        with suppress(Exception):
            refits.write_work()
            refits.compute(missing, advance, duration.processes)
    refits.compute(missing, advance)


class Refits:
    """The store of one ``Work``. Each refit is a unit of its own."""

    def __init__(self, work: Work, file: Path, running: Running) -> None:
        self.work, self.file, self.running = work, file, running
        self.store = Store(file.with_name(self._planned([WHOLE]).definition.fingerprint))

    def _planned(self, refits: Sequence[Refit]) -> Manifest:
        source = self.work.model.source
        module = source and sys.modules[source.partition(":")[0]]
        own = "-packages" not in (getattr(module, "__file__", None) or "-packages")
        sweep = SweepFile(
            experiment=f"{Refitting.__module__}:{Refitting.__name__}",
            seeds=1,
            parameters={"file": str(self.file), "source": source if own else None},
            grid={"refit": [*dict.fromkeys(refits)]},
        )
        cluster = self.running.cluster
        return plan(sweep, cluster.folders if cluster else (), here=not cluster)

    def results(self, refits: Sequence[Refit]) -> dict[Refit, Rows]:
        """Those that are stored."""
        wanted = self._planned(refits)
        each = zip(dict.fromkeys(refits), wanted.units(), strict=True)
        found = {refit: self.store.read(wanted, unit).rows for refit, unit in each}
        return {refit: rows for refit, rows in found.items() if rows is not None}

    def missing(self, refits: Sequence[Refit]) -> list[Refit]:
        self.store.widen(self._planned(refits))
        stored = self.results(refits)
        return [refit for refit in refits if refit not in stored]

    def compute(self, refits: Sequence[Refit], advance: Advance, processes: int = 1) -> None:
        self.store.widen(wanted := self._planned(refits))
        before = survey(self.store, wanted, wanted.units())
        fill(self.store, wanted, before, advance, processes=processes, strict=True)

    def write_work(self) -> None:
        write_whole(self.file, cloudpickle.dumps(self.work))

    def clear_if_stale(self) -> None:
        """A model may depend on files that no digest covers, so one stored refit is made again."""
        if (rows := self.results([WITNESS]).get(WITNESS)) is None:
            return
        stored = {"prediction": rows.outputs["prediction"][0]}
        if changed_output(stored, lambda: {"prediction": self.work.predict(WITNESS)}):
            self.store.clear()


@contextmanager
def _opened(work: Work, running: Running) -> Iterator[Refits]:
    with TemporaryDirectory() as temporary:
        file = Path(temporary, "work.pickle")
        if running.store:
            file = running.store.resolve() / f"{_digest(work)}.pickle"
        IN_MEMORY[str(file)] = work
        try:
            yield Refits(work, file, running)
        finally:
            del IN_MEMORY[str(file)]


def _digest(work: Work) -> str:
    """Of the data and the model. The sweep adds the source of a model that is named."""
    try:
        model = work.model.source or cloudpickle.dumps(work.model.given)
    except Exception as error:
        raise ValueError(
            f"{work.model.name} cannot be pickled ({error}), so its refits cannot be stored; name "
            "it as MODULE:NAME, or leave out store"
        ) from None
    return joblib.hash([model, work[1:]])
