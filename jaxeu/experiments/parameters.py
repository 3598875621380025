"""The kinds of parameter that experiments share, and short errors for wrong ones."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from itertools import pairwise
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import AfterValidator, BaseModel, Field, ValidationError

Model = TypeVar("Model", bound=BaseModel)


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


def validated(kind: type[Model], values: Mapping[str, Any], noun: str = "parameter") -> Model:
    """An instance, or a one-line ``ValueError`` that names the key at fault."""
    for key in values.keys() - kind.model_fields.keys():
        raise ValueError(f"there is no {noun} {key!r}. {nearest(key, kind.model_fields)}")
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
    reason = fault["msg"].removeprefix("Value error, ")
    if not fault["loc"]:
        raise ValueError(reason)
    key, *inner = map(str, fault["loc"])
    if key not in values:
        raise ValueError(f"the {noun} {key!r} needs a value")
    if inner and isinstance(values[key], dict):
        raise ValueError(
            f"{key}.{'.'.join(inner[:2])}={fault['input']!r:.80} is not allowed: {reason}"
        )
    raise ValueError(f"{key}={values[key]!r:.80} is not allowed: {reason}")


def parameters_of(model: BaseModel) -> dict[str, Any]:
    return {name: getattr(model, name) for name in type(model).model_fields}


def as_json(model: BaseModel) -> dict[str, Any]:
    """The parameters in JSON's types; what is neither that nor an array becomes its ``repr``."""
    return model.model_dump(mode="json", round_trip=True, fallback=_plain)


def _plain(value: Any) -> Any:
    real = hasattr(value, "__array__") and getattr(value, "ndim", 0) > 0
    array = np.asarray(value) if real else None
    return array.tolist() if array is not None and array.dtype.kind in "fiub" else repr(value)
