"""Arrays of features, such as embeddings, in the place of tables. They come from Python, or from
NumPy's files."""

import zipfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from jaxeu.tables.columns import LARGEST
from jaxeu.tables.files import check_unpacked_size
from jaxeu.tables.inputs import MAX_INPUTS
from jaxeu.tables.table import MAX_ROWS, Table
from jaxeu.tables.wording import listed

SUFFIXES = ".npy", ".npz"
MAX_WIDTH, MAX_NUMBERS = 4096, 2**27
NO_OBJECTS = "with no Python objects: text needs .astype(str)"
ROW = "row"  # the column that numbers an array's rows, from 0


class ArrayTable(Table):
    """Its columns are x0, x1, …, unless it is ``wide``: those features are never read as cells."""

    def __init__(
        self, values: Any, role: str, labels: pd.Series | None = None, na: Sequence[str] = ()
    ) -> None:
        self.features = features(values, role)
        count, width = self.features.shape
        self.wide, self.inputs = width > MAX_INPUTS, [f"x{i}" for i in range(width)]
        frame = pd.DataFrame({ROW: np.arange(count)})
        if not self.wide:
            frame[self.inputs] = self.features
        elif len(bad := np.flatnonzero(~(abs(self.features) < np.float64(LARGEST)).all(1))):
            raise ValueError(
                f"the {role} must be finite, but row {listed(bad.tolist(), 3)} is not; drop it"
            )
        super().__init__(frame if labels is None else with_labels(frame, labels), role, na)


def features(values: Any, role: str) -> np.ndarray:
    """``[rows, width]``, in the type that they were given."""
    try:
        array = np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"the {role} cannot be read as an array: {error}") from None
    if array.dtype.name == "bfloat16":
        array = array.astype(np.float32)
    if array.dtype.kind not in "fiub" or array.ndim not in (1, 2) or not array.size:
        raise ValueError(
            f"the {role} must be a pandas DataFrame, or dense numbers of shape [rows, features]; "
            f"this {type(values).__name__} has shape {array.shape} and type {array.dtype}"
        )
    array = array.reshape(len(array), -1)
    if array.shape[1] > MAX_WIDTH or array.size > MAX_NUMBERS or len(array) > MAX_ROWS[role]:
        raise ValueError(
            f"the {role} has shape {array.shape}, but the limits are {MAX_ROWS[role]:,} rows, "
            f"{MAX_WIDTH:,} features and {MAX_NUMBERS:,} numbers; sample the rows, or use PCA"
        )
    return array


def as_labels(values: Any, name: str = "y") -> pd.Series:
    if isinstance(values, pd.Series):
        return values.rename(name if values.name is None else values.name)
    array = np.asarray(values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(
            f"the labels have shape {array.shape}; give one label for each row, such as a class's "
            "number, and not one-hot codes or a column's name"
        )
    return pd.Series(array.astype(str) if array.dtype.kind == "S" else array, name=name)


def with_labels(frame: pd.DataFrame, labels: pd.Series) -> pd.DataFrame:
    """They are matched by position, as in scikit-learn."""
    if len(labels) != len(frame):
        raise ValueError(
            f"there are {len(frame):,} rows but {len(labels):,} labels; give one for each row"
        )
    joined = frame.copy(deep=False)
    joined[labels.name] = labels.array
    return joined


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """By name. The one array of an ``.npy`` file is named after the file. In an ``.npz`` file, any
    arrays of Python objects are passed over, since reading them would run code."""
    damaged = f"{path} is not a whole NumPy file of numbers or text; save it again, {NO_OBJECTS}"
    try:
        check_unpacked_size(path)
        if not zipfile.is_zipfile(path):
            with path.open("rb") as file:
                return {path.stem: _array(file, damaged)}
        found = {}
        with zipfile.ZipFile(path) as parts:
            for name in parts.namelist():
                with parts.open(name) as part, suppress(ValueError):
                    found[name.removesuffix(".npy")] = _array(part, damaged)
        return found
    except (EOFError, MemoryError, zipfile.BadZipFile, zlib.error):
        raise ValueError(damaged) from None


def _array(file: IO[bytes], message: str) -> np.ndarray:
    try:
        return np.lib.format.read_array(file, allow_pickle=False)
    except ValueError:
        raise ValueError(message) from None


def read_table(
    path: Path, role: str, inputs: str | None, response: str | None, na: Sequence[str]
) -> ArrayTable:
    """``inputs`` names the features, if the file has several matrices. ``response`` names the
    labels in the same file, or a file of their own."""
    arrays = read_arrays(path)
    names, labels = listed([*map(repr, arrays)]), None
    if response in arrays and path.suffix.lower() == ".npz":
        labels = as_labels(arrays.pop(response), response)
    elif response and Path(response).suffix.lower() == ".npy":
        (values,) = read_arrays(Path(response)).values()
        labels = as_labels(values)
    elif response:
        raise ValueError(
            f"{path} has no labels called {response!r}, only {names}; as --response, name an array "
            f"of an .npz file, or give an .npy file of labels. Save them {NO_OBJECTS}"
        )
    matrices = [name for name, each in arrays.items() if each.ndim == 2] or [*arrays]
    if inputs not in arrays and len(matrices) != 1:
        raise ValueError(f"{path} holds {names}; name the features with --inputs")
    return ArrayTable(arrays[inputs if inputs in arrays else matrices[0]], role, labels, na)
