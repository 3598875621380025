"""Refuses a bad value for an estimator's setting, before any trial is run."""

import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter, ValidationError

from jaxeu.auditing.trial import BUILT_IN
from jaxeu.learners.shallow import ACTIVATIONS

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
# For the built-in estimators. Any other of their settings is a positive number.
RULES: dict[str, Any] = {
    "members": Annotated[int, Field(ge=1, le=10_000)],
    "steps": Count,
    "repeats": Count,
    "nats": float,
    "strength": Annotated[float, Field(ge=0, le=9)],
    "class_share": Annotated[float, Field(ge=0)],
    "input_scale": Positive | None,
    "output_scale": Positive | None,
    "prior_variance": Positive | Literal["evidence"],
    "activation": Literal[*ACTIVATIONS],
}


def check_settings(name: str, estimator: Callable[..., Any], settings: Mapping[str, Any]) -> None:
    """Of a user's estimator, all that is known is that text is neither a number nor a flag."""
    declared = inspect.signature(estimator).parameters
    for setting, value in settings.items():
        cause = None
        if estimator in BUILT_IN.values():
            try:
                plain = value.item() if getattr(value, "ndim", None) == 0 else value
                TypeAdapter(RULES.get(setting, Positive)).validate_python(plain, strict=True)
            except ValidationError as error:
                cause = error.errors()[0]["msg"]
        elif setting in declared and isinstance(value, str):
            default, annotation = declared[setting].default, declared[setting].annotation
            plain_kind = annotation in (inspect.Parameter.empty, bool, int, float)
            if plain_kind and type(default) in (bool, int, float):
                kind = "true or false" if isinstance(default, bool) else "a number"
                cause = f"its default is {default}, so give {kind}"
        if cause:
            raise ValueError(f"{name} cannot take {setting}={value!r:.60}: {cause}")
