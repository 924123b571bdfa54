"""Rows that are already in memory: a DataFrame, a `datasets.Dataset` or a list of dicts."""

import json
import zlib
from collections.abc import Mapping
from typing import Any

from t0x.errors import T0xError
from t0x.prompts.template import Row
from t0x.sources.rows import Rows, plain

_BLOCK = 4096


def read_in_memory(data: Any, origin: str) -> Rows:
    def where(index: int) -> str:
        return f"row {index} of {origin}"

    def read(index: int) -> Row:
        if hasattr(data, "iloc"):  # Column by column, since a row of a DataFrame turns whole numbers into floats.
            own = data.iloc[[index]].astype(object)
            return dict(own.where(own.notna(), None).iloc[0])
        if not isinstance(row := data[index], Mapping):
            raise T0xError(f"Cannot read {where(index)}: it is not a dict.")
        return row

    if not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
        raise T0xError(f"Data must be a file, a Hub id, a DataFrame, a Dataset or a list of dicts, not {origin}.")
    sample = json.dumps([read(index) for index in Rows(len(data), read).spread(256)], default=str)
    return Rows(len(data), read, zlib.crc32(sample.encode()), where, whole_checksum=_whole_checksum(data)).map(plain)


def _whole_checksum(data: Any) -> int:
    """Of a DataFrame or a list, whose owner can change any one row. A Dataset cannot be edited, and may be huge."""
    checksum = 0
    for start in range(0, len(data), _BLOCK) if hasattr(data, "iloc") or isinstance(data, list | tuple) else ():
        if hasattr(data, "iloc"):
            text = data.iloc[start : start + _BLOCK].to_json(orient="values", double_precision=15, default_handler=str)
        else:
            text = json.dumps(data[start : start + _BLOCK], default=str)
        checksum = zlib.crc32(text.encode(), checksum)
    return checksum
