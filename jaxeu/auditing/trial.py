"""One estimator on one problem, as an experiment for the driver."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxeu.auditing import exact, problems
from jaxeu.auditing.problems import NOISE_VARIANCE, PLACES, PROBLEMS
from jaxeu.core.base import checks
from jaxeu.core.measures.decomposition import Uncertainty, decompose
from jaxeu.core.measures.laws import BuiltIn, Categorical, Law, Normal
from jaxeu.core.measures.mixture import Mixture
from jaxeu.experiments.base import Experiment
from jaxeu.experiments.parameters import nearest
from jaxeu.experiments.registry import imported
from jaxeu.learners.estimators import ESTIMATORS
from jaxeu.learners.task import Task


def posterior(key: PRNGKeyArray, predictive: Mixture, members: int = 256) -> Law:
    """The control that is shown the answer, in place of a task."""
    noise = NOISE_VARIANCE if isinstance(predictive.components, Normal) else None
    return exact.posterior_members(key, predictive, checks.count(members, "members", 1), noise)


def constant(key: PRNGKeyArray, task: Task, nats: float = 0.5) -> np.ndarray:
    """The control that looks at nothing."""
    return np.full(len(task.queries), nats)


BUILT_IN: dict[str, Callable[..., Any]] = ESTIMATORS | {
    "posterior": posterior,
    "constant": constant,
}


def resolve(estimator: Any) -> Callable[..., Any]:
    """The function for a built-in name, for ``module:function``, or for the function itself."""
    if isinstance(estimator, str) and ":" not in estimator:
        if estimator not in BUILT_IN:
            raise ValueError(
                f"there is no estimator {estimator!r}. {nearest(estimator, BUILT_IN)}; "
                "or give your own as MODULE:FUNCTION"
            )
        return BUILT_IN[estimator]
    function = imported(estimator) if isinstance(estimator, str) else estimator
    if not callable(function):
        raise ValueError(f"{estimator!r:.60} is not a function; give one of (key, task)")
    return function


class Trial(Experiment):
    """An estimate of the epistemic term beside the truth, at three sizes of data set."""

    revision = 1
    static = frozenset({"estimator", "settings", "change"})
    outputs: ClassVar = dict.fromkeys(
        ["estimate", "truth", "log_loss", "best_log_loss", "calibration"], ("size", "query")
    ) | {"n": ("size",), "members": ("size",)}

    estimator: Any
    problem: str
    settings: dict[str, Any]
    change: dict[str, Any]  # to the settings

    @property
    def compiled(self) -> bool:  # type: ignore[override]
        return getattr(resolve(self.estimator), "compiled", False) is True

    def footprint(self) -> int:
        return 2**16

    def __named_modules__(self) -> list[str]:
        module, own, _ = self.estimator.partition(":")
        return [module] if own else []

    def simulate(self, key: PRNGKeyArray) -> dict[str, Any]:
        problem, estimator = PROBLEMS[self.problem], resolve(self.estimator)
        for_case, for_estimator, for_seed = jax.random.split(key, 3)
        case, seed = problems.draw(for_case, self.problem), jax.random.bits(for_seed, (), "uint32")
        seed, noise = seed >> 1, None if problem.classes else NOISE_VARIANCE
        case = case if self.compiled else jax.device_get(case)
        results = []
        for index, size in enumerate(problem.sizes):
            predictive = jax.tree.map(lambda leaf, index=index: leaf[index], case.predictive)
            # Copies, so that an estimator which scales its inputs in place spoils nothing.
            arrays = case.x[:size].copy(), case.y[:size].copy(), case.queries.copy()
            task = Task(*arrays, problem.classes, noise, seed if self.compiled else int(seed))
            shown = predictive if estimator is posterior else task
            answer = estimator(for_estimator, shown, **self.settings | self.change)
            best = exact.predictive_scores(predictive, predictive)["log_loss"]
            results.append(_read(answer, predictive) | {"best_log_loss": best, "n": size})
        stack = jnp.array if self.compiled else np.array
        return {name: stack([r[name] for r in results]) for name in results[0]} | {
            "truth": case.truth
        }

    def summarise(self, means: dict[str, Any]) -> dict[str, Any]:
        if not all(np.isfinite(each).all() for each in means.values()):
            raise ValueError("the estimator returned NaN or infinity, or a law that is not valid")
        return means


def _read(answer: Any, predictive: Mixture) -> dict[str, Any]:
    """An estimator's answer, checked. Without a law there are no members, and no other scores."""
    true = predictive.components
    if not isinstance(answer, BuiltIn | Mixture):
        if answer is None:
            raise ValueError("the estimator returned None; return nats, or a law of members")
        answer = answer.epistemic if isinstance(answer, Uncertainty) else answer
        nats = checks.array(answer, "the estimator's answer") * 1.0
        if nats.shape != PLACES.shape:
            raise ValueError(
                f"the estimator returned shape {nats.shape}; return {PLACES.shape}, one number "
                "for each query, or members in a jaxeu.Normal or jaxeu.Categorical"
            )
        nothing = np.zeros(len(PLACES))
        return {"estimate": nats, "members": 0, "log_loss": nothing, "calibration": nothing}
    law = answer.components if isinstance(answer, Mixture) else answer
    given, wanted = (jax.tree.leaves(each)[0].shape for each in (law, true))
    if type(law) is not type(true) or given[1:] != wanted[1:]:
        axes = "members, queries" + ", classes" * isinstance(true, Categorical)
        raise ValueError(
            f"the estimator returned a {type(law).__name__} of shape {given}; return a "
            f"{type(true).__name__} of shape [{axes}], ending in {wanted[1:]}"
        )
    mixture = answer if isinstance(answer, Mixture) else Mixture(law)
    scores = exact.predictive_scores(mixture, predictive)
    return scores | {"estimate": decompose(mixture).epistemic, "members": given[0]}
