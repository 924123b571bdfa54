"""Settings and notes without the author's own paths, since a report is made to be passed on."""

import re
from collections.abc import Mapping
from typing import Any

_PATH_SETTINGS = {"data", "mixture_or_task_module", "templates", "vocabulary"}
_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+(:[\w.-]+)?")
_ROOT = r"(?:\w+://|~/|\.{0,2}/)"
_FOLDERS_IN_TEXT = re.compile(rf"(?<![^\s'\"(=]){_ROOT}(?:[^\s/]+/)+")
_PART_OF_A_MODEL = re.compile(r"best|checkpoints|(checkpoint_)?\d+|snapshots|[0-9a-f]{40}")


def shared_setting(key: str, value: Any) -> Any:
    """A file is known by its own name, and a model by the folder that names it. A folder setting says nothing."""
    if isinstance(value, Mapping):
        return {inner: shared_setting(key if key == "data" else inner, own) for inner, own in value.items()}
    if isinstance(value, list | tuple):
        return [shared_setting(key, own) for own in value]
    if not isinstance(value, str):
        return value
    if str(key).endswith(("_dir", "_dirs")):
        return "…"
    if key in ("model", "base_model"):
        return value if _HUB_ID.fullmatch(value) else _model_folder(value)
    is_path = re.match(_ROOT + r"\w", value) or (key in _PATH_SETTINGS and not _is_hub_dataset(key, value))
    return value.rstrip("/").rpartition("/")[2] if is_path and "{" not in value else value


def _is_hub_dataset(key: str, value: str) -> bool:
    return key == "data" and bool(_HUB_ID.fullmatch(value)) and "." not in value


def _model_folder(path: str) -> str:
    parts = path.rstrip("/").split("/")
    named = [place for place, part in enumerate(parts) if not _PART_OF_A_MODEL.fullmatch(part)]
    return "/".join(parts[named[-1] if named else -1 :])


def without_folders(text: str) -> str:
    return _FOLDERS_IN_TEXT.sub("…/", text)
