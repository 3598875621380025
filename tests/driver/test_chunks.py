"""The driver's layouts and widths. An accelerator's are run here too, by pretending its memory."""

import time
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxeu as eu
from jaxeu.core.base import block_size
from jaxeu.driver import width
from jaxeu.driver.chunks import Job, Line
from jaxeu.driver.program import key_for


class Mean(eu.Experiment):
    outputs: ClassVar = {"value": ("power",), "high": ()}

    draws: int = 1
    scale: float = 1.0

    def replicates(self):
        return self.draws

    def simulate(self, key):
        drawn = jax.random.uniform(key)
        return {"value": self.scale * drawn ** jnp.arange(1, 3), "high": drawn > 0.5}


class Hungry(Mean):
    """Holds a megabyte, and does not say so."""

    def simulate(self, key):
        return {"value": jnp.sort(jax.random.uniform(key, (2**17,)))[:2], "high": 0}


@pytest.fixture(params=["cpu", "accelerator"])
def device(request, monkeypatch):
    monkeypatch.setattr(width, "_ceilings", {})
    if request.param == "accelerator":
        monkeypatch.setattr(block_size, "accelerator_memory", lambda: 2**24)
    return request.param


@jax.jit
def _uniform(seed):
    return jax.vmap(lambda i: jax.random.uniform(key_for(seed, i)))(np.arange(5000))


def assert_right(line, jobs):
    for job, means in zip(jobs, line.averages(lambda _: None), strict=True):
        with jax.enable_x64(line.x64):
            draws = np.array([_uniform(seed) for seed in job.seeds], float)[:, : job.replicates]
        scale = job.experiment.scale
        assert_allclose(means["value"][:, 0], scale * draws.mean(1), 1e-13)
        assert_allclose(means["high"], (draws > 0.5).mean(1), 1e-13)


def jobs_of(*counts, seeds=(7, 0, 3)):
    return [Job(Mean(draws=n, scale=2.0**i), seeds, n) for i, n in enumerate(counts)]


@pytest.mark.parametrize("x64", [True, False])
@pytest.mark.parametrize("counts", [(1, 2), (1000, 1, 37, 4999), (256, 512)])
def test_means_match_numpy_whatever_the_jobs_lengths(device, counts, x64):
    assert_right(Line(jobs := jobs_of(*counts), ["draws", "scale"], x64), jobs)


def test_a_fixed_width_is_kept_and_need_not_be_a_power_of_two(device, monkeypatch):
    monkeypatch.setenv("JAXEU_CHUNK_WIDTH", "24")
    assert_right(line := Line(jobs := jobs_of(100, 33), ["draws", "scale"], True), jobs)
    assert line.width.lanes == 24
    monkeypatch.setenv("JAXEU_CHUNK_WIDTH", "wide")
    with pytest.raises(ValueError, match="JAXEU_CHUNK_WIDTH is 'wide'"):
        eu.run(Mean)


def test_the_host_gets_far_fewer_numbers_than_there_are_replicates(device):
    line = Line([Job(Mean(), [0, 1], 2**20)], (), True)
    line.width.compiled()
    assert sum(len(cut.pieces.seed) for cut in line.cuts(0)) < 2**21 / 100


def test_the_width_follows_the_real_memory(device, monkeypatch):
    monkeypatch.setattr(width, "CPU_BYTES", 2**23)
    line = Line([Job(Hungry(), range(4096), 1)], (), True)
    assert 2**21 < width.bytes_needed(line.width.compiled()) <= 2**23


@pytest.mark.slow
@pytest.mark.parametrize("kind", [jax.errors.JaxRuntimeError, ValueError])
def test_running_out_of_memory_halves_the_width_for_good(device, monkeypatch, kind):
    call, widths = Line.call, []

    def short_of_memory(line, chunk, cut):
        widths.append(lanes := line.width.lanes)
        if lanes > 4 and cut.end > 500:
            raise kind("RESOURCE_EXHAUSTED: Out of memory")
        return call(line, chunk, cut)

    monkeypatch.setattr(Line, "call", short_of_memory)
    monkeypatch.setattr("jaxeu.driver.chunks.in_order", lambda f, cuts, _: map(f, cuts))
    assert_right(Line(jobs := jobs_of(300), (), True), jobs)
    assert (widths[0] > 4, widths[-1]) == (True, 4)
    widths.clear()
    assert_right(Line(jobs, (), True), jobs)
    assert set(widths) == {4}


def test_a_single_lane_that_does_not_fit_is_named(monkeypatch):
    def exhausted(*_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")

    monkeypatch.setattr(width, "_ceilings", {})
    monkeypatch.setattr(Line, "_compile_at", exhausted)
    with pytest.raises(jax.errors.JaxRuntimeError, match="does not fit"):
        eu.run(Mean)


@pytest.mark.parametrize(("seconds_a_lane", "last"), [(10.0, 4), (1.0, 32), (0.001, 4096)])
def test_a_chunk_starts_at_one_unit_and_grows_while_it_stays_short(
    monkeypatch, seconds_a_lane, last
):
    call, widths = Line.call, []

    def slow(line, chunk, cut):
        widths.append(len(cut.pieces.seed))
        return *call(line, chunk, cut)[:2], seconds_a_lane * widths[-1]

    monkeypatch.setattr(block_size, "accelerator_memory", lambda: 2**36)
    monkeypatch.setattr(Line, "call", slow)
    monkeypatch.setattr(time, "perf_counter", lambda: 0.0)  # so that compiling costs nothing
    jobs = [Job(Mean(), range(first, first + 4), 1) for first in range(0, 4096, 4)]
    found = [means["high"] for means in Line(jobs, (), True, seconds=60).averages(lambda _: None)]
    assert (widths[0], widths[-1]) == (4, last)
    assert_allclose(np.concatenate(found), eu.run(Mean, 4096).high)


class Lookup(eu.Experiment):
    outputs: ClassVar = {"value": ()}

    table: Any = None

    def simulate(self, key):
        return {"value": jnp.sum(self.table["x"] if isinstance(self.table, dict) else self.table)}


@pytest.mark.parametrize("wrap", [np.array, jnp.array, lambda a: {"x": np.array(a)}])
def test_settings_that_print_alike_are_told_apart(wrap):
    table = np.zeros(2000)
    assert eu.run(Lookup, 1, table=wrap(table)).value == 0
    table[1000] = 1
    assert eu.run(Lookup, 1, table=wrap(table)).value == 1


def test_audits_whose_settings_print_alike_are_told_apart():
    def constant(key, task, table):
        return jnp.full(len(task.queries), table.sum())

    tables = np.zeros((3, 2000))
    tables[:, 1000] = 1, 2, 4
    first, second = (
        eu.audit(
            constant, 1, problems="two_region", settings={"table": a}, vary={"table": [*tables]}
        )
        for a in tables[:2]
    )
    assert (first.results.estimate.isel(change=0) == 1).all()
    assert (second.results.estimate.isel(change=0) == 2).all()
    assert first.movement["table"] == pytest.approx(3)


def test_a_users_products_are_in_full_precision():
    class Product(eu.Experiment):
        outputs: ClassVar = {"value": ()}

        def simulate(self, key):
            seen.append(str(jax.make_jaxpr(jnp.matmul)(*jnp.ones((2, 2, 2)))))
            return {"value": 0.0}

    seen = []
    eu.run(Product, 1)
    assert "HIGHEST" in seen[0]
