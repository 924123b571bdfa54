"""A run's figures, as JSON Lines and as TensorBoard events."""

import json
import time
from collections.abc import Mapping, Sequence
from typing import Any

import tensorboardX
from etils import epath

from t0x.checkpoints.model_dir import read_log
from t0x.runtime import hosts
from t0x.runtime.files import write_whole
from t0x.runtime.paths import is_remote

_UPLOAD_SECONDS = 60


class Logger:
    """The base of LOGGERS. Only the first host calls them. A resumed run gives the steps after its checkpoint again."""

    def start(self, directory: epath.Path, settings: Mapping[str, Any], resumed_at: int | None) -> None:
        """Called before the first `write`, with the run's settings as JSON. `resumed_at` is None for a new run."""

    def write(self, kind: str, step: int, figures: Mapping[str, Any]) -> None:
        """`kind` is `metrics`, for a line of `metrics.jsonl`, or `validation`."""
        raise NotImplementedError

    def close(self) -> None:
        """Called when the run ends, for whatever reason."""


def scalars(kind: str, figures: Mapping[str, Any]) -> dict[str, float]:
    """The numbers, by the names that a dashboard shows."""
    section = "train" if kind == "metrics" else kind
    return {f"{section}/{name}": value for name, value in figures.items() if not isinstance(value, str)}


class RunLog:
    """`metrics.jsonl` has a line per step, and `validation.jsonl` a line per evaluation. Only the leader writes."""

    def __init__(self, directory: epath.Path, resumed_at: int | None, loggers: Sequence[Logger] = ()) -> None:
        """Lines after the step that the run resumes at are dropped, since those steps will be taken again."""
        self._directory, self._is_remote, self._uploaded = directory, is_remote(directory), 0.0
        self.lines = {
            kind: []
            if resumed_at is None
            else [line for line in read_log(directory, kind) if line["step"] <= resumed_at]
            for kind in ("metrics", "validation")
        }
        self._events, self._loggers, self._resumed_at = None, loggers, resumed_at
        if hosts.is_leader():
            self._events = tensorboardX.SummaryWriter(str(directory), purge_step=(resumed_at or -1) + 1)
            self._rewrite()

    def start_loggers(self, settings: Mapping[str, Any]) -> None:
        for logger in self._loggers if self._events else ():
            logger.start(self._directory, settings, self._resumed_at)

    def write(self, kind: str, step: int, figures: Mapping[str, Any]) -> None:
        self.lines[kind].append({"step": step, **figures})
        if self._events is None:
            return
        if not self._is_remote:
            with (self._directory / f"{kind}.jsonl").open("a") as file:
                file.write(json.dumps(self.lines[kind][-1]) + "\n")
        elif kind == "validation" or time.monotonic() - self._uploaded > _UPLOAD_SECONDS:
            self.flush()
        for name, value in scalars(kind, figures).items():
            self._events.add_scalar(name, value, step)
        for logger in self._loggers:
            logger.write(kind, step, figures)

    def flush(self) -> None:
        """An object store cannot append, so there the files are written whole: before each save, and now and then."""
        if self._is_remote and self._events:
            self._rewrite()
            self._events.flush()

    def close(self) -> None:
        self.flush()
        if self._events:
            self._events.close()
            for logger in self._loggers:
                logger.close()

    def _rewrite(self) -> None:
        self._uploaded = time.monotonic()
        for kind, lines in self.lines.items():
            write_whole(self._directory / f"{kind}.jsonl", "".join(json.dumps(line) + "\n" for line in lines))
