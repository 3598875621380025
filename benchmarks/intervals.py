"""How often ``compare``'s 95% intervals hold the truth at ten seeds, by simulation."""

import numpy as np
from scipy import stats
from timing import row

from jaxeu.comparing.estimates import Sample, difference
from jaxeu.comparing.ties import spans

SEEDS, TRIALS, STRATA = 10, 2000, 5
# Each turns unit normal draws into results.
SHAPES = {
    "normal": lambda z: z,
    "heavy tails (Student's t, 3)": lambda z: stats.t.ppf(stats.norm.cdf(z), 3),
    "skewed (log-normal)": np.exp,
    "two modes": lambda z: z / 4 + 3 * (z > 0.5),
    "success, nine times in ten": lambda z: np.float64(z < stats.norm.ppf(0.9)),
    "a score that is at its cap seven times in ten": lambda z: np.minimum(z + 0.524, 0),
    "five pooled tasks": lambda z: z + np.arange(STRATA),
}


def coverage(shape, strata, statistic):
    """Methods and tasks share half of a seed's variance. The baseline is as good."""
    rng = np.random.default_rng(0)
    truth = Sample(shape(rng.normal(size=(10**6, strata))), statistic).estimate
    draws = rng.normal(size=(TRIALS, 1, SEEDS, 1)) + rng.normal(size=(TRIALS, 2, SEEDS, strata))
    held = []
    for ours, theirs in shape(draws / 2**0.5):
        our_span, their_span = spans([ours, theirs], 1)
        sample, baseline = Sample(ours, statistic, our_span), Sample(theirs, statistic, their_span)
        (low, high), (_, below, above) = (
            sample.interval(),
            difference(sample, baseline),
        )
        held.append([low <= truth <= high, below <= 0 <= above])
    return "{:.1%}; {:.1%}".format(*np.mean(held, 0))


if __name__ == "__main__":
    row("Results", "iqm", "mean", "median")
    for name, shape in SHAPES.items():
        strata = STRATA if "pooled" in name else 1
        row(name, *(coverage(shape, strata, each) for each in ("iqm", "mean", "median")))
