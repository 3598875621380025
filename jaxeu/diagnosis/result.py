"""What ``diagnose`` returns."""

import json
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal

import pandas as pd

from jaxeu.diagnosis.summary import Summary

Verdict = Literal["noise", "more_data", "different_data", "mixed"]


@dataclass(frozen=True)
class Bands:
    """Half-widths of the 95% band for a new measurement, in the response's units."""

    now: float
    after_rows: float
    after_probes: float
    noise: float


@dataclass(frozen=True)
class Tolerance:
    """What would bring nine targets in ten within the tolerance."""

    answer: Literal["met", "more_rows", "probes", "below_noise", "out_of_reach"]
    met_now: float  # the share of the targets
    rows: int | None  # None if a hundred times the rows would not
    probes: int | None  # the first so many; None if all would not


@dataclass(frozen=True)
class Group:
    """The targets on the support, or those off it. Nats are means, and bands are medians."""

    targets: int
    verdict: Verdict
    epistemic: float
    sample_reducible: float
    mechanism_reducible: float
    remaining: float
    share: float  # of the epistemic term, that the further rows remove
    share_range: tuple[float, float]
    borderline: bool
    probes_share: float  # that the probes alone remove
    equal_rows_share: float  # that as many rows as probes remove
    probes_help: bool
    band: Bands
    tolerance: Tolerance | None


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    """Print it for the summary. Nats are means over the targets, with ``latent="function"``."""

    verdict: Verdict
    response: str
    rows: int
    dropped: int
    inputs: list[str]
    more: int
    probes: int
    tolerance: float | None
    aleatoric: float
    epistemic: float
    sample_reducible: float
    mechanism_reducible: float
    remaining: float
    on_support: Group | None
    off_support: Group | None
    coverage: float  # of the 95% bands, leaving out one row at a time
    next: pd.DataFrame  # the probes, best first
    notes: list[str]
    warnings: list[str]
    per_target: pd.DataFrame
    _details: dict[str, Any] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """What ``--json`` prints: all but ``per_target``."""
        shown = {each.name: getattr(self, each.name) for each in fields(self)[:-2]}
        shown["next"] = self.next.to_dict("records")
        return json.loads(json.dumps(shown, default=asdict))

    def __repr__(self) -> str:
        return str(Summary.of(self.to_dict()))


def details(diagnosis: Diagnosis) -> dict[str, Any]:
    """The curves and checks that the report draws. They are internal, and may change."""
    return diagnosis._details
