"""Sets what earlier rounds forecast beside what happened, and records this round's forecasts."""

import numpy as np
import pandas as pd

from jaxeu.diagnosis import rounds
from jaxeu.diagnosis.problem import Problem
from jaxeu.diagnosis.result import Forecast, Plan, Result, Round
from jaxeu.diagnosis.rounds import Expectation, Interval, Record
from jaxeu.diagnosis.study import Study
from jaxeu.forecasting.predictions import COVERAGE, Classes, predict
from jaxeu.tables.columns import name_key


def expectation(study: Study, forecast: Forecast, plan: Plan) -> Expectation:
    fit, runs, response = study.current.fit, study.runs, study.measurements.response
    predictions = predict(response, fit, fit.belief, runs.x[runs.pending :][: runs.planned])
    if isinstance(predictions, Classes):
        names = np.array(response.classes)
        intervals = [
            Interval(prediction=0, low=0, high=0, classes=names[_likeliest(each)].tolist())
            for each in predictions.probabilities
        ]
    else:
        intervals = [Interval(**each) for each in predictions.table().to_dict("records")]
    return Expectation(
        now=(forecast.now, forecast.now_low, forecast.now_high),
        after=(plan.after, plan.low, plan.high),
        intervals=intervals,
    )


def _likeliest(probabilities: np.ndarray) -> np.ndarray:
    """The fewest classes that together have the coverage."""
    order = np.argsort(-probabilities)
    return order[probabilities[order].cumsum() - probabilities[order] < COVERAGE]


def records(problem: Problem, picks: np.ndarray, expected: dict[str, Expectation]) -> list[Record]:
    """Those of the earlier rounds, and then this one's. An array's rows have no rounds."""
    if problem.prepared is None:
        return []
    history, offered = problem.prepared.history, problem.tables[problem.offered]
    runs = rounds.comparable(offered, problem.columns).iloc[problem.candidates.shown.index[picks]]
    own = Record(
        number=history.number,
        data=history.data,
        targets=_targets_hash(problem),
        settings=rounds.settings_of(runs, history),
        expected={name_key(name): each for name, each in expected.items()},
    )
    return [*history.records, own]


def _targets_hash(problem: Problem) -> int:
    if "targets" not in problem.tables:
        return 0
    each = rounds.hashes(rounds.comparable(problem.tables["targets"], problem.encoding.kinds))
    return int(np.bitwise_xor.reduce(each))


def earlier_rounds(problem: Problem, response: str) -> list[Round]:
    if (prepared := problem.prepared) is None or not prepared.history.records:
        return []
    results, found, targets = prepared.results[response], [], _targets_hash(problem)
    for record, made in zip(prepared.history.records, prepared.history.made, strict=True):
        expected, rows = record.expected[name_key(response)], made[made >= 0]
        measured = [
            _result(run + 1, interval, results.cells.iloc[row], results.sides[row])
            for run, (row, interval) in enumerate(zip(made, expected.intervals, strict=True))
            if row >= 0 and not pd.isna(results.cells.iloc[row])
        ]
        under_way = int(prepared.under_way[rows].sum())
        found.append(
            Round(
                number=record.number,
                rows=record.data.results,
                error=expected.now[0],
                error_range=expected.now[1:],
                forecast=expected.after[0],
                forecast_range=expected.after[1:],
                same_targets=record.targets == targets,
                runs=len(made),
                under_way=under_way,
                failed=len(rows) - len(measured) - under_way,
                inside=sum(each.inside for each in measured),
                results=measured,
            )
        )
    return found


def _result(run: int, interval: Interval, measured: object, side: int) -> Result:
    """A censored value is inside if any value past its limit would be."""
    if interval.classes:
        label = f"{measured:.15g}" if isinstance(measured, float) else str(measured)
        inside = name_key(label) in map(name_key, interval.classes)
        return Result(run, None, None, None, label, inside)
    value = float(measured)  # type: ignore[arg-type]
    inside = (side > 0 or value >= interval.low) and (side < 0 or value <= interval.high)
    return Result(run, interval.prediction, interval.low, interval.high, value, bool(inside))
