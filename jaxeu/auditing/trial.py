"""One estimator on one problem, as an experiment for the driver."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from pydantic import Field, model_validator

from jaxeu.auditing import exact, own, suites
from jaxeu.auditing.problem import Answer, PriorSampler, as_mixture, case_of
from jaxeu.auditing.tuned import tuned
from jaxeu.core.base import checks
from jaxeu.core.measures.bernoulli import Bernoulli
from jaxeu.core.measures.decomposition import Uncertainty, decompose
from jaxeu.core.measures.laws import BuiltIn, Categorical
from jaxeu.core.measures.mixture import Mixture
from jaxeu.experiments.base import Experiment
from jaxeu.experiments.registry import imported, looked_up
from jaxeu.learners.estimators import ESTIMATORS
from jaxeu.learners.gaussian import fitted_gp, label_blind, linearised
from jaxeu.learners.prior_fitted import prior_fitted
from jaxeu.learners.task import Estimate, Offer, Task


def posterior(key: PRNGKeyArray, answer: Answer, members: int = 256) -> Any:
    """The control that is shown the answer, in place of a task, and draws the latent from it."""
    if answer.latent_std is None:
        return Estimate(answer.predictive, answer.epistemic)
    count = checks.count(members, "members", 1)
    return exact.posterior_members(key, answer.predictive, answer.latent_std, count)


def constant(key: PRNGKeyArray, task: Task, nats: float = 0.5) -> np.ndarray:
    """The control that looks at nothing."""
    return np.full(len(task.queries), nats)


OTHERS = posterior, constant, label_blind, fitted_gp, linearised, prior_fitted
BUILT_IN: dict[str, Any] = ESTIMATORS | {each.__name__: each for each in OTHERS}


def resolve(estimator: Any) -> Callable[..., Any]:
    """The function for a built-in name, for ``module:function``, or for the function itself."""
    function = looked_up(estimator, BUILT_IN, "estimator", "MODULE:FUNCTION")
    if not callable(function):
        raise ValueError(f"{estimator!r:.60} is not a function; give one of (key, task)")
    return function


class Trial(Experiment):
    """An estimate of the epistemic term beside the truth, at three sizes of data set.

    It is kept to extend stores written with these outputs. New stores use ``PricedTrial``.
    Manifests record both classes by module and name, so neither may be moved or renamed.
    """

    revision = 1
    static = frozenset({"estimator", "problem", "settings", "change"})
    outputs: ClassVar = dict.fromkeys(
        ["estimate", "truth", "log_loss", "best_log_loss", "calibration"], ("size", "query")
    ) | {"n": ("size",), "members": ("size",)}

    estimator: Any
    problem: Any
    settings: dict[str, Any]
    change: dict[str, Any]  # to the settings

    @property
    def compiled(self) -> bool:  # type: ignore[override]
        """Other suites' truths are too large to find side by side, or may not be JAX's."""
        return self._traceable and suites.find(self.problem).suite == "basic"

    @property
    def _traceable(self) -> bool:
        return getattr(resolve(self.estimator), "compiled", False) is True

    def footprint(self) -> int:
        return 2**16

    def __named_modules__(self) -> list[str]:
        named = [each for each in (self.estimator, self.problem) if ":" in each]
        for each in named:
            imported(each)  # which a Slurm job has not done yet
        return [each.partition(":")[0] for each in named]

    def simulate(self, key: PRNGKeyArray) -> dict[str, Any]:
        problem = suites.find(self.problem)
        for_case, for_estimator, for_seed = jax.random.split(key, 3)
        case, seed = case_of(for_case, problem), jax.random.bits(for_seed, (), "uint32") >> 1
        case = case if self.compiled else jax.device_get(case)
        results = []
        for size, answer in zip(problem.sizes, case.answers, strict=True):
            # Copies, so that an estimator which scales its inputs in place spoils nothing.
            arrays = case.x[:size].copy(), case.y[:size].copy(), case.queries.copy()
            found = self._scorer(for_estimator, arrays, seed, answer)
            best = exact.predictive_scores(answer.predictive, answer.predictive)["log_loss"]
            known = {"truth": answer.epistemic, "worth": answer.worth, "best_log_loss": best}
            results.append(found | known | {"n": size})
        stack = jnp.array if self.compiled else np.array
        return {name: stack([each[name] for each in results]) for name in self.outputs}

    @cached_property
    def _scorer(self) -> Callable[..., dict[str, Any]]:
        problem, estimator = suites.find(self.problem), resolve(self.estimator)
        name = next((name for name, each in BUILT_IN.items() if each is estimator), "")
        settings = tuned(name, problem.suite) | self.settings | self.change

        def score(key: Array, arrays: tuple[Any, Any, Any], seed: Any, answer: Answer) -> Any:
            offer = Offer(PriorSampler(problem), taken=estimator is posterior)
            seed = seed if self._traceable else int(seed)
            task = Task(*arrays, problem.classes, problem.noise_variance, seed, offer)
            given = estimator(key, answer if estimator is posterior else task, **settings)
            return _read(given, answer.predictive) | {"told_prior": 1 * offer.taken}

        return jax.jit(score) if self._traceable and not self.compiled else score

    def summarise(self, means: dict[str, Any]) -> dict[str, Any]:
        if not all(np.isfinite(each).all() for each in means.values()):
            raise ValueError("the estimator returned NaN or infinity, or an invalid distribution")
        return means


class PricedTrial(Trial):
    """An estimate of the epistemic term beside the truth, and the worth of each query's label."""

    outputs: ClassVar = Trial.outputs | {
        "worth": ("size", "query"),
        "told_prior": ("size",),
        "capped": ("size",),  # whether the estimate is its members' disagreement
    }

    contents: dict[str, str] = Field(default_factory=dict)  # of users' problems, as digests

    @model_validator(mode="after")
    def _unchanged(self) -> Self:
        """A Slurm job reads a problem's files when it starts, which may be long after."""
        recorded = self.contents.get(self.problem) if isinstance(self.problem, str) else None
        if recorded and recorded != own.contents(suites.find(self.problem)):
            raise ValueError(
                f"the data of {self.problem} have changed since the audit was submitted; "
                "run the audit again"
            )
        return self


def _read(answer: Any, predictive: Mixture) -> dict[str, Any]:
    """An estimator's answer, checked. One without a prediction has no members or log loss."""
    queries = predictive.components.batch_shape[1]
    if isinstance(answer, Estimate):
        mixture = as_mixture(answer.law, len(getattr(answer.law, "batch_shape", ())) > 1)
        scores = _law_scores(mixture, predictive)
        return scores | {"estimate": _nats(answer.epistemic, queries), "capped": 0}
    if isinstance(answer, BuiltIn | Bernoulli | Mixture):
        mixture = as_mixture(answer, members=True)
        scores = _law_scores(mixture, predictive)
        return scores | {"estimate": decompose(mixture).epistemic, "capped": 1}
    nothing = dict.fromkeys(["log_loss", "calibration"], np.zeros(queries))
    return nothing | {"estimate": _nats(answer, queries), "members": 0, "capped": 0}


def _nats(answer: Any, queries: int) -> Any:
    if answer is None:
        raise ValueError(
            "the estimator returned None; return an estimate in nats for each query, or an "
            "ensemble's predictive distributions"
        )
    answer = answer.epistemic if isinstance(answer, Uncertainty) else answer
    nats = checks.array(answer, "the estimator's answer") * 1.0
    if nats.shape != (queries,):
        raise ValueError(
            f"the estimator returned shape {nats.shape}; return {(queries,)}, one number "
            "for each query, or members in a jaxeu.Normal or jaxeu.Categorical"
        )
    return nats


def _law_scores(mixture: Mixture, predictive: Mixture) -> dict[str, Any]:
    law, true = mixture.components, predictive.components
    given, wanted = (jax.tree.leaves(each)[0].shape for each in (law, true))
    if type(law) is not type(true) or given[1:] != wanted[1:]:
        axes = "members, queries" + ", classes" * isinstance(true, Categorical)
        shape = ", ".join(map(str, ("members", *wanted[1:])))
        raise ValueError(
            f"the estimator returned a {type(law).__name__} of shape {given}; return a "
            f"{type(true).__name__} of shape [{axes}], here ({shape}). A prediction without "
            "members goes in jaxeu.Estimate(law, epistemic)"
        )
    return exact.predictive_scores(mixture, predictive) | {"members": given[0]}
