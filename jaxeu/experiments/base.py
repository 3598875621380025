"""What an experiment declares, so that one driver can run them all."""

from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Self

from jaxtyping import Array, PRNGKeyArray
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, field_validator


def _rising(values: tuple[Any, ...]) -> tuple[Any, ...]:
    if not values or any(a >= b for a, b in pairwise(values)):
        raise ValueError("give one or more values, in rising order and without repeats")
    return values


Rising = AfterValidator(_rising)
Positive = Annotated[float, Field(gt=0)]
Contexts = Annotated[int, Field(ge=1, le=10**9)]
ContextSizes = Annotated[tuple[Annotated[int, Field(ge=0, le=1024)], ...], Rising]


def nearest(word: object, known: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    names = sorted(known)
    close = get_close_matches(str(word), names, n=1, cutoff=0.5)
    return (f"Did you mean {close[0]!r}? " if close else "") + f"Choose from {', '.join(names)}"


class Experiment(BaseModel):
    """A frozen set of parameters, and a pure function of one key.

    The fields are the parameters, and their defaults the published settings. Those named in
    ``static`` set shapes or choose code. The rest reach ``simulate`` as traced arrays, so a new
    value needs no new compilation.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: ClassVar[str]
    revision: ClassVar[int]  # raised whenever the same parameters and seed give other numbers
    static: ClassVar[frozenset[str]]
    outputs: ClassVar[Mapping[str, tuple[str, ...]]]  # each output's dimensions, after "seed"

    @field_validator("*", mode="wrap")
    @classmethod
    def _no_truth_for_a_number(cls, value: Any, validate: Callable[[Any], Any]) -> Any:
        result = validate(value)
        if isinstance(value, bool) and not isinstance(result, bool):
            raise ValueError("give a number, not true or false")
        return result

    @classmethod
    def configured(cls, parameters: Mapping[str, Any]) -> Self:
        """An instance, or a one-line ``ValueError`` that names the parameter at fault."""
        for key in parameters.keys() - cls.model_fields.keys():
            raise ValueError(
                f"{cls.name} has no parameter {key!r}. {nearest(key, cls.model_fields)}"
            )
        try:
            return cls(**parameters)
        except ValidationError as error:
            fault = error.errors()[0]
            key = str(fault["loc"][0])
            reason = fault["msg"].removeprefix("Value error, ")
            raise ValueError(f"{key}={parameters[key]!r:.80} is not allowed: {reason}") from None

    def coordinates(self) -> dict[str, Any]:
        """The labels along each dimension of the outputs."""
        raise NotImplementedError

    def footprint(self) -> int:
        """Roughly how many numbers one ``simulate`` holds at once, from static fields alone."""
        raise NotImplementedError

    def replicates(self) -> int:
        """How many times each seed calls ``simulate``. The driver averages the results."""
        return 1

    def simulate(self, key: PRNGKeyArray) -> dict[str, Array]:
        raise NotImplementedError

    def summarise(self, means: dict[str, Any]) -> dict[str, Any]:
        """The outputs, from the averages over replicates. Both have seeds on axis 0."""
        return means
