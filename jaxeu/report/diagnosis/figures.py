"""The small tables of a diagnosis's summary: the error to expect, and the prediction intervals."""

from typing import NamedTuple

from jaxeu.diagnosis.result import Diagnosis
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


def _span(low: float, high: float) -> str:
    return f"{amount(low, 2)} to {amount(high, 2)}"


def errors(found: Diagnosis) -> Figures:
    plan, forecast = found.plan, found.forecast
    rows = [["Today", amount(forecast.now), ""]]
    if plan.pending:
        rows.append([f"After the {some(plan.pending, 'run')} under way", amount(plan.before), ""])
    same_cost = f"After {some(plan.ordinary_rows, 'more row')} like yours"
    rows += [
        [
            f"After the {some(plan.runs, 'chosen run')}",
            amount(plan.after),
            _span(plan.low, plan.high),
        ],
        [same_cost + (" (the same cost)" if plan.priced else ""), amount(plan.ordinary), ""],
        [
            f"After {some(found.more, 'more row')} like yours",
            amount(forecast.after),
            _span(forecast.low, forecast.high),
        ],
    ]
    units = (
        "log loss, in nats"
        if is_classified(found)
        else f"root mean square, in units of {found.response}"
    )
    caption = f"Expected error at the {some(len(found.per_target), 'target')} ({units})"
    return Figures(caption, ["Error", "80% range"], rows)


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
