"""Audits' scores as tables: one for each suite and track, with the ranks that the seeds support."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxeu.auditing.audit import Audit, with_error
from jaxeu.auditing.scores import errors
from jaxeu.auditing.suites import SUITES, TITLES
from jaxeu.comparing.estimates import Sample
from jaxeu.comparing.ranking import Ranking, rank

TRACKS = {False: "from the data alone", True: "told the prior"}
BRIEF = "rank_correlation", "false_decay", "regret", "log_loss", "calibration"
FULL = *BRIEF, "fall", "excess_log_loss", "error_from_cap"

Table = tuple[list[str], list[list[str]]]


class Board(NamedTuple):
    """By rising error. Estimators that lack some of its problems come last, and have no rank."""

    suite: str
    told_prior: bool
    problems: list[str]
    ranked: list[Audit]
    others: list[Audit]
    ranking: Ranking

    @property
    def title(self) -> str:
        whole = {TITLES[name]: len(SUITES[name]) for name in TITLES.keys() & SUITES.keys()}
        count = whole.get(self.suite, len(self.problems))
        part = f" ({len(self.problems)} of its {count} problems)" * (len(self.problems) < count)
        name = f"Suite {self.suite}" if self.suite in whole else "Your own problems"
        return f"{name}{part}, {TRACKS[self.told_prior]}"

    def table(self, brief: bool = False) -> Table:
        audits, names = [*self.ranked, *self.others], BRIEF if brief else FULL
        settings = [*dict.fromkeys(setting for each in audits for setting in each.movement)]
        rows = []
        for place, each in enumerate(audits):
            error, *cells = _cells(each.suites[self.suite], names, settings)
            if place < len(self.ranked):
                ranks = "–".join(map(str, dict.fromkeys(self.ranking.ranks[place])))
                rows.append([each.estimator, ranks, error, self._behind(place), *cells])
            else:
                done = len(each.problems.keys() & self.problems)
                name = f"{each.estimator} ({done} of {len(self.problems)} problems)"
                rows.append([name, "-", error, "-", *cells])
        return ["estimator", "rank", "error", "behind", *_headings(names, settings)], rows

    def _behind(self, place: int) -> str:
        for each in self.ranking.differences:
            if {each.better, each.worse} == {place - 1, place}:
                sign = 1 if each.worse == place else -1  # they may share only some seeds
                ends = sorted(sign * end for end in each.interval or ())
                interval = f" ({ends[0]:z.3f} to {ends[1]:z.3f})" if ends else ""
                return with_error(sign * each.mean, None) + interval
        return "-"

    def to_dict(self) -> dict[str, Any]:
        names = [each.estimator for each in self.ranked]
        return {
            "suite": self.suite,
            "told_prior": self.told_prior,
            "problems": self.problems,
            "estimators": names,
            "ranks": self.ranking.ranks,
            "differences": [
                each._asdict() | {"better": names[each.better], "worse": names[each.worse]}
                for each in self.ranking.differences
            ],
        }


def boards(audits: Sequence[Audit]) -> list[Board]:
    found = []
    for suite in dict.fromkeys(title for each in audits for title in each.suites):
        taking_part = [each for each in audits if suite in each.suites]
        problems = [*dict.fromkeys(p for a in taking_part for p in a.suites[suite]["problems"])]
        taking_part.sort(key=lambda each, suite=suite: _error(each.suites[suite]))  # type: ignore[misc]
        for told in TRACKS:
            if track := [each for each in taking_part if each.told_prior == told]:
                whole = [each for each in track if each.problems.keys() >= set(problems)]
                by_seed = (errors(each.results.sel(problem=problems)).values for each in whole)
                ranking = rank([Sample(each, "mean") for each in by_seed])
                others = [each for each in track if each not in whole]
                found.append(Board(suite, told, problems, whole, others, ranking))
    return found


def problem_table(audits: Sequence[Audit], problem: str) -> Table:
    scored = [each for each in audits if problem in each.problems]
    scored.sort(key=lambda each: (each.told_prior, _error(each.problems[problem])))
    settings = [*dict.fromkeys(setting for each in scored for setting in each.movement)]
    rows = [
        [
            a.estimator + " (told the prior)" * a.told_prior,
            *_cells(a.problems[problem], FULL, settings),
        ]
        for a in scored
    ]
    return ["estimator", "error", *_headings(FULL, settings)], rows


def _error(scores: dict[str, Any]) -> float:
    return math.inf if scores["error"] is None else scores["error"]


def _headings(names: Sequence[str], settings: Sequence[str]) -> list[str]:
    return [*names, *(f"moves with {each}" for each in settings), "cap"]


def _cells(scores: dict[str, Any], names: Sequence[str], settings: Sequence[str]) -> list[str]:
    spread = scores["standard_errors"]
    cells = [with_error(scores[name], spread[name]) for name in ("error", *names)]
    cells += [with_error(scores["movement"].get(s), spread["movement"].get(s)) for s in settings]
    return [*cells, with_error(scores["cap"], None)]
