"""What an experiment declares, so that one driver can run them all."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar

from jaxtyping import PRNGKeyArray
from pydantic import BaseModel, ConfigDict, field_validator


class Experiment(BaseModel):
    """The base class for an experiment: a set of parameters, and a simulation of one random key.

    Subclass it, declare the parameters as annotated fields, and define ``outputs`` and
    ``simulate``. ``run`` and ``jaxeu sweep`` then compile it, vectorise it over seeds and spread it
    over devices. It is a frozen pydantic model, so pydantic validates the parameters. Numbers, and
    lists of numbers, reach ``simulate`` as traced arrays, so a new value needs no new compilation.

    Attributes:
        outputs: a dict from each output's name to the names of its dimensions.
        static: the names of parameters that must stay Python values, because they set a shape or
            choose a branch. Strings and booleans always stay Python values.
        revision: a version number. Raise it whenever the same parameters and seed would give
            different results, so that a sweep does not mix the old with the new.
        compiled: if false, ``simulate`` runs as plain Python, on one concrete key at a time.
        plots: optional special plots for ``jaxeu plot``, as a ``ClassVar`` dict. ``"floor_plan"``
            names two dimensions to draw as a map's rows and columns. ``"comparison"`` names two
            outputs, a true value and its estimate, to plot against each other.

    >>> import jax, jaxeu as eu
    >>> class Walk(eu.Experiment):
    ...     outputs = {"position": ("step",)}
    ...     static = {"steps"}
    ...     steps: int = 5
    ...     drift: float = 0.0
    ...     def simulate(self, key):
    ...         return {"position": (self.drift + jax.random.normal(key, (self.steps,))).cumsum()}
    >>> eu.run(Walk, seeds=3, drift=0.1).position.shape
    (3, 5)
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True
    )

    outputs: ClassVar[Mapping[str, tuple[str, ...]]]
    static: ClassVar[Collection[str]] = ()
    revision: ClassVar[int] = 1
    compiled: ClassVar[bool] = True

    def simulate(self, key: PRNGKeyArray) -> dict[str, Any]:
        """Run one replicate, drawing all randomness from ``key``. Every subclass defines this.

        Returns:
            A dict with an array for each name in ``outputs``, with the dimensions declared there;
            or, if ``summarise`` is overridden, whatever arrays that needs.
        """
        raise NotImplementedError("define simulate(self, key)")

    def coordinates(self) -> dict[str, Any]:
        """A dict of the labels along the outputs' dimensions. By default they are 0, 1, 2, …"""
        return {}

    def replicates(self) -> int:
        """How many times to call ``simulate`` for each seed, 1 by default. Results are averaged."""
        return 1

    def summarise(self, means: dict[str, Any]) -> dict[str, Any]:
        """Compute the outputs from the averages over replicates. By default they are the averages.

        Args:
            means: the mean of each result of ``simulate``, as NumPy arrays with seeds on axis 0.

        Returns:
            A dict with an array for each name in ``outputs``, also with seeds on axis 0.
        """
        return means

    def footprint(self) -> int:
        """Roughly how many numbers one call of ``simulate`` holds in memory at once.

        It gives the first guess at how many calls to vectorise together. The compiled program's
        real memory use then corrects that guess, so few experiments need to override it.
        """
        return 2**14

    def __named_modules__(self) -> list[str]:
        """The user's modules that the parameters name; a store notices when they change."""
        return []

    @field_validator("*", mode="wrap")
    @classmethod
    def _nothing_converted(cls, value: Any, validate: Callable[[Any], Any]) -> Any:
        result = validate(value)
        lists = isinstance(value, list | tuple) and isinstance(result, list | tuple)
        for given, taken in zip(value, result, strict=False) if lists else [(value, result)]:
            if isinstance(given, str | bool) and type(taken) in (int, float):
                raise ValueError("give a number, without quotes")
        return result
