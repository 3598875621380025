"""One grid point's results for some seeds, in memory and as a Parquet file."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from jaxeu.driver.storage.manifest import digest

Dimensions = Mapping[str, Sequence[str]]  # of each output, after "seed"


class Rows(NamedTuple):
    seeds: np.ndarray
    coordinates: dict[str, np.ndarray]  # the labels along each dimension
    outputs: dict[str, np.ndarray]  # each [seeds, ...]

    def spoiled(self) -> np.ndarray:
        """Which seeds have a NaN or an infinity."""
        each = (~np.isfinite(a).reshape(len(a), -1).all(1) for a in self.outputs.values())
        return np.any(list(each), axis=0)

    def first(self, count: int) -> "Rows":
        outputs = {name: values[:count] for name, values in self.outputs.items()}
        return Rows(self.seeds[:count], self.coordinates, outputs)

    def continuing(self, earlier: "Rows") -> "Rows":
        """These rows, with ``earlier`` in the place of the first ones."""
        if not all(np.array_equal(a, self.coordinates[d]) for d, a in earlier.coordinates.items()):
            raise ValueError(
                "a part-filled block has other coordinates than its new rows, and would be lost; "
                "choose another --out"
            )
        outputs = {
            name: np.concatenate([old, self.outputs[name][len(old) :]])
            for name, old in earlier.outputs.items()
        }
        return self._replace(outputs=outputs)


def encode(rows: Rows, labels: Mapping[str, Any], stamp: Mapping[str, Any]) -> bytes:
    """A row for each seed. ``labels`` and coordinates repeat down it; dimensions nest as lists."""
    count = len(rows.seeds)
    columns = {name: pa.repeat(label, count) for name, label in labels.items()}
    columns["seed"] = pa.array(rows.seeds, pa.int64())
    columns |= {name: _nested(np.tile(a, (count, 1))) for name, a in rows.coordinates.items()}
    columns |= {name: _nested(values) for name, values in rows.outputs.items()}
    sink = pa.BufferOutputStream()
    table = pa.table(columns, metadata={"jaxeu": json.dumps(stamp), "check": digest(stamp)})
    pq.write_table(table, sink, write_page_checksum=True, write_statistics=False)
    return sink.getvalue().to_pybytes()


def decode(file: Path, dimensions: Dimensions) -> tuple[Rows, dict[str, Any]]:
    """The rows and their stamp. A damaged file raises ``ValueError``."""
    content = pa.BufferReader(file.read_bytes())
    try:
        table = pq.ParquetFile(content, page_checksum_verification=True).read(use_threads=False)
        stamp = json.loads((table.schema.metadata or {})[b"jaxeu"])
        if table.schema.metadata[b"check"] != digest(stamp).encode():
            raise ValueError("the stamp is damaged")
        names = {dimension for each in dimensions.values() for dimension in each}
        coordinates = {name: np.array(table[name][0].as_py()) for name in sorted(names)}
        outputs = {
            name: _flat(table[name]).reshape(len(table), *(len(coordinates[d]) for d in own))
            for name, own in dimensions.items()
        }
        return Rows(_flat(table["seed"]), coordinates, outputs), stamp
    except (pa.ArrowException, OSError, LookupError) as error:
        raise ValueError(str(error)) from None


def _nested(values: np.ndarray) -> pa.Array:
    array = pa.array(values.ravel())
    for size in reversed(values.shape[1:]):
        array = pa.ListArray.from_arrays(np.arange(0, len(array) + 1, size, dtype="i4"), array)
    return array


def _flat(column: pa.ChunkedArray) -> np.ndarray:
    array = column.combine_chunks()
    while pa.types.is_list(array.type):
        array = array.flatten()
    return array.to_numpy(zero_copy_only=False)
