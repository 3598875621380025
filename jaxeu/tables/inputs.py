"""Which columns of the data are inputs, and which of their cells are suspect."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxeu.tables.columns import Kind, kind_of, name_key
from jaxeu.tables.table import Table

MAX_INPUTS = 50
IDENTIFIER = r"(?:.*[ _.])?(?:id|idx|index|row|rownames|no\.?|nr\.?|#)|unnamed.*"
COUNTER = r"run|entry|sample|specimen|obs|observation|case|record|item|n|number"
GROUP = (
    r"(?:.*[ _.])?(?:subject|subj|participant|patient|person|animal|batch|lot|site|plot|block|"
    r"cluster|school|centre|center|clinic|hospital|lab|operator|family|litter|plate|wafer|group)"
    r"(?:[ _.]?(?:id|no\.?|nr\.?|number|code|name|#))?|(?:.*[ _.])?id"
)
REMARKS = r"(?:.*[ _.])?(?:comments?|notes?|remarks?|observations|bemerkung(?:en)?|remarques?)"
SPREAD = r"(?:sd|std|std? ?dev|se|sem|stderr|err|error|uncertainty|var|cv)"
MISSING_CODES = -99, -999, -9999, -99999, 999, 9999, 99999
FAR = 5.0  # times the range of a column's other values


def choose_inputs(
    tables: dict[str, Table],
    taken: dict[str, str],
    chosen: Sequence[str] | None,
    categories: set[str],
    ranged: set[str],
    notes: list[str],
    keep_dates: bool,
) -> dict[str, Kind]:
    """``taken`` holds the columns that have another use, with a name for that use. Those that
    are ``ranged`` are inputs, whatever they look like."""
    data, targets = tables["data"], tables.get("targets")
    names = [n for n in data.names if n not in taken] if chosen is None else map(data.find, chosen)
    responses = [name for name, use in taken.items() if use == "response"]
    kinds: dict[str, Kind] = {}
    dates = []
    for name in names:
        if name in taken:
            if taken[name] == "response":
                raise ValueError(f"{name!r} is the response, so leave it out of --inputs")
            continue
        if data.text(name).isna().all():
            notes.append(f"Set aside {name}: it is empty.")
            continue
        kind = "category" if name in categories else kind_of(data.text(name))
        lone_number = kind == "number" and len(data.names) == len(taken) + 1
        wanted = chosen is not None or lone_number or name_key(name) in ranged
        if not wanted and _labels_rows(name, kind, data, targets):
            notes.append(f"Set aside {name}: it only labels the rows. --inputs can keep it.")
            continue
        if not wanted and kind == "category" and _holds_remarks(name, data, targets):
            notes.append(f"Set aside {name}: it holds occasional notes. --inputs can keep it.")
            continue
        if not wanted and _is_spread(name, responses) and not _given_ahead(name, tables):
            notes.append(
                f"Set aside {name}: it is a response's own spread. If it is a standard error, pass "
                "it as --error; --inputs can keep it."
            )
            continue
        if kind == "time" and not (wanted or keep_dates or _given_ahead(name, tables)):
            dates.append(name)
            continue
        absent = "group" not in taken.values() and targets and not targets.has(name)
        if absent and labels_groups(name, data):
            raise ValueError(
                f"there is no column {name!r} in the targets. If it labels groups of rows, and "
                f"the targets are new ones, give --group {name!r}; if not, add it to them"
            )
        kinds[name] = kind
        if len(kinds) > MAX_INPUTS:
            raise ValueError(
                f"the limit is {MAX_INPUTS} inputs; choose some with --inputs, or give embeddings "
                "as arrays"
            )
    if not kinds:
        return dict.fromkeys(dates, "time")
    # A run cannot be made on a day that has passed.
    notes += [
        f"Set aside {a}: it only says when a row was made. --inputs can keep it." for a in dates
    ]
    return kinds


def _given_ahead(name: str, tables: dict[str, Table]) -> bool:
    """Whether a table of runs that have no result yet states it."""
    ahead = (tables[role] for role in ("targets", "candidates") if role in tables)
    return any(table.has(name) and _full(table, name) for table in ahead)


def _is_spread(name: str, responses: Sequence[str]) -> bool:
    """As ``rate_sd`` is of ``rate``, or of ``Rate (mg/h)``. It is known only with the result."""

    def words(header: str) -> str:
        return " ".join(re.split(r"[\s_.-]+", re.sub(r"[(\[].*", "", name_key(header)))).strip()

    stems = "|".join(re.escape(words(each).removesuffix(" mean")) for each in responses)
    return bool(re.fullmatch(f"(?:{stems}) {SPREAD}|{SPREAD} (?:of )?(?:{stems})", words(name)))


def _holds_remarks(name: str, data: Table, targets: Table | None) -> bool:
    filled = data.text(name).notna()
    if re.fullmatch(REMARKS, name_key(name)):
        return not filled.all() or bool(targets and not targets.has(name))
    return filled.mean() < 0.5 and not (targets and targets.has(name) and _full(targets, name))


def _full(table: Table, name: str) -> bool:
    return table.text(name).notna().mean() >= 0.5


def filled_down(data: Table, name: str, planned: np.ndarray, notes: list[str]) -> Table:
    """With the column filled in, if it is written once for each block of rows, as merged cells are
    in a text file. Rows that were ``planned`` on a sheet have every cell, so say nothing of
    that."""
    text = data.text(name)[~planned]
    starts = np.flatnonzero(text.notna())
    sizes = np.diff(starts, append=len(text))
    if (
        len(starts) < 2
        or starts[0]
        or np.median(sizes) < 2
        or re.fullmatch(REMARKS, name_key(name))
    ):
        return data
    even, labels = (
        (sizes[:-1] == sizes[0]).all() and sizes[-1] <= sizes[0],
        kind_of(text) == "category",
    )
    if even and labels:
        notes.append(f"{name} is written once for each {sizes[0]} rows, and is filled down.")
        return data.with_column(name, data.text(name).ffill())
    if (even and len(starts) > 2) or (labels and sizes.min() > 1):
        raise ValueError(
            f"{name!r} is written in {data.lines(np.flatnonzero(~planned)[starts])}, and is blank "
            "in between. If a blank means the same as above, fill those cells in; if it means "
            "missing, name the columns to use with --inputs"
        )
    return data


def _whole_numbers(text: pd.Series) -> np.ndarray | None:
    """Sorted, if each row has its own."""
    values = text.dropna()
    whole = values.is_unique and values.str.fullmatch(r"\d+(?:\.0)?").all()
    return np.sort(values.astype(float)) if whole and len(values) else None


def _runs_on(numbers: np.ndarray | None, first: float) -> bool:
    return numbers is not None and numbers[0] <= first and bool((np.diff(numbers) == 1).all())


def _labels_rows(name: str, kind: Kind, data: Table, targets: Table | None) -> bool:
    """Whether it is an identifier or a running number. The latter may be a real quantity, such
    as a cycle, and is one if the targets ask about particular values of it."""
    text = data.text(name)
    if kind == "category":
        return text.nunique() > 0.9 * text.count() and _full(data, name)
    if kind == "time" or (numbers := _whole_numbers(text)) is None:
        return False
    if re.fullmatch(IDENTIFIER, name_key(name)):
        return True
    if not _runs_on(numbers, 1) or not targets or not targets.has(name):
        return _runs_on(numbers, 1)
    theirs = _whole_numbers(targets.text(name))
    return _runs_on(theirs, numbers[-1] + 1 if re.fullmatch(COUNTER, name_key(name)) else 1)


def labels_groups(name: str, data: Table) -> bool:
    """Whether its values recur, and it is named as groups are; or is text in many short runs."""
    text = data.text(name).dropna()
    if not 3 <= (groups := text.nunique()) <= len(text) / 2:
        return False
    numeric = kind_of(text) == "number"
    if re.fullmatch(GROUP, name_key(name)):
        # Small whole numbers under such a name are more often amounts, as of stays in hospital.
        labelled = text.str.fullmatch(r"\d+(?:\.0)?").all()
        return not numeric or (labelled and text.value_counts().max() < 0.5 * len(text))
    return not numeric and groups >= 8 and (text != text.shift()).sum() == groups


def wild_cells(values: pd.Series, elsewhere: pd.Series) -> tuple[pd.Series, pd.Series]:
    """The few that lie far from the rest, where no other table goes; and which of them look like
    a code for a missing value.

    >>> far, codes = wild_cells(pd.Series([*range(30), -999, 400]), pd.Series([3]))
    >>> far[far].index.tolist(), codes[codes].index.tolist()
    ([30, 31], [30])
    """
    low, high = values.quantile([0.05, 0.95], interpolation="nearest")
    usual = values[values.between(low, high)]
    known = pd.concat([values[values.between(2 * low - high, 2 * high - low)], elsewhere])
    outside = np.maximum(known.min() - values, values - known.max()) / (high - low or np.inf)
    codes = values.isin(MISSING_CODES) & (outside > 1)
    return codes | ((outside > FAR) & (usual.nunique() >= 10)), codes
