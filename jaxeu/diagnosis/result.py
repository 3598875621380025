"""What ``diagnose`` returns."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from jaxeu.diagnosis.response import Likelihood
from jaxeu.diagnosis.summary import Summary

Verdict = Literal["noise", "more_data", "different_data", "mixed"]


@dataclass(frozen=True)
class Bands:
    """Half-widths of the 95% band for a new measurement, in the response's units; for
    classes, of the interval for a chance."""

    now: float
    after_rows: float
    after_probes: float
    noise: float


@dataclass(frozen=True)
class Forecast:
    """The error of predictions at the targets: the root mean square, in the response's units; or
    the log loss, in nats, for yes or no and for classes."""

    now: float
    after: float  # the further rows
    low: float  # with ``high``, an 80% range for ``after``
    high: float
    same_groups: float | None  # with ``group``: after as many rows in the data's own groups
    new_groups: float | None  # and after as many in new groups


@dataclass(frozen=True)
class Tolerance:
    """What would bring nine targets in ten within the tolerance."""

    answer: Literal["met", "more_rows", "probes", "below_noise", "out_of_reach"]
    met_now: float  # the share of the targets
    rows: int | None  # None if a hundred times the rows would not
    probes: int | None  # the first so many; None if all would not
    rows_range: tuple[int | None, int | None]  # 80%
    rows_cost: float | None
    runs: int | None  # chosen ones, even past the plan; None if a hundred would not
    runs_range: tuple[int | None, int | None]
    runs_cost: float | None
    recommended: Literal["runs", "rows"] | None  # the cheaper way; None if met, or neither would


@dataclass(frozen=True)
class Plan:
    """The chosen runs, which are ``Diagnosis.next``. Errors are as in ``Forecast``."""

    runs: int
    cost: float  # with no ``cost``, a run costs 1
    cost_name: str | None  # the column
    budget: float | None
    pending: int
    before: float  # the error, after any pending runs
    after: float
    low: float  # with ``high``, an 80% range for ``after``
    high: float
    ordinary: float  # the error after ordinary rows of the same cost
    ordinary_cost: float  # of one such row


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
    forecast: Forecast
    noise_range: tuple[float, float]  # 80%, for ``band.noise``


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
    coverage: float  # of the 95% bands, leaving out a row, or a group, at a time
    next: pd.DataFrame  # the chosen runs, best first
    notes: list[str]
    warnings: list[str]  # failed checks first
    per_target: pd.DataFrame
    likelihood: Likelihood
    group: str | None
    forecast: Forecast
    failed_checks: list[str]
    suspect_rows: list[Any]  # a file's lines, or labels in a DataFrame's index
    plan: Plan
    to_tolerance: Tolerance | None  # for all the targets
    borderline: bool
    out_of_reach: int  # targets that further rows like these cannot reach
    gaps: list[str]
    importance: dict[str, float]  # each input's share of the predictions' variation
    belief: Any  # the fitted model, on the inputs that ``encode`` gives
    _encode: Callable[[pd.DataFrame], np.ndarray]
    _details: dict[str, Any] = field(default_factory=dict)
    # With several responses, each one's by name. The other fields are the first one's.
    responses: dict[str, "Diagnosis"] = field(default_factory=dict)

    def encode(self, table: pd.DataFrame) -> np.ndarray:
        """A table's rows as inputs for ``belief``: the columns of ``inputs``, and then any group.

        Numbers stay as they are, but for those in ``log``. Categories and groups are numbered,
        and times become days.
        """
        return self._encode(table)

    def to_dict(self) -> dict[str, Any]:
        """What ``--json`` prints: all but ``per_target`` and ``belief``."""
        names = (each.name for each in fields(self) if each.name not in ("per_target", "belief"))
        shown = {name: getattr(self, name) for name in names if name[0] != "_"}
        # An index may hold any kind of label.
        shown["suspect_rows"] = [n if isinstance(n, int) else str(n) for n in self.suspect_rows]
        shown["next"] = self.next.astype(object).where(self.next.notna(), None).to_dict("records")
        shown["responses"] = {name: each.to_dict() for name, each in self.responses.items()}
        plain = json.dumps(shown, default=lambda a: asdict(a) if is_dataclass(a) else str(a))  # type: ignore[arg-type]
        return json.loads(plain)

    def __repr__(self) -> str:
        return str(Summary.of(self.to_dict()))


def details(diagnosis: Diagnosis) -> dict[str, Any]:
    """The curves and checks that the report draws. They are internal, and may change."""
    return diagnosis._details
