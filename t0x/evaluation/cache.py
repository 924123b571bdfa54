"""A model's outputs so far, kept on disk so that a killed evaluation can continue.

Each file is named by a hash of the weights and of the very tokens that were asked. So whatever changes an answer, be it
a template, a row or a setting, also changes the name, and nothing stale can be found.
"""

import hashlib
import json
from collections.abc import Callable
from typing import Any

from etils import epath

from t0x.runtime import hosts
from t0x.runtime.files import write_whole

FOLDER = "unfinished"


class OutputCache:
    def __init__(self, output_dir: epath.Path | None = None, model_key: Any = None) -> None:
        """`model_key` is JSON that changes with whatever in the model could change its outputs."""
        self._folder, self._model_key = output_dir and output_dir / FOLDER, model_key
        self._has_files = bool(hosts.from_leader(self._folder is not None and self._folder.exists()))
        self._paths: list[epath.Path] = []
        self.reused = 0  # Of the chunks that were asked for.

    def get(self, asked: Any, compute: Callable[[], Any], is_last: bool) -> Any:
        """`compute()`, or what it gave for `asked` before. Both are JSON."""
        if self._folder is None or (is_last and not self._has_files):
            return compute()
        path = self._folder / f"{hashlib.sha256(json.dumps([self._model_key, asked]).encode()).hexdigest()}.json"
        self._paths.append(path)
        if self._has_files and (kept := hosts.from_leader(_read(path) if hosts.is_leader() else None)) is not None:
            self.reused += 1
            return kept
        outputs = compute()
        if hosts.is_leader():
            write_whole(path, json.dumps(outputs))
        return outputs

    def discard(self) -> None:
        """This evaluation's files. Another that was stopped in the same folder can still continue."""
        if self._folder and self._folder.exists():
            for path in self._paths:
                path.unlink(missing_ok=True)
            if self._folder.exists() and not any(self._folder.iterdir()):
                self._folder.rmdir()


def _read(path: epath.Path) -> Any:
    try:
        return json.loads(path.read_text())
    except (FileNotFoundError, ValueError):  # Never written, or damaged.
        return None
