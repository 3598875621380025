"""What an experiment declares, so that one driver can run them all."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar

from jaxtyping import PRNGKeyArray
from pydantic import BaseModel, ConfigDict, field_validator


class Experiment(BaseModel):
    """A frozen set of parameters, and a pure function of one key. Subclass it to write your own.

    The annotated fields are the parameters, which pydantic checks. Numbers, and lists of them,
    reach ``simulate`` as traced arrays, so a new value needs no new compilation.

    Attributes:
        outputs: each output's name, and the names of its dimensions.
        static: the parameters that set a shape or choose code, and so stay Python values.
            Text and truth values always do.
        revision: raise it whenever the same parameters and seed give other numbers.
        compiled: if false, ``simulate`` runs as plain Python, on one concrete key at a time.
        plots: optionally, special pictures for ``jaxeu plot``, as a ``ClassVar`` dict.
            ``"floor_plan"`` names two dimensions, down and across; ``"comparison"`` names two
            outputs, the truth and its estimate.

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
        """One replicate's results, by name."""
        raise NotImplementedError("define simulate(self, key)")

    def coordinates(self) -> dict[str, Any]:
        """The labels along the outputs' dimensions. One that is left out counts from 0."""
        return {}

    def replicates(self) -> int:
        """How many times each seed calls ``simulate``. The driver averages the results."""
        return 1

    def summarise(self, means: dict[str, Any]) -> dict[str, Any]:
        """The outputs, from the averages over replicates. Both have seeds on axis 0."""
        return means

    def footprint(self) -> int:
        """Roughly how many numbers one ``simulate`` holds at once. It is the first guess at a
        chunk's width, which the compiled program's real memory then corrects."""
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
