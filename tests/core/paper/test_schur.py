import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import gp_moments, squared_exponential

import jaxeu as eu


@pytest.mark.parametrize("rows", [0, 6])
def test_forms_match_conditioning_on_the_query_label(x64, rows):
    *x, probe, query = np.random.default_rng(rows).normal(size=(rows + 2, 2))
    x, base = np.reshape(x, (rows, 2)), squared_exponential(1.5, 2.0)
    forms = eu.schur(eu.kernels.SquaredExponential(1.5, 2.0), 0.1, x, probe, query, [0.5, 3.0])

    for amplitude, slope, variance in zip([0.5, 3.0], forms.slope, forms.variance, strict=True):

        def kernel(a, b, amplitude=amplitude):
            return base(a, b) * amplitude ** (int(all(a == query)) + int(all(b == query)))

        # With a label of 1 at the query and 0 elsewhere, the probe's mean is the slope.
        expected = gp_moments(kernel, 0.1, [*x, query], np.eye(rows + 1)[-1], [probe])
        assert_allclose([slope, variance], np.ravel(expected[:2]), 1e-12)
    r, gamma = gp_moments(base, 0.1, x, np.zeros(rows), [probe, query])[1] - [0, 0.1]
    assert_allclose([forms.r, forms.gamma], [r, gamma], 1e-12)
