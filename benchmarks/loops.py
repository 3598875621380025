"""Longer work with GP mixtures, each in a fresh process, so that compilation counts."""

import sys
import time

import numpy as np
from memory import measure

LENGTHSCALES, STEPS, FIRST = (1.0, 1.5, 2.0), 100, 5


def growing():
    """Each step conditions on one more row, and asks for the uncertainty and the values."""
    import jax
    from gp import problem

    jax.config.update("jax_enable_x64", True)
    events = []
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
    model, x, y, candidates, targets = problem(LENGTHSCALES, FIRST + STEPS, 200, 20)
    start, belief = time.perf_counter(), model.condition(x[:FIRST], y[:FIRST])
    for row in range(FIRST, len(x)):
        belief = belief.condition(x[row : row + 1], y[row : row + 1])
        np.asarray(belief.uncertainty(targets).epistemic)
        np.asarray(belief.value(candidates, targets).value).mean(1).argmax()
    compiled = sum(name.endswith("backend_compile_duration") for name in events)
    report(f"{time.perf_counter() - start:.1f} s in the loop, and {compiled} compilations")


def growing_in_botorch():
    """The nearest work that it offers: three GPs, their predictions, and the variance that each
    candidate removes. It leaves out what a label says about the component."""
    import torch
    from botorch.acquisition import qNegIntegratedPosteriorVariance
    from botorch.models import SingleTaskGP
    from gpytorch.kernels import RBFKernel

    torch.set_grad_enabled(False)
    rng = np.random.default_rng(0)
    x = torch.tensor(rng.uniform(-3, 3, (FIRST + STEPS, 1)))
    y = x.sin() + 0.2 * torch.tensor(rng.normal(size=x.shape))
    candidates, targets = (torch.linspace(-4, 4, n).double()[:, None] for n in (200, 20))
    start = time.perf_counter()
    for rows in range(FIRST + 1, len(x) + 1):
        for lengthscale in LENGTHSCALES:
            kernel, noise = RBFKernel(), torch.full((rows, 1), 0.04).double()
            kernel.lengthscale = lengthscale
            model = SingleTaskGP(x[:rows], y[:rows], noise, None, kernel, outcome_transform=None)
            model.posterior(targets).variance.numpy()
            qNegIntegratedPosteriorVariance(model, targets)(candidates[:, None]).argmax()
    report(f"{time.perf_counter() - start:.1f} s in the loop")


def trichotomy(components):
    import jax
    from gp import problem

    import jaxeu as eu

    jax.config.update("jax_enable_x64", True)
    model, x, y, candidates, targets = problem(np.geomspace(0.7, 2.5, int(components)), 80, 50, 20)
    draws, probes = eu.Draws(np.linspace(-3, 3, 500), 200), eu.Probes(candidates, 5)
    for call in "first", "second":
        start, cpu = time.perf_counter(), time.process_time()
        split = eu.trichotomy(jax.random.key(0), model.condition(x, y), targets, draws, probes)
        removed = np.mean(split.sample_reducible)
        times = f"{time.perf_counter() - start:.1f} s, {time.process_time() - cpu:.1f} CPU s"
        report(f"{call} call {times}; the draws remove {removed:.5f} nats")


def report(text):
    print("   ", text, file=sys.stderr)


if __name__ == "__main__" and sys.argv[1:]:
    globals()[sys.argv[1]](*sys.argv[2:])
elif __name__ == "__main__":
    from timing import installed

    works = ["growing", *["growing_in_botorch"] * installed("botorch")]
    for work in [*works, "trichotomy 1", "trichotomy 10", "trichotomy 200"]:
        print(work, flush=True)
        report("the process: {:.0f} s, {:,.0f} MB".format(*measure(__file__, *work.split())))
