import numpy as np
import pytest
from scipy.spatial.distance import cdist

from jaxeu.fitting.inputs import Layout, Standardiser
from jaxeu.fitting.support import Support

pytestmark = pytest.mark.usefixtures("x64")


def excess(x, points):
    as_given = Standardiser.identity(Layout((False,) * x.shape[1]))
    return Support(np.random.default_rng(0), as_given, x).distance(points)


def ordinary(law):
    """Tables of 50 standardised rows, each with 100 more from the same law."""
    tables = getattr(np.random.default_rng(0), law)(size=(40, 150, 8))
    return [(x[:50], x[50:]) for x in tables / tables[:, :50].std(1, keepdims=True)]


@pytest.mark.parametrize("law", ["uniform", "normal"])
def test_ordinary_points_are_seldom_off(law):
    assert np.mean([excess(*table) > 0 for table in ordinary(law)]) < 0.05


def test_in_heavy_tails_the_ranges_flag_few_points_that_distance_does_not():
    added = []
    for x, points in ordinary("lognormal"):
        radius = np.sort(cdist(x, x))[:, 1].max()
        far, off = cdist(points, x).min(1) > radius, excess(x, points) > 0
        assert off[far].all()
        added.append(off & ~far)
    assert np.mean(added) < 1 / 50


def test_a_hole_is_off():
    x = np.r_[0:1:25j, 3:4:25j][:, None]
    np.testing.assert_allclose(excess(x, np.array([[0.51], [2]])), [0, 1 - 1 / 24])


def test_extrapolation_in_one_of_many_columns_is_off():
    x = np.random.default_rng(0).choice([-1.0, 0, 1], (50, 8))
    np.testing.assert_allclose(excess(x, x[:1] * (np.arange(8) > 0) + 2 * np.eye(8)[0]), 1)


def test_an_outlier_in_one_column_hides_no_extrapolation_in_another():
    x = np.c_[-1.7:1.7:60j, np.r_[np.zeros(59), 7.7]]
    np.testing.assert_allclose(excess(x, np.array([[4.7, 0]])), 1.3)


def test_a_mixture_that_breaks_its_sum_is_off_but_a_rounded_one_is_not():
    shares = np.random.default_rng(0).dirichlet(np.ones(6), 150)
    x, points = np.split((shares - shares.mean(0)) / shares.std(0), [100])
    scaled, rounded = (
        (a - shares.mean(0)) / shares.std(0) for a in (1.2 * shares, shares.round(2))
    )
    assert (excess(x, scaled) >= 1).all()
    assert np.mean(excess(x, points) > 0) < 0.1
    assert not excess(x, rounded[:100]).any()


def test_batches_are_spaced_as_their_groups_are():
    groups = np.repeat(np.arange(5), 4)
    x, between = (groups + np.resize([0, 0.01, 0.02, 0.03], 20))[:, None], np.array([[2.5]])
    assert excess(x, between) > 0
    grouped = Standardiser.identity(Layout((False,), grouped=True))
    support = Support(np.random.default_rng(0), grouped, np.c_[x, groups])
    assert support.distance(np.c_[between, -1]) == 0
