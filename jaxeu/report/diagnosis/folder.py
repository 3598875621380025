"""The folder of a diagnosis. An earlier round's files move aside, and so do any that someone else
has written or changed."""

import hashlib
from itertools import count
from pathlib import Path

from jaxeu.diagnosis.rounds import JOURNAL, Journal, Record, read_journal

REPORT, SHEET, PER_TARGET, FIGURES = "report.html", "next.csv", "per_target.csv", "diagnosis.json"
FILES = SHEET, REPORT, PER_TARGET, FIGURES, JOURNAL


def store(folder: Path, contents: dict[str, bytes], records: list[Record]) -> Path | None:
    """Writes the files, and their journal. It returns the folder to which any earlier ones
    moved."""
    folder.mkdir(parents=True, exist_ok=True)
    kept = _move_aside(folder, records)
    journal = Journal(files={name: _hash(each) for name, each in contents.items()}, records=records)
    for name, content in (contents | {JOURNAL: journal.model_dump_json().encode()}).items():
        (folder / name).write_bytes(content)
    return kept


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def edited(folder: Path) -> list[str]:
    """Those of its files that are not known to be as they were written."""
    written = journal.files if (journal := read_journal(folder)) else {}
    present = (name for name in FILES if name != JOURNAL and (folder / name).is_file())
    return [name for name in present if _hash((folder / name).read_bytes()) != written.get(name)]


def _move_aside(folder: Path, records: list[Record]) -> Path | None:
    """Only an untouched plan for the very same rows is replaced."""
    journal = read_journal(folder)
    last = journal.records[-1] if journal and journal.records else None
    replaced = last is None or (bool(records) and last.data.is_same_round(records[-1].data))
    if replaced and not edited(folder):
        return None
    name = f"round-{last.number if last else 1}"
    names = (folder / (f"{name}.{copy}" if copy > 1 else name) for copy in count(1))
    kept = next(each for each in names if not each.exists())
    kept.mkdir()
    for each in FILES:  # the sheet goes first, since a program that has it open may forbid that
        if (folder / each).exists():
            (folder / each).rename(kept / each)
    return kept
