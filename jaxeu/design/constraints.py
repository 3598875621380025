"""Linear constraints on the inputs, read from text. Nothing in the text is ever run as code."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxeu.tables.columns import name_key

MAX_CONSTRAINTS, MAX_LENGTH = 100, 10_000
NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
SIGNS = str.maketrans({"≤": "<=", "≥": ">=", "−": "-", "×": "*", "·": "*"})
COMPARISONS = {
    "<=": "<=",
    "=<": "<=",
    ">=": ">=",
    "=>": ">=",
    "==": "=",
    "=": "=",
    "<": "<",
    ">": ">",
}
ROUNDING = 1e-9  # of the sizes of a constraint's terms
EXAMPLE = 'write it as in "10 <= oil + 2*wax <= 90"'

Token = str | float | tuple[str]  # an operator, a number, or a column's name


class Constraint(NamedTuple):
    """Σ weight × column + offset is 0, at most 0, or under 0."""

    text: str
    weights: dict[str, float]
    offset: float
    comparison: str  # "=", "<=" or "<"

    def holds(self, rows: pd.DataFrame | dict[str, np.ndarray]) -> np.ndarray:
        terms = np.array([w * np.asarray(rows[name], float) for name, w in self.weights.items()])
        value = terms.sum(0) + self.offset
        slack = ROUNDING * (abs(terms).sum(0) + abs(self.offset))
        if self.comparison == "=":
            return abs(value) <= slack
        return value < -slack if self.comparison == "<" else value <= slack


def parse(texts: Sequence[str], names: Sequence[str]) -> list[Constraint]:
    """``names`` are the numeric inputs. A chain of comparisons gives one constraint for each.

    >>> [each[1:] for each in parse(["1 <= Fly ash - 2*wax/4 < 9"], ["fly ash", "wax"])]
    [({'fly ash': -1.0, 'wax': 0.5}, 1.0, '<='), ({'fly ash': 1.0, 'wax': -0.5}, -9.0, '<')]
    """
    if len(texts) > MAX_CONSTRAINTS or max(map(len, texts), default=0) > MAX_LENGTH:
        raise ValueError(f"the limit is {MAX_CONSTRAINTS} constraints of {MAX_LENGTH:,} characters")
    found = []
    for text in texts:
        try:
            found += _chain(text, _tokens(text, names))
        except ValueError as error:
            raise ValueError(f"the constraint {text!r:.200} {error}") from None
    return found


def _tokens(text: str, names: Sequence[str]) -> list[Token]:
    """Names are matched whole and longest first, so they may hold spaces, signs and brackets."""
    columns = {name_key(name).translate(SIGNS): name for name in names}
    spelled = "|".join(map(re.escape, sorted(columns, key=len, reverse=True))) or "(?!)"
    pattern = re.compile(
        rf"\s*(?:(?P<quote>[`'\"]?)(?P<name>{spelled})(?P=quote)(?!\w|\.\d)"
        rf"|(?P<number>{NUMBER})|(?P<operator><=|=<|>=|=>|==|[-+*/()<>=]))"
    )
    rest, tokens = name_key(text).translate(SIGNS), list[Token]()
    while rest:
        if not (match := pattern.match(rest)):
            raise ValueError(
                f"cannot be read from {rest.strip()!r:.30}. It may hold numbers, + - * / ( ), "
                f"comparisons, and the numeric inputs: {', '.join(names)}"
            )
        # Where columns are numbered, a bare number is still a number.
        if match["name"] and (match["quote"] or not re.fullmatch(NUMBER, match["name"])):
            tokens.append((columns[match["name"]],))
        else:
            tokens.append(match["operator"] or float(match["number"] or match["name"]))
        rest = rest[match.end() :]
    return tokens


def _chain(text: str, tokens: list[Token]) -> list[Constraint]:
    if tokens.count("(") > 50:
        raise ValueError("has too many brackets; multiply them out")
    sides, comparisons = [_sum(tokens)], []
    while tokens and tokens[0] in COMPARISONS:
        comparisons.append(COMPARISONS[str(tokens.pop(0))])
        sides.append(_sum(tokens))
    if tokens or not comparisons:
        raise ValueError(f"is not a comparison of sums; {EXAMPLE}")
    found = []
    for comparison, (left, right) in zip(comparisons, pairwise(sides), strict=True):
        terms = left.sub(right, fill_value=0) * (-1 if ">" in comparison else 1)
        weights = {str(name): float(w) for name, w in terms.items() if name and w}
        if not weights or not np.isfinite(terms).all():
            raise ValueError(f"must compare some input with a finite number; {EXAMPLE}")
        found.append(Constraint(text, weights, float(terms[""]), comparison.replace(">", "<")))
    return found


def _sum(tokens: list[Token]) -> pd.Series:
    """Takes a sum from the front, as a weight for each name; the constant's name is empty."""
    total = _product(tokens)
    while tokens and tokens[0] in ("+", "-"):
        total = total.add(_product(tokens), fill_value=0)
    return total


def _product(tokens: list[Token]) -> pd.Series:
    product = _factor(tokens)
    while tokens and (tokens[0] in ("*", "/", "(") or isinstance(tokens[0], tuple)):
        operator = tokens.pop(0) if tokens[0] in ("*", "/") else "*"
        factor = _factor(tokens)
        if len(factor) > 1 and (operator == "/" or len(product) > 1):
            raise ValueError('is not linear; write a ratio such as "a / b <= 2" as "a <= 2*b"')
        if operator == "/":
            product = product / factor[""]
        else:
            product = product * factor[""] if len(factor) == 1 else factor * product[""]
    return product


def _factor(tokens: list[Token]) -> pd.Series:
    sign = 1
    while tokens and tokens[0] in ("+", "-"):
        sign *= -1 if tokens.pop(0) == "-" else 1
    token = tokens.pop(0) if tokens else None
    if isinstance(token, float):
        return sign * pd.Series({"": token})
    if isinstance(token, tuple):
        return sign * pd.Series({"": 0.0, token[0]: 1.0})
    if token == "(":
        inner = _sum(tokens)
        if tokens and tokens.pop(0) == ")":
            return sign * inner
    raise ValueError(f"is not a comparison of sums; {EXAMPLE}")
