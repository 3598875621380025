"""Compiles an experiment into a chunk: many calls of ``simulate`` side by side, in lanes.

A chunk is told of *pieces*, each a run of one seed's replicates, and returns one sum a piece. It
numbers the replicates and makes their keys itself. ``chunks`` cuts the work into pieces, and
``width`` decides how many lanes there are.
"""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from jaxtyping import Array

from jaxeu.core.base import threefry
from jaxeu.core.base.numerics import full_precision
from jaxeu.driver.sums import Sum
from jaxeu.experiments.base import Experiment
from jaxeu.experiments.content import content_key
from jaxeu.experiments.parameters import parameters_of

COMPILER_OPTIONS: dict[str, dict[str, Any]] = {
    # XLA stops at 256-bit vectors by default, which wastes a fifth of the time on wider CPUs.
    "cpu": {"xla_cpu_prefer_vector_width": 512},
    # Atomic additions land in any order, and a learning agent magnifies the last digit.
    "gpu": {"xla_gpu_deterministic_ops": True},
}

Arrays = dict[str, np.ndarray]


def key_for(seed: Any, replicate: Any) -> jax.Array:
    """Draws depend on these two numbers alone: not on parameters, chunks or devices."""
    return jax.random.fold_in(_seed_key(seed), replicate)


def _seed_key(seed: Any) -> jax.Array:
    return jax.random.fold_in(jax.random.key(0), seed)


def traced_parameters(experiment: Experiment) -> Arrays:
    def numeric(value: Any) -> bool:
        entries = value if isinstance(value, list | tuple) else [value]
        return all(type(entry) in (int, float) for entry in entries)

    return {
        name: np.asarray(value)
        for name, value in parameters_of(experiment).items()
        if experiment.compiled and name not in experiment.static and numeric(value)
    }


def split_parameters(
    experiments: Sequence[Experiment], axes: Collection[str], x64: bool
) -> tuple[Arrays, Arrays]:
    """The traced parameters that all share; and those in ``axes``, with a row for each."""
    shared = traced_parameters(experiments[0])
    varying = {
        name: np.array([getattr(experiment, name) for experiment in experiments])
        for name in axes
        if shared.pop(name, None) is not None
    }
    for name, values in (shared | varying).items():
        if values.dtype.kind != "f" and abs(values).max() >= 2 ** (63 if x64 else 31):
            raise ValueError(f"{name} is too large an integer for this precision; make it static")
    return shared, varying


def check_results(results: Any) -> dict[str, Any]:
    if not isinstance(results, dict):
        raise ValueError("simulate must return a dict, from each output's name to its value")
    return results


def check_real(name: str, values: Any) -> Any:
    if not any(jnp.issubdtype(values.dtype, kind) for kind in (jnp.floating, jnp.integer, bool)):
        raise ValueError(f"the result {name!r} must hold real numbers")
    return values


class Layout(NamedTuple):
    """The lanes on one device."""

    pieces: int
    # A piece's replicates run side by side in this many lanes; or, if None, in turn in one.
    tile: int | None = 1

    @property
    def width(self) -> int:
        return self.pieces * (self.tile or 1)


class Pieces(NamedTuple):
    """Each field has an entry a piece."""

    parameters: dict[str, Any]
    seed: Any
    first: Any  # replicate
    count: Any


@dataclass(frozen=True)
class Program:
    """Equal for experiments that one compilation serves."""

    kind: type[Experiment]
    content: Hashable
    static: dict[str, Any] = field(compare=False)

    @classmethod
    def of(cls, experiment: Experiment) -> "Program":
        traced = traced_parameters(experiment)
        shapes = tuple((name, a.shape, a.dtype) for name, a in traced.items())
        static = {name: v for name, v in parameters_of(experiment).items() if name not in traced}
        return cls(type(experiment), (content_key(static), shapes), static)

    @property
    def averaged(self) -> bool:
        """If not, the results keep their types."""
        return self.kind.replicates is not Experiment.replicates

    def compile(
        self, layout: Layout, devices: Sequence[Any], shared: Arrays, varying: Arrays, x64: bool
    ) -> jax.stages.Compiled:
        """A function of the shared parameters and ``Pieces``, which the devices divide."""
        count = layout.pieces * len(devices)
        own = {name: ((count, *a.shape[1:]), a.dtype) for name, a in varying.items()}
        whole = tuple((name, (a.shape, a.dtype)) for name, a in shared.items())
        return _compile(self, layout, tuple(devices), whole, tuple(own.items()), x64)


@lru_cache(maxsize=32)
def _compile(
    program: Program, layout: Layout, devices: tuple, shared: tuple, own: tuple, x64: bool
) -> jax.stages.Compiled:
    mesh = jax.sharding.Mesh(np.array(devices), ("lanes",), axis_types=(AxisType.Auto,))
    whole, split = PartitionSpec(), PartitionSpec("lanes")

    def abstract(form: tuple[tuple[int, ...], Any], spec: PartitionSpec) -> Any:
        shape, dtype = form
        dtype = jax.dtypes.canonicalize_dtype(dtype)
        return jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(mesh, spec))

    def chunk(shared: Arrays, pieces: Pieces) -> Any:
        return _chunk(program, layout, shared, pieces)

    sharded = jax.shard_map(
        chunk, mesh=mesh, in_specs=(whole, split), out_specs=split, check_vma=False
    )
    options = COMPILER_OPTIONS.get(devices[0].platform)
    with jax.enable_x64(x64), full_precision():
        index = abstract(((layout.pieces * len(devices),), np.uint32), split)
        pieces = Pieces({name: abstract(form, split) for name, form in own}, index, index, index)
        parameters = {name: abstract(form, whole) for name, form in shared}
        return jax.jit(sharded, compiler_options=options).lower(parameters, pieces).compile()


def forget_compilations() -> None:
    """Frees their memory, which over many experiments adds up to gigabytes."""
    _compile.cache_clear()
    jax.clear_caches()


def _chunk(program: Program, layout: Layout, shared: Arrays, pieces: Pieces) -> dict[str, Any]:
    def lane(shared: Arrays, own: Arrays, seed_key: Array, replicate: Array) -> dict[str, Array]:
        # Built afresh, so that nothing derived from one grid point's values outlives it.
        experiment = program.kind.model_construct(None, **program.static | shared | own)
        results = check_results(experiment.simulate(threefry.fold_in(seed_key, replicate)))
        return {name: check_real(name, jnp.asarray(value)) for name, value in results.items()}

    lanes = partial(jax.jit(jax.vmap(lane, (None, 0, 0, 0))), shared)
    pieces = pieces._replace(seed=jax.vmap(_seed_key)(pieces.seed))
    if not program.averaged:
        return lanes(pieces.parameters, pieces.seed, pieces.first)
    if layout.tile is None:
        return _in_turn(partial(_terms, lanes, pieces), pieces.count.max())
    tiled = jax.tree.map(lambda a: a[None].repeat(layout.tile, 0).reshape(-1, *a.shape[1:]), pieces)
    offsets = jnp.arange(layout.tile, dtype=jnp.uint32).repeat(layout.pieces)
    terms = jax.tree.map(
        lambda a: a.reshape(layout.tile, layout.pieces, *a.shape[1:]),
        _terms(lanes, tiled, offsets),
    )
    return {name: each.over_first_axis() for name, each in terms.items()}


def _terms(lanes: Callable[..., dict[str, Array]], pieces: Pieces, offset: Array) -> dict[str, Sum]:
    """Each piece's replicate at ``offset``. Past its end, a piece repeats itself and adds zero."""
    replicate = pieces.first + jnp.minimum(offset, pieces.count - 1)
    results, counts = lanes(pieces.parameters, pieces.seed, replicate), offset < pieces.count
    return {
        name: Sum.of(jnp.where(counts, a.T, jnp.zeros((), a.dtype)).T)
        for name, a in results.items()
    }


def _in_turn(terms: Callable[[Array], dict[str, Sum]], turns: Array) -> dict[str, Sum]:
    def add(offset: Array, sums: dict[str, Sum]) -> dict[str, Sum]:
        return {name: sums[name].plus(term) for name, term in terms(offset).items()}

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(terms, turns))
    return jax.lax.fori_loop(jnp.uint32(0), turns, add, zeros)
