"""``linearise``: a trained network as a ``GLM``, by its first-order expansion in the weights.

This is the model of the linearised Laplace approximation (MacKay, 1992; Immer et al., 2021). The
mean stays at the trained weights, and the covariance is the variational one: a trained network is
so sure of its own rows that the curvature at its weights alone would learn little from them.
"""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Literal

import jax

from jaxeu.core.base import checks, precision
from jaxeu.core.base.checks import Numbers
from jaxeu.core.base.pytree import unchecked
from jaxeu.core.beliefs.glm.fitting import checked_rows
from jaxeu.core.beliefs.glm.likelihoods.names import check_name, likelihood_of, variance
from jaxeu.core.beliefs.glm.model import GLM, glm_of, with_training_rows
from jaxeu.core.beliefs.glm.posterior import Posterior
from jaxeu.core.beliefs.glm.variational import Trained
from jaxeu.core.beliefs.network.basis import NetworkBasis
from jaxeu.core.beliefs.network.fitting import fitted_network
from jaxeu.core.beliefs.network.last_layer import last_layer_basis
from jaxeu.core.beliefs.network.reading import read
from jaxeu.core.beliefs.network.tangent import tangent_basis


def linearise(
    apply: Callable[[Any, Any], Any],
    params: Any,
    x: Numbers,
    y: Numbers,
    likelihood: str,
    *,
    over: Literal["last", "all"] = "all",
    prior_variance: Numbers | str | None = None,
    noise_variance: Numbers | str | None = None,
    dispersion: Numbers | None = None,
) -> GLM:
    """Turn a trained JAX network into a ``GLM``, by the linearised Laplace approximation.

    The network is expanded to first order in its weights (MacKay, 1992; Immer et al., 2021). The
    posterior mean stays at the trained weights, and the covariance is the variational one. It
    covers every weight by default, at any size: in function space if the rows are few, and
    otherwise by a random sketch.

    Args:
        apply: ``apply(params, x)`` gives the means, logits or log rates of a batch of inputs. For
            flax it is ``network.apply``; for equinox, ``lambda model, x: jax.vmap(model)(x)``.
        params: any pytree, such as linen's variables or an nnx or equinox module, which is run in
            inference mode. Only parameters count as weights, and running statistics do not.
        x: the inputs that the network was trained on, ``[n, ...]``.
        y: their labels, ``[n]``.
        likelihood: as for ``GLM``; so are ``noise_variance`` and ``dispersion``.
        over: the weights that count as unknown: ``"all"``, or the ``"last"`` dense layer's.
        prior_variance: of each weight. By default it maximises the evidence at the linear model's
            optimum (Antorán et al., 2022). ``"evidence"``, which is the default for the last layer,
            takes the trained weights as that optimum, and suits only a network trained to the
            posterior's mode.

    Returns:
        A ``GLM`` whose inputs are the network's own. Its ``condition`` updates the linear model,
        and does not train the network.

    Raises:
        ValueError: if ``apply`` runs in training mode, or, unless the labels are normal, ends in a
            sigmoid, softmax, exp or softplus.

    >>> import numpy as np
    >>> x = np.array([[1.0], [2.0], [3.0]])
    >>> belief = linearise(lambda w, x: x @ w, np.array([2.0]), x, [2.1, 3.8, 6.1], "normal")
    >>> print(f"{belief.predict([[2.7]]).mean[0]:.1f}")
    5.4
    """
    check_name(likelihood)
    if over not in ("last", "all"):
        raise ValueError(f'over must be "last" or "all", but is {over!r}')
    inputs = checks.some(checks.array(x, "x"), "x")
    network, arrays, outputs = read(apply, params, inputs, likelihood)
    classes = outputs if likelihood == "categorical" else None
    labels = likelihood_of(likelihood, classes, noise_variance, dispersion)
    plain = likelihood_of(likelihood, classes, None)
    basis = unchecked(
        NetworkBasis, outputs=labels.outputs, network=network, arrays=arrays, likelihood=plain
    )
    traced = checks.is_tracing() or any(map(checks.is_traced, jax.tree.leaves((arrays, x, y))))
    with nullcontext() if traced or jax.enable_x64.value else precision.float64():
        rows = checked_rows(basis, labels, inputs, y)
        basis = tangent_basis(basis) if over == "all" else last_layer_basis(basis, outputs, rows[0])
        prior = Posterior(basis, labels, variance(prior_variance, "prior_variance"))
        at_optimum = prior_variance is None and over == "all"
        trained = Trained.AT_OPTIMUM if at_optimum else Trained.AT_WEIGHTS
        belief = glm_of(fitted_network(prior, *rows, trained))
        if prior.variance is None and likelihood in ("bernoulli", "categorical"):
            belief = with_training_rows(belief, rows)
        return belief if traced else jax.device_get(belief)
