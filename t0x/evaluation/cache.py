"""A model's outputs so far, kept on disk so that a killed evaluation can continue.

Each file is named by a hash of the weights and of the very tokens that were asked. So whatever changes an answer, be it
a template, a row or a setting, also changes the name, and nothing stale can be found.
"""

import contextlib
import hashlib
import json
import logging
from collections.abc import Callable
from typing import Any

import jax
from etils import epath

from t0x.runtime import hosts
from t0x.runtime.files import write_whole

log = logging.getLogger(__name__)

FOLDER = "unfinished"


class OutputCache:
    def __init__(self, output_dir: epath.Path | None = None, model_key: Any = None) -> None:
        """`model_key` is JSON that changes with whatever in the model could change its outputs."""
        self._folder, self._model_key = output_dir and output_dir / FOLDER, model_key
        self._has_files = any(hosts.gather(self._folder is not None and self._folder.exists()))
        self._paths: list[epath.Path] = []
        self._reused = 0  # Of the chunks that this host was to read.

    def get(self, asked: Any, compute: Callable[[], Any], is_last: bool, among: tuple[int, ...] | None = None) -> Any:
        """`compute()`, or what it gave for `asked` before. Both are JSON.

        All hosts ask together, or those `among`. The first of them keeps the file.
        """
        if self._folder is None or (is_last and not self._has_files):
            return compute()
        path = self._folder / f"{hashlib.sha256(json.dumps([self._model_key, asked]).encode()).hexdigest()}.json"
        keeps_it = jax.process_index() == (among[0] if among else 0)
        self._paths += [path] * keeps_it
        if self._has_files and (kept := hosts.from_leader(_read(path) if keeps_it else None, among)) is not None:
            self._reused += keeps_it
            return kept
        outputs = compute()
        if keeps_it:
            write_whole(path, json.dumps(outputs))
        return outputs

    def discard(self) -> None:
        """This evaluation's files, on every host. Another that was stopped in the same folder can still continue."""
        for path in self._paths:
            path.unlink(missing_ok=True)
        if (reused := sum(hosts.gather(self._reused))) and hosts.is_leader():
            log.info("Reused %d chunks of rows from the run that was stopped.", reused)
        with contextlib.suppress(FileNotFoundError):  # Another host has just removed it.
            if self._folder and self._folder.exists() and not any(self._folder.iterdir()):
                self._folder.rmdir()


def _read(path: epath.Path) -> Any:
    try:
        return json.loads(path.read_text())
    except (FileNotFoundError, ValueError):  # Never written, or damaged.
        return None
