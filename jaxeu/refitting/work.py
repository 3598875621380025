"""All that the refits of one model need, and the experiment that makes one of them."""

import pickle
import time
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import PRNGKeyArray

from jaxeu.experiments.base import Experiment
from jaxeu.experiments.registry import imported
from jaxeu.forecasting.subsamples import FRACTIONS, Subsample, Subsampler, subsamples
from jaxeu.refitting.user_model import Inputs, UserModel


class InWorld(NamedTuple):
    """A fit to the data, and to the first ``added`` of the runs or of the further rows."""

    world: int
    source: Literal["runs", "rows"]
    added: int


Refit = Subsample | InWorld
WHOLE = InWorld(0, "runs", 0)  # the data alone


class Work(NamedTuple):
    """``x`` starts with the data's rows, and then has those that the worlds label."""

    model: UserModel
    x: Inputs
    y: pd.Series
    lines: np.ndarray  # where the data's rows stand in the user's table
    examples: np.ndarray | None  # a row of each class
    drawn: np.ndarray  # [worlds, further]: labels, or the numbers of classes
    further: dict[str, np.ndarray]  # the positions of the "runs", and of the "rows", among those
    counts: dict[str, list[int]]  # of each, after which the model is refitted
    world_targets: np.ndarray  # positions in ``x``, as are the ``targets``
    targets: np.ndarray
    sampler: Subsampler
    most_folds: int
    x64: bool  # the caller's setting of JAX

    def refits(self, rounds: int) -> list[Refit]:
        """Each round has one fold of a cross-validation, at every size, and one world."""
        folds = min(rounds, self.most_folds)
        shuffles = max(1, rounds // 10)
        found: list[Refit] = [
            each for fraction in FRACTIONS for each in subsamples(folds, shuffles, fraction)
        ]
        sources: tuple[Literal["runs", "rows"], ...] = "runs", "rows"
        for source in sources:
            found += [InWorld(w, source, n) for n in self.counts[source] for w in range(rounds)]
        return found

    def size(self, refit: Refit) -> float:
        """Over the data's."""
        return refit.fraction if isinstance(refit, Subsample) else 1 + refit.added / len(self.y)

    def predict(self, refit: Refit) -> np.ndarray:
        """At the validated rows, or in a world at its targets. ``WHOLE`` adds all the targets."""
        if isinstance(refit, Subsample):
            rows, at, further = self.sampler.training(refit), self.sampler.scored, np.zeros(0, int)
            seed = (self.sampler.seed + 1 + refit.shuffle * refit.folds + refit.fold) % 2**31
        else:  # one seed, so that a world's change is not that of the model's own luck
            rows, seed = np.arange(len(self.y)), self.sampler.seed % 2**31
            at = np.r_[self.world_targets, self.targets] if refit == WHOLE else self.world_targets
            further = self.further[refit.source][: refit.added]
        rows = rows[self.lines[rows].argsort()]
        y = self.y.iloc[rows]
        if isinstance(refit, InWorld) and refit.added:
            drawn = self.drawn[refit.world, further]
            added = pd.Series(drawn) if self.examples is None else self.y.iloc[self.examples[drawn]]
            y = pd.concat([y, added])
        x, y = self._rows(np.r_[rows, len(self.y) + further]), y.rename(self.y.name)
        labels = y.reset_index(drop=True) if isinstance(x, pd.DataFrame) else np.array(y)
        classes = None if self.examples is None else np.asarray(self.y.iloc[self.examples])
        try:
            with jax.enable_x64(self.x64):
                return self.model.predict(x, labels, self._rows(at), seed, classes)
        except Exception as error:
            cause = f"{type(error).__name__}: {' '.join(str(error).split()):.300}"
            if isinstance(refit, Subsample):
                cause += (
                    " (It must work on a quarter of the rows, and on categories that those lack.)"
                )
            where = _described(refit, len(rows))
            raise ValueError(f"{self.model.name} failed in {where}: {cause}") from error

    def _rows(self, positions: np.ndarray) -> Inputs:
        """A copy, so that a model which scales its inputs in place spoils nothing."""
        if isinstance(self.x, pd.DataFrame):
            return self.x.iloc[positions].reset_index(drop=True)
        return self.x[positions]


def _described(refit: Refit, rows: int) -> str:
    if isinstance(refit, Subsample):
        return f"the refit on a subsample of {rows:,} rows (fold {refit.fold + 1} of {refit.folds})"
    if refit == WHOLE:
        return f"the refit on all {rows:,} rows"
    return f"the refit on all {rows:,} rows and {refit.added:,} simulated {refit.source}"


# By file. This process uses the caller's own objects, which need not be ones that can be pickled.
IN_MEMORY: dict[str, Work] = {}


@lru_cache(1)
def _unpickled(file: str) -> Work:
    return pickle.loads(Path(file).read_bytes())


class Refitting(Experiment):
    """One refit of a user's model, for diagnose.

    Manifests record this class by module and name, so it may not be moved or renamed.
    """

    compiled = False
    outputs: ClassVar = {"prediction": ("row", "column"), "seconds": ()}

    file: str  # that holds the ``Work``
    source: str | None  # of the model, if its module is the user's own
    refit: Refit

    def __named_modules__(self) -> list[str]:
        if self.source is None:
            return []
        imported(self.source)  # which a Slurm job has not done yet
        return [self.source.partition(":")[0]]

    def simulate(self, key: PRNGKeyArray) -> dict[str, Any]:
        work = IN_MEMORY[self.file] if self.file in IN_MEMORY else _unpickled(self.file)
        began = time.perf_counter()
        return {"prediction": work.predict(self.refit), "seconds": time.perf_counter() - began}
