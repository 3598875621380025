import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxeu as eu

pytestmark = pytest.mark.usefixtures("x64")

AFTER_PROBES = {
    0: 0.368064207168,
    1: 0.146310513419,
    2: 0.0834076978674,
    5: 0.0126575449261,
    10: 0.000800100391604,
    20: 3.58963935866e-06,
}


def test_reference_values_after_probes():
    curve = eu.problems.two_region(0.1, 1).expected_curve(list(AFTER_PROBES))
    assert_allclose(curve.epistemic, list(AFTER_PROBES.values()), 1e-9)


def test_reference_values_with_overlap():
    def after_100(overlap):
        return eu.problems.two_region(0.1, overlap).expected_curve([100]).epistemic[0]

    expected = [0.368064207168, 0.346653365441, 0.207157148614, 0.00270817823132]
    assert_allclose(jax.vmap(after_100)(np.array([0, 0.001, 0.01, 0.1])), expected, 1e-9)


@pytest.mark.slow
def test_the_exact_curve_is_the_mean_over_sampled_contexts():
    belief = eu.problems.two_region(0.2, 0.3).condition([1], [1])
    keys = jax.random.split(jax.random.key(0), 20_000)
    terms = jax.vmap(lambda key: belief.condition(*belief.sample(key, 6)).uncertainty(1))(keys)
    error = terms.epistemic.std() / len(keys) ** 0.5
    assert abs(terms.epistemic.mean() - belief.expected_curve([6]).epistemic[0]) < 4 * error
