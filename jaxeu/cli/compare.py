"""Prints and saves the table that compares the levels of a store's axis."""

import sys
from pathlib import Path
from typing import Any

from jaxeu.cli.console import errors, short_warnings
from jaxeu.comparing import compare as comparing
from jaxeu.report.comparison import as_text, checked_ending, save_comparison


def compare(folder: Path, form: str, files: list[Path], choices: list[str], **options: Any) -> None:
    for file in files:
        checked_ending(file)
    select = dict(choice.partition("=")[::2] for choice in choices)
    with short_warnings():
        table = comparing.compare(folder, select=select, **options)
    sys.stdout.write(as_text(table, form))
    for file in files:
        save_comparison(table, file)
        errors.print(f"Wrote {file}")
