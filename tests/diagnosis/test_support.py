import numpy as np
import pytest

from jaxeu.diagnosis.support import Support

pytestmark = pytest.mark.usefixtures("x64")


def excess(x, points):
    support = Support(np.random.default_rng(0), x, (False,) * x.shape[1])
    return support.excess(points, np.zeros(len(points), bool))


@pytest.mark.parametrize("law", ["uniform", "normal", "lognormal"])
def test_ordinary_points_are_seldom_off(law):
    tables = getattr(np.random.default_rng(0), law)(size=(40, 150, 8))
    assert np.mean([excess(x[:50], x[50:]) > 0 for x in tables]) < 0.05


def test_a_hole_is_off():
    x = np.r_[0:1:25j, 3:4:25j][:, None]
    np.testing.assert_allclose(excess(x, np.array([[0.51], [2]])), [0, 1 - 1 / 24])


def test_extrapolation_in_one_of_many_columns_is_off():
    x = np.random.default_rng(0).choice([-1.0, 0, 1], (50, 8))
    np.testing.assert_allclose(excess(x, x[:1] * (np.arange(8) > 0) + 2 * np.eye(8)[0]), 1)
