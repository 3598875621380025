"""The model for yes or no and for classes: ``fit_gp``'s ``GLM``, read as chances.

A band here is the interval for a chance. The epistemic term is about the chance's variance, so the
band shrinks as the term's root.
"""

from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, PRNGKeyArray

from jaxeu.core.base.cholesky import check_conditioning
from jaxeu.core.beliefs.glm.futures import GLMLookahead
from jaxeu.core.beliefs.glm.kernel_basis import most_inducing
from jaxeu.core.beliefs.glm.model import GLM, chances
from jaxeu.diagnosis.model import CHECKED_ROWS, Check, Outlook, folds
from jaxeu.diagnosis.problem import Problem
from jaxeu.diagnosis.response import Response
from jaxeu.fitting.latent_gp import fit_latent

FUTURES = 32
OUTPUTS = 768  # of the further rows in a future, or of its targets; its cost is their cube
LEAST_CHANCE = 1e-12


def _read(belief: GLM, x: np.ndarray) -> np.ndarray:
    """The chances and their intervals' ends, and then the aleatoric and epistemic parts."""
    parts = np.asarray(belief.uncertainty(x))[1:, :, None]
    found = np.asarray(chances(belief, x))
    return np.concatenate([found, np.broadcast_to(parts, (2, *found.shape[1:]))])


class Chances:
    def __init__(self, read: np.ndarray, response: Response) -> None:
        self.response, self.chances, (self.floor, self.term) = response, read[:3], read[3:, :, 0]
        self.outlook = Outlook(self.term[None, None], self.term[None])
        self.aleatoric = float(self.floor.mean())
        binary = response.likelihood == "binary"
        self.shown = np.ones(len(self.term), int) if binary else self.chances[0].argmax(1)
        self.chance, self.low, self.high = self.chances[:, np.arange(len(self.term)), self.shown]

    @property
    def table(self) -> pd.DataFrame:
        ends = {"low": self.low, "high": self.high}
        if self.response.likelihood == "binary":
            return pd.DataFrame({"prediction": self.chance} | ends)
        classes = self.response.classes
        each = {f"chance_{name}": self.chances[0, :, i] for i, name in enumerate(classes)}
        likeliest = {"prediction": np.array(classes, object)[self.shown], "chance": self.chance}
        return pd.DataFrame(likeliest | ends | each)

    def band(self, widths: np.ndarray) -> np.ndarray:
        share = np.clip(widths / np.maximum(self.term, LEAST_CHANCE), 0, 1)
        return (self.high - self.low) / 2 * share**0.5

    def loss(self, widths: np.ndarray) -> np.ndarray:
        return self.floor + widths


class Classified:
    def __init__(self, rng: np.random.Generator, problem: Problem) -> None:
        self.problem, self.y = problem, problem.response.y
        self.rows = self.locate(problem.places["data"].x)
        name = "bernoulli" if problem.response.likelihood == "binary" else "categorical"
        given = self.rows, self.y, name, problem.centre, problem.scale
        self.model = fit_latent(rng, problem.layout, *given)
        self.planner = self.model.condition(self.rows, self.y)
        outputs = len(problem.response.classes) - 1
        self.pool_rows = self.shortlist = OUTPUTS // outputs
        self.thinned_rows = most_inducing(outputs)
        self.outliers, self.noise_factors = np.zeros(len(self.y), bool), np.ones(1)
        self.notes, self.failures = list[str](), list[str]()
        if len(self.y) > self.thinned_rows:
            self.notes.append(f"Past {self.thinned_rows:,} rows the model is approximate.")

    def locate(self, x: np.ndarray) -> np.ndarray:
        return self.problem.centre + self.problem.scale * x[:, : len(self.problem.centre)]

    def present(self, targets: np.ndarray) -> Chances:
        return Chances(_read(self.planner, targets), self.problem.response)

    def after_labels(
        self, key: PRNGKeyArray, x: np.ndarray, targets: np.ndarray, sizes: np.ndarray
    ) -> Outlook:
        ahead, block = self.planner.__lookahead__(targets), min(len(targets), self.pool_rows)
        blocks = (
            targets.take(range(start, start + block), 0, mode="clip")
            for start in range(0, len(targets), block)
        )
        each = [check_conditioning(*_expected_terms(key, ahead, x, b, sizes)) for b in blocks]
        terms = np.hstack(each)[:, : len(targets)]
        return Outlook(terms[None], terms)

    def terms_given(self, rows: np.ndarray, count: int, places: np.ndarray) -> np.ndarray:
        belief = self.model.condition(self.rows[rows], self.y[rows], np.arange(len(rows)) < count)
        return np.asarray(belief.uncertainty(places).epistemic)[None]

    def check(self, rng: np.random.Generator) -> tuple[Check, Chances]:
        """By refits, since a row's own pseudo-label would flatter its prediction."""
        count = len(self.y)
        groups = self.rows[:, -1] if self.problem.layout.grouped else np.arange(count)
        masks = list(folds(rng, groups, 10 if count < 300 else 5))
        rows = rng.permutation(np.flatnonzero(np.any(masks, 0)))[:CHECKED_ROWS]
        rows = rows[np.argsort(self.problem.places["data"].shown.index[rows])]
        read = np.zeros((5, len(rows), len(self.problem.response.classes)))
        for out in masks:
            found = _read(self.model.condition(self.rows, self.y, ~out), self.rows[rows])
            read[:, out[rows]] = found[:, out[rows]]
        probs = np.maximum(read[0], LEAST_CHANCE)
        y, each = self.y[rows], np.arange(len(rows))
        own = probs[each, y]
        shown = np.ones_like(y) if probs.shape[1] == 2 else probs.argmax(1)
        measured, predicted = (y == shown).astype(float), probs[each, shown]
        held = (probs * (probs > own[:, None])).sum(1) < 0.95
        scores = (measured - predicted) / np.sqrt(predicted * (1 - predicted) + 0.01)
        expected = -(probs * np.log(probs)).sum(1)
        check = Check(rows, measured, predicted, held, scores, -np.log(own), expected, 0 * own)
        return check, Chances(read, self.problem.response)

    def means(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(self.planner.predict(self.locate(x)).probs)

    def cautions(self, targets: np.ndarray) -> list[str]:
        return []

    def belief(self) -> Any:
        return jax.device_get(self.planner)


@jax.jit
def _expected_terms(
    key: PRNGKeyArray, ahead: GLMLookahead, x: Array, targets: Array, sizes: Array
) -> tuple[Array, Array]:
    rollout = partial(ahead.rollout, x=x, targets=targets, sizes=sizes)
    terms, amplified = jax.lax.map(rollout, jax.random.split(key, FUTURES))
    return terms.mean(0), amplified.max()
