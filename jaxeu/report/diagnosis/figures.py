"""The small tables of a diagnosis's summary: the error to expect, and the prediction intervals."""

from typing import NamedTuple

from jaxeu.diagnosis.assumptions import RIVALS
from jaxeu.diagnosis.result import Diagnosis, Group
from jaxeu.tables.inputs import MAX_INPUTS
from jaxeu.tables.wording import amount, some


class Figures(NamedTuple):
    caption: str  # with the units
    header: list[str]
    rows: list[list[str]]  # each starts with its label

    def lines(self) -> list[str]:
        """As text, in columns."""
        cells = [["", *self.header], *self.rows]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        return ["   ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def is_classified(found: Diagnosis) -> bool:
    return found.likelihood in ("binary", "classes")


def rival(found: Diagnosis) -> str:
    """What a user's model is best compared with."""
    assert found.better_model is not None
    belief = "a Bayesian linear head" if len(found.inputs) > MAX_INPUTS else "a Gaussian process"
    return RIVALS.get(found.better_model.name, belief)


def _span(low: float, high: float) -> str:
    return f"{amount(low, 2)} to {amount(high, 2)}"


def errors(found: Diagnosis) -> Figures:
    """Targets within the data and beyond them have columns of their own, if there are both."""
    plan = found.plan
    same_cost = " (the same cost)" if plan.priced else ""
    labels = [
        "Today",
        f"After the {some(plan.pending, 'run')} under way",
        f"After the {some(plan.runs, 'chosen run')}",
        f"After {some(plan.ordinary_rows, 'more row')} like yours{same_cost}",
        f"After {some(found.more, 'more row')} like yours",
    ]
    if found.better_model:
        labels.append(f"Today, with {rival(found)} instead")
    columns = {some(len(found.per_target), "target"): _error_cells(found)}
    if (within := found.on_support) and (beyond := found.off_support):
        columns[f"{within.targets:,} within the data"] = _error_cells(within)
        columns[f"{beyond.targets:,} beyond the data"] = _error_cells(beyond)
    rows = [list(row) for row in zip(labels, *columns.values(), strict=True)]
    if not plan.pending:
        del rows[1]
    units = (
        "log loss in nats"
        if is_classified(found)
        else f"root mean square, in units of {found.response}"
    )
    whose = f" of {found.model}" if found.model else ""
    return Figures(f"Expected error{whose} ({units}), with 80% ranges", list(columns), rows)


def _error_cells(side: Diagnosis | Group) -> list[str]:
    forecast, plan, better = side.forecast, side.plan, side.better_model
    cells = [
        f"{amount(forecast.now)} ({_span(forecast.now_low, forecast.now_high)})",
        amount(plan.before),
        f"{amount(plan.after)} ({_span(plan.low, plan.high)})",
        amount(plan.ordinary),
        f"{amount(forecast.after)} ({_span(forecast.low, forecast.high)})",
    ]
    return (
        [*cells, f"{amount(better.error)} ({_span(better.low, better.high)})"] if better else cells
    )


def intervals(found: Diagnosis) -> Figures:
    sides = {"Within the data": found.on_support, "Beyond the data": found.off_support}
    header, rows = ["Targets", "Today", "After the runs"], []
    for label, side in sides.items():
        if side is not None:
            band = side.band
            rows.append(
                [
                    label,
                    f"{side.targets:,}",
                    f"±{amount(band.now)}",
                    f"±{amount(band.after_probes)}",
                ]
            )
            if not is_classified(found):
                rows[-1].append(f"±{amount(band.noise)} ({_span(*side.noise_range)})")
    if is_classified(found):
        return Figures("95% interval for a probability, at the median target", header, rows)
    caption = f"95% interval for a new measurement of {found.response}, at the median target"
    return Figures(caption, [*header, "Noise alone (80% range)"], rows)
