"""Figure 3: an ensemble's disagreement collapses in training, while the true term stays put."""

from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray
from pydantic import Field

from jaxeu.core.measures.decomposition import decompose
from jaxeu.core.measures.laws import Categorical
from jaxeu.core.paper.two_region import two_region
from jaxeu.experiments.base import Experiment
from jaxeu.experiments.paper.claims import (
    Claim,
    Results,
    agrees,
    critical_t,
    mean_and_error,
    needing_seeds,
    within,
)
from jaxeu.experiments.parameters import Positive
from jaxeu.learners.ensemble import MLP, train_ensemble

CONTEXT_BITS = 12
FLIP_BITS = 31 - CONTEXT_BITS  # what one uint32 has left, after the context and the latent
BATCH = 256
TEST_CONTEXTS = 512


def draw_tasks(key: PRNGKeyArray, count: int, noise: Any) -> tuple[Array, Array]:
    """Contexts of ±1 and labels at the query. Each task unpacks a single random word, because
    drawing its 14 bits one by one would take longer than the training step."""
    words = jax.random.bits(key, (count,), jnp.uint32)
    bits = (words >> np.arange(CONTEXT_BITS, dtype=np.uint32)[:, None]) & 1 == 1
    latent = (words >> CONTEXT_BITS) & 1 == 1
    flipped = (words >> (CONTEXT_BITS + 1)).astype(jnp.float32) < noise * 2**FLIP_BITS
    contexts = jnp.where(bits, np.float32(1), np.float32(-1))
    return contexts.T, (latent ^ flipped).astype(jnp.float32)[:, None]


def learning_rate(step: Any) -> Array:
    return 3e-3 / (1 + jnp.asarray(step, jnp.float32) / 1500)


class Collapse(Experiment):
    """The mutual information among MLPs trained on the two-region problem (latent: its bit)."""

    revision = 1
    static = frozenset({"steps", "members"})
    outputs: ClassVar = {"estimate": ("step",), "truth": ()}

    steps: Annotated[int, Field(ge=1, le=10**8)] = 30_000
    members: Annotated[int, Field(ge=1, le=1024)] = 8
    noise: Annotated[float, Field(ge=0, le=0.5)] = 0.1
    init_scale: Positive = 1.0

    def checkpoints(self) -> list[int]:
        spaced = np.geomspace(min(10, self.steps), self.steps, 16)
        return np.unique(spaced.round()).astype(int).tolist()

    def coordinates(self) -> dict[str, Any]:
        return {"step": self.checkpoints()}

    def footprint(self) -> int:
        return 2 * self.members * TEST_CONTEXTS * 32

    def simulate(self, key: PRNGKeyArray) -> dict[str, Array]:
        for_training, for_testing = jax.random.split(key)
        network = MLP(init_scale=self.init_scale)
        history = train_ensemble(
            for_training,
            network,
            optax.adam(learning_rate),
            sample=lambda key: draw_tasks(key, BATCH, self.noise),
            loss=optax.sigmoid_binary_cross_entropy,
            members=self.members,
            checkpoints=self.checkpoints(),
        )
        contexts, _ = draw_tasks(for_testing, TEST_CONTEXTS, self.noise)

        def disagreement(members: Any) -> Array:
            logit: Any = jax.vmap(network.apply, (0, None))(members, contexts)
            law = Categorical(logits=jnp.concatenate([jnp.zeros_like(logit), logit], axis=-1))
            return decompose(law).epistemic.mean()

        truth = two_region(self.noise).uncertainty(1).epistemic
        return {"estimate": jax.lax.map(disagreement, history), "truth": truth}


RUNS = {"mlp": Collapse()}


def claims(results: Results) -> list[Claim]:
    estimate = results["mlp"].estimate
    return [
        within("Figure 3: the true term", 0.3681, results["mlp"].truth, 0.00005),
        agrees("Figure 3: estimate at step 10", 0.231, 0.022, 1e-3, estimate[:, 0]),
        agrees("Figure 3: estimate at step 30,000", 0.00035, 0.00003, 1e-5, estimate[:, -1]),
        _monotone(estimate.values),
    ]


def _monotone(estimate: np.ndarray) -> Claim:
    """No step between checkpoints rises beyond sampling error, and most fall beyond it."""
    change, error = mean_and_error(np.diff(np.log(estimate), axis=1))
    margin = critical_t(len(estimate)) * error
    holds = bool((change < margin).all() and np.mean(change < -margin) > 0.5)
    falls = np.diff(estimate.mean(0)) < 0
    rule = "most at p < 0.001, no rise"
    claim = Claim("Figure 3: share of checkpoints that fall", 1.0, float(falls.mean()), holds, rule)
    return needing_seeds(claim, len(estimate))
