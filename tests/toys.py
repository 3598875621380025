"""Experiments as users write them, with answers that are known."""

import os
import time
from functools import cached_property
from pathlib import Path
from typing import Annotated, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import AfterValidator, Field

import jaxeu as eu


def draw(seed):
    """The number that these experiments get from a seed."""
    with jax.enable_x64(True):
        key = jax.random.fold_in(jax.random.fold_in(jax.random.key(0), seed), 0)
        return float(jax.random.uniform(key))


class Line(eu.Experiment):
    """A line through $a_ random^$ intercept."""

    outputs: ClassVar = {"y": ("x",), "table": ("x", "column"), "high": (), "count": (), "log": ()}
    static = frozenset({"points"})

    slope: float = 1.0
    points: int = 3
    offsets: list[float] = [0.0, 1.0]  # noqa: RUF012
    note: str = ""

    def coordinates(self):
        return {"x": [10 * i for i in range(self.points)]}

    def simulate(self, key):
        if self.note == "broken":
            raise OSError("the [bold] instrument is broken")
        start = jax.random.uniform(key)
        y = start + self.slope * 10 * jnp.arange(self.points)
        table = y[:, None] + jnp.asarray(self.offsets)
        log = jnp.log(start + self.slope)
        return {"y": y, "table": table, "high": start > 0.5, "count": self.points, "log": log}


class Plain(eu.Experiment):
    outputs: ClassVar = {"value": ()}
    compiled = False

    divisor: int = 1
    pause: float = 0.0

    def simulate(self, key):
        time.sleep(self.pause)
        if os.environ.get("FLAKY") == str(self.divisor):
            raise RuntimeError("the disk hiccuped")
        return {"value": float(jax.random.uniform(key)) / self.divisor}


class Fussy(eu.Experiment):
    """Raises while its compiled program runs."""

    outputs: ClassVar = {"value": ()}

    level: int = 0

    def simulate(self, key):
        def check(level):
            if level == 2:
                raise RuntimeError("not two")
            return np.int32(level)

        shape = jax.ShapeDtypeStruct((), np.int32)
        return {"value": jax.pure_callback(check, shape, self.level, vmap_method="sequential")}


class Awkward(eu.Experiment):
    """Pydantic's features, which a parameter may not survive."""

    outputs: ClassVar = {"value": ()}

    side: float = 1.0
    double: float = Field(default_factory=lambda given: 2 * given["side"])
    percent: Annotated[float, AfterValidator(lambda value: value / 100)] = 0.0
    whole: int = 0

    @cached_property
    def area(self):
        return self.side**2

    def replicates(self):
        return 1 + 0 // int(self.area)

    def simulate(self, key):
        return {"value": self.area + self.whole}


def shrinking(key, task, power=1.0, loud=None):
    """An estimator that passes the usual validation: it falls with more data."""
    if loud:
        print("training")
        os.write(1, b"as a native library would")
    return np.full(len(task.queries), len(task.y) ** -power)


def regression_only(key, task):
    return np.full(len(task.queries), task.noise_variance * 2)


def line(x, y, seed):
    """Least squares, as a model for diagnose. It may log its fits, and fail after so many."""
    if log := os.environ.get("TOY_FITS"):
        with open(log, "a") as file:
            file.write(f"{os.getpid()}\n")
        if len(Path(log).read_text().split()) > int(os.environ.get("TOY_MOST_FITS", 10**6)):
            raise RuntimeError("the power failed")

    def design(x):
        return np.c_[x.select_dtypes("number"), np.ones(len(x))]

    weights = np.linalg.lstsq(design(x), y)[0]
    return lambda x: design(x) @ weights + float(os.environ.get("TOY_OFFSET", 0))
