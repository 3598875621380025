"""What ``diagnose`` returns."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from jaxeu.core.beliefs.glm.model import GLM
from jaxeu.core.beliefs.gp.mixture import GPMixture
from jaxeu.diagnosis.rounds import Record
from jaxeu.forecasting.effort import Effort
from jaxeu.forecasting.predictions import Outcomes
from jaxeu.tables.response import Likelihood

Verdict = Literal["noise", "more_data", "different_data", "mixed"]
Rival = Literal["belief", "mean", "linear", "forest"]


@dataclass(frozen=True)
class Bands:
    """Half-widths of the 95% interval for a new measurement, in the response's units; for
    classes, of the interval for a probability."""

    now: float
    after_rows: float
    after_probes: float
    noise: float


@dataclass(frozen=True)
class Forecast:
    """The error of predictions at the targets: the root mean square, in the response's units; or
    the log loss, in nats, for yes or no and for classes."""

    now: float
    now_low: float  # with ``now_high``, an 80% range for ``now``
    now_high: float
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

    @property
    def ordinary_rows(self) -> int:
        """How many of them cost as much as the runs."""
        return max(1, round(self.cost / self.ordinary_cost))

    @property
    def priced(self) -> bool:
        """Whether the user gave any cost."""
        return self.cost_name is not None or self.ordinary_cost != 1


@dataclass(frozen=True)
class BetterModel:
    """The best rival to a user's model, on the same rows. Errors are as in ``Forecast``."""

    name: Rival  # the "belief" is jaxeu's own model
    is_limit: bool  # whether the user's model, and not the data, limits the accuracy
    wins: bool  # whether that is because the rival clearly beats it in cross-validation
    cross_validated: float  # the rival's error there
    error: float  # and at the targets, today
    low: float  # with ``high``, an 80% range for ``error``
    high: float
    after_rows: float


@dataclass(frozen=True)
class Group:
    """The targets on the support, or those off it. Nats are means, and bands are medians."""

    targets: int
    verdict: Verdict
    epistemic: float
    sample_reducible: float
    mechanism_reducible: float
    remaining: float
    borderline: bool
    band: Bands
    tolerance: Tolerance | None
    forecast: Forecast
    plan: Plan
    noise_range: tuple[float, float]  # 80%, for ``band.noise``
    better_model: BetterModel | None = None


@dataclass(frozen=True)
class Result:
    """One run of an earlier plan, beside the 95% interval that jaxeu's own model gave it then. A
    class has no interval, and is inside if it was among the likeliest 95%."""

    run: int  # its place on the sheet, from 1
    prediction: float | None
    low: float | None
    high: float | None
    measured: float | str
    inside: bool


@dataclass(frozen=True)
class Round:
    """An earlier plan, and what came of it. Errors are as in ``Forecast``, with 80% ranges."""

    number: int
    rows: int  # that had a result then
    error: float  # as it was stated then
    error_range: tuple[float, float]
    forecast: float  # of the error after its runs
    forecast_range: tuple[float, float]
    same_targets: bool  # as today's; if not, the errors cannot be compared
    runs: int
    under_way: int
    failed: int
    inside: int  # how many of the results are
    results: list[Result]


@dataclass(frozen=True, eq=False)
class Curves:
    """What the report draws."""

    rows: Effort
    runs: Effort
    cross_validation: Outcomes


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    """What ``diagnose`` returns. Print it for the summary, or pass it to ``save_diagnosis``.

    An *error* is the root mean square at the targets, in the response's units. For yes or no and
    for classes it is the log loss, in nats. If you gave a model, the verdict and all errors,
    predictions and intervals are that model's. Figures in nats are always those of ``belief``.

    Attributes:
        verdict: ``"more_data"``, ``"different_data"``, ``"mixed"`` or ``"noise"``.
        next: the chosen runs, best first, with each one's value in nats. For arrays, its index
            and its column ``row`` are positions in the candidates, or else in the pool.
        sheet: the same runs in the data's own columns, with an empty response. Fill that in, and
            put the rows under the data.
        round: this round's number, from 1.
        rounds: for each earlier round, the ``error`` then, the ``forecast`` for its ``runs``, their
            ``results``, and how many of those fell ``inside`` their intervals.
        failed_runs: where runs give no result, in words, if that depends on the inputs.
        forecast: the error ``now``, with an 80% range from ``now_low`` to ``now_high``; and
            ``after`` the further rows, from ``low`` to ``high``.
        plan: the number of chosen ``runs`` and their ``cost``; the error ``before`` and ``after``
            them, from ``low`` to ``high``; and that after ``ordinary`` rows of the same cost.
        to_tolerance: with a tolerance, the ``rows`` or the ``runs`` that it takes, their ranges
            and costs, and which is ``recommended``.
        per_target: each target's prediction, intervals, expected errors, verdict and trichotomy.
        on_support: the same figures for the targets within the data, if there are any.
        off_support: and for those beyond the data.
        out_of_reach: how many targets further rows like the data's cannot help.
        borderline: whether the verdict is a close call between ``"more_data"`` and ``"noise"``.
        epistemic: the mean epistemic term at the targets, in nats, with the function as the
            latent. ``sample_reducible``, ``mechanism_reducible`` and ``remaining`` sum to it.
        coverage: the share of rows that their 95% intervals held in cross-validation.
        failed_checks: the assumptions that the data contradict. ``warnings`` holds these too.
        notes: what was assumed about the table.
        suspect_rows: outliers and rows with a wild input, as a file's lines or an index's labels.
        gaps: where the data are thin, in words.
        importance: each input's share of the variation in the predictions.
        baselines: the cross-validated errors of the ``"model"``, the ``"mean"``, a
            ``"linear"`` model and a random ``"forest"``.
        model: the name of your model, if you gave one.
        better_model: with your model, the ``name`` of its best rival and that rival's ``error``,
            from ``low`` to ``high``; and whether your model ``is_limit`` to the accuracy.
        belief: jaxeu's own model, on the inputs that ``encode`` gives. It comes from ``fit_gp``,
            or is a ``GLM`` for embeddings.
        responses: with several responses, each one's diagnosis by name. The other fields are then
            the first one's.
    """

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
    coverage: float
    next: pd.DataFrame
    notes: list[str]
    warnings: list[str]  # failed checks first
    per_target: pd.DataFrame
    likelihood: Likelihood
    group: str | None
    forecast: Forecast
    failed_checks: list[str]
    suspect_rows: list[Any]
    plan: Plan
    to_tolerance: Tolerance | None
    borderline: bool
    out_of_reach: int
    gaps: list[str]
    importance: dict[str, float]
    baselines: dict[str, float]
    model: str | None
    better_model: BetterModel | None
    belief: GPMixture | GLM
    sheet: pd.DataFrame
    round: int
    rounds: list[Round]
    failed_runs: list[str]
    _records: list[Record]
    _encode: Callable[[Any], np.ndarray]
    _curves: Curves
    responses: dict[str, "Diagnosis"] = field(default_factory=dict)

    def encode(self, table: pd.DataFrame | np.ndarray) -> np.ndarray:
        """A table's rows as inputs for ``belief``: the columns of ``inputs``, and then any group.

        Numbers stay as they are, but for those in ``log``. Categories and groups are numbered,
        and times become days. A row that names no group is put in a new one of its own. If the
        data were an array, give an array.
        """
        return self._encode(table)

    def to_dict(self) -> dict[str, Any]:
        """Every field but ``per_target``, ``sheet`` and ``belief``, as plain values. ``--json``
        prints it."""
        names = (a.name for a in fields(self) if a.name not in ("per_target", "sheet", "belief"))
        shown = {name: getattr(self, name) for name in names if name[0] != "_"}
        # An index may hold any kind of label.
        shown["suspect_rows"] = [n if isinstance(n, int) else str(n) for n in self.suspect_rows]
        shown["next"] = self.next.astype(object).where(self.next.notna(), None).to_dict("records")
        shown["responses"] = {name: each.to_dict() for name, each in self.responses.items()}
        plain = json.dumps(shown, default=lambda a: asdict(a) if is_dataclass(a) else str(a))  # type: ignore[arg-type]
        return json.loads(plain)

    def __repr__(self) -> str:
        from jaxeu.report.diagnosis.summary import Summary  # the one import from a later layer

        return str(Summary.of(self))


def curves(diagnosis: Diagnosis) -> Curves:
    return diagnosis._curves


def records(diagnosis: Diagnosis) -> list[Record]:
    return diagnosis._records
