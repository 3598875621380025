"""How the data spell each column's categories. Every other table is read in the same way."""

import re
from collections.abc import Collection
from functools import cache
from typing import TYPE_CHECKING

import pandas as pd

from jaxeu.tables.columns import kind_of, name_key, tidy
from jaxeu.tables.numbers import FULL_WIDTH
from jaxeu.tables.wording import quoted

if TYPE_CHECKING:
    from jaxeu.tables.table import Table

NA_WORDS = "NA", "N/A", "n/a", "na"  # which may name a level: North America, or "not applicable"
ANSWERS = {"yes", "no", "on", "off", "ok", "up", "true", "false"}


class Spellings:
    def __init__(
        self, data: "Table", categories: Collection[str], responses: Collection[str]
    ) -> None:
        """``categories`` are the columns that the user said are labels."""
        self._data, self._categories = data, set(map(name_key, categories))
        self._responses = set(map(name_key, responses))
        self._merged: dict[str, dict[str, str]] = {}
        self.levels = cache(self._levels)

    def _levels(self, name: str) -> tuple[str, ...]:
        """The words for a missing value that name a level of this column instead.

        One does among short codes, as NA does beside EU; or if it is about as common as the other
        levels, and no column of numbers uses it.
        """
        data = self._data
        if not data.has(name) or name_key(name) in self._responses:
            return ()
        others, cells = data.text(name).dropna(), data.cells(name).map(tidy)
        if others.empty or kind_of(others) != "category":
            return ()
        if name_key(name) in self._categories:
            return NA_WORDS
        codes = others.str.fullmatch("[A-Z]{2,5}") & ~others.str.casefold().isin(ANSWERS)
        least = max(3, len(others) / others.nunique() / 2)
        return tuple(
            word
            for word in NA_WORDS
            if (word == "NA" and codes.all())
            or (least <= (cells == word).sum() <= 2 * len(others) and not self._in_numbers(word))
        )

    def _in_numbers(self, word: str) -> bool:
        holding = self._data.frame.columns[self._data.frame.isin([word]).any()]
        return any(kind_of(self._data.text(name)) != "category" for name in holding)

    def merged(self, name: str, labels: pd.Series) -> pd.Series:
        """Labels that differ only in case, spacing or a full stop take the data's most common
        spelling."""
        if not self._data.has(name):
            return labels
        counts = self._data.values(name, "category").value_counts().sort_index()
        variants: dict[str, list[str]] = {}
        for label in counts.sort_values(ascending=False, kind="stable").index:
            variants.setdefault(_key(label), []).append(label)
        changes = {
            label: own[0]
            for label in labels.dropna().unique()
            if (own := variants.get(_key(label), [label]))[0] != label
            and not case_matters({label, *own})
        }
        self._merged.setdefault(self._data.find(name), {}).update(changes)
        return labels.map(lambda label: changes.get(label, label)) if changes else labels

    def notes(self, names: Collection[str]) -> list[str]:
        found = []
        for name in names:
            if changes := self._merged.get(name):
                pairs = ", ".join(f"{a!r:.30} as {b!r:.30}" for a, b in sorted(changes.items())[:5])
                found.append(f"Spellings of {name} are merged: {pairs}.")
            words = [word for word in NA_WORDS if self._data.cells(name).isin([word]).any()]
            if words := [word for word in words if word in self.levels(name)]:
                found.append(
                    f"{quoted(words, 4)} is taken as a level of {name}. If it means a missing "
                    "value, pass it to --na."
                )
        return found


def _bare(label: str) -> str:
    return re.sub(r"(?<=[^\W\d]{2})\.$", "", " ".join(label.translate(FULL_WIDTH).split()))


def _key(label: str) -> str:
    return _bare(label).casefold()


def case_matters(variants: set[str]) -> bool:
    """Whether these are symbols, as in a formula, a genotype or a SMILES string, and not one word.

    >>> [case_matters(set(a.split())) for a in ("Co CO", "Aa AA aa", "mM MM", "ball BALL", "a A")]
    [True, True, True, False, False]
    """
    key, variants = _key(min(variants)), set(map(_bare, variants))
    if key in ANSWERS or len(variants) == 1:
        return False
    irregular = [a for a in variants if a not in (a.lower(), a.upper(), a.capitalize(), a.title())]
    if len(irregular) > 1 or re.search(r"[a-z]\d[a-z]+\d", key):
        return True
    symbols = [a for a in variants if not a.islower()]
    return len(symbols) > 1 and not re.search("[a-z]{3}", key)
