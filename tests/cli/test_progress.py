import jax

import jaxeu as eu


def work():
    draws, probes = eu.Draws([0], 2), eu.Probes([0, 1], 1)
    eu.trichotomy(jax.random.key(0), eu.problems.two_region(), 1, draws, probes)
    eu.audit("constant", 2, problems="two_region")


def test_bars_are_drawn_only_when_asked_for(capsys):
    with eu.show_progress():
        work()
    lines = [line.split() for line in capsys.readouterr().err.splitlines()]
    assert [(line[0], line[-2]) for line in lines] == [("trichotomy", "100%"), ("constant", "100%")]
    work()
    assert not capsys.readouterr().err
