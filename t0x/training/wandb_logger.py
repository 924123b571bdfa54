"""A run's figures in Weights & Biases."""

import importlib.util
import textwrap
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from etils import epath

from t0x.errors import T0xError
from t0x.runtime.files import write_whole
from t0x.runtime.paths import is_remote
from t0x.training.logs import Logger, scalars

ID_FILE = "wandb_run_id.txt"


@dataclass
class WandbLogger(Logger):
    """Logs to Weights & Biases, which the extra `wandb` installs. A resumed run goes on in the same W&B run.

    The arguments are those of `wandb.init`, and `options` holds any others. What is not given comes from W&B's own
    environment variables. By default the W&B run is named after MODEL_DIR.
    """

    project: str | None = None
    entity: str | None = None
    name: str | None = None
    group: str | None = None
    tags: Sequence[str] | None = None
    mode: str | None = None
    options: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if importlib.util.find_spec("wandb") is None:
            raise T0xError("t0x.WandbLogger needs the extra `wandb`. Or: pip install wandb")
        for name in sorted({"id", "resume", "reinit"}.intersection(self.options or ())):
            raise T0xError(f"t0x.WandbLogger sets {name} itself, so that a resumed run goes on in the same W&B run.")
        self._run: Any = None

    def start(self, directory: epath.Path, settings: Mapping[str, Any], resumed_at: int | None) -> None:
        import wandb

        file = directory / ID_FILE
        if resumed_at is None or not file.exists():
            write_whole(file, f"{uuid.uuid4().hex[:12]}\n")
        config = {name: value for name, value in settings.items() if name != "loggers"}  # Options may hold a key.
        usual: dict[str, Any] = {"name": directory.name, "config": config}
        usual |= {} if is_remote(directory) else {"dir": str(directory)}
        given = {name: x for name, x in vars(self).items() if name not in ("options", "_run") and x is not None}
        own: dict[str, Any] = {"id": file.read_text().strip(), "resume": "allow", "reinit": "create_new"}
        try:
            self._run = wandb.init(**usual | given | dict(self.options or {}) | own)
        except (wandb.Error, TypeError, ValueError) as error:
            raise T0xError(f"Weights & Biases did not start: {textwrap.shorten(str(error), 300)}") from error
        # W&B's own step may not go back, and a resumed run takes the steps after its checkpoint again.
        self._run.define_metric("*", step_metric="step")

    def write(self, kind: str, step: int, figures: Mapping[str, Any]) -> None:
        self._run.log({"step": step, **scalars(kind, figures)})

    def close(self) -> None:
        if self._run is not None:
            self._run.finish()
        self._run = None
