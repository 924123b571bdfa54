"""Where t0x keeps what it can fetch or compile again."""

import os
from pathlib import Path

import platformdirs


def cache_dir() -> Path:
    return Path(os.environ.get("T0X_CACHE_DIR") or platformdirs.user_cache_dir("t0x"))
