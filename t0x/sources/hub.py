"""Rows from the Hugging Face Hub. One host downloads a split, once, and every host keeps a copy."""

import functools
import logging
import threading
import urllib.parse
from collections import defaultdict
from pathlib import Path
from typing import Any

from t0x.runtime.cache import cache_dir
from t0x.runtime.sharing import done_once, pass_on
from t0x.sources.rows import DownloadError, MissingDataError, Rows
from t0x.sources.stored import Stored

log = logging.getLogger(__name__)

P3 = "bigscience/P3"

_downloading: dict[Path, threading.Lock] = defaultdict(threading.Lock)


def read_hub(hub_id: str, config: str | None, split: str, may_change: bool = True) -> Rows:
    """With `may_change`, the Hub is asked whether it has newer rows. Otherwise those of the first download stand."""
    path = stored_path(hub_id, config, split)
    outcome = done_once(functools.partial(_bring, path, hub_id, config, split, may_change))
    if "cause" in outcome:
        raise (DownloadError if outcome["has_failed"] else MissingDataError)(outcome["cause"])
    stored = Stored.at(path)
    is_lacking = not stored or stored.checksum != outcome["checksum"]
    pass_on(path, is_lacking)
    stored = stored if stored and not is_lacking else Stored(path)
    origin = f"{hub_id}{f':{config}' * bool(config)} {split}"
    return Rows(stored.count, stored.read, 0, lambda index: f"row {index} of {origin}", whole_checksum=stored.checksum)


def stored_path(hub_id: str, config: str | None, split: str) -> Path:
    name = urllib.parse.quote(f"{config or ''}+{split}", safe="+").lstrip("+")
    return cache_dir() / "rows" / hub_id.replace("/", "--") / f"{name}.arrow"


def _bring(path: Path, hub_id: str, config: str | None, split: str, may_change: bool) -> dict[str, Any]:
    """The rows' checksum, or why there are none. It is JSON, for the other hosts."""
    with _downloading[path]:
        if (stored := Stored.at(path)) and not may_change:
            return {"checksum": stored.checksum}
        from t0x.sources.hub_download import download  # Its libraries take seconds to import.

        try:
            download(path, hub_id, config, split, stored.version if stored else None)
        except MissingDataError as error:
            if not (stored and isinstance(error, DownloadError)):
                return {"cause": str(error), "has_failed": isinstance(error, DownloadError)}
            log.warning("%s. Using the rows that were downloaded before.", str(error).rstrip("."))
        return {"checksum": Stored(path).checksum}
