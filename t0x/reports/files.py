"""Writing a report's files without harming anyone else's."""

import hashlib

from etils import epath

from t0x.errors import T0xError
from t0x.runtime.files import write_whole

_MANIFEST = ".t0x-report"


def write_files(directory: epath.Path, files: dict[str, bytes]) -> None:
    """Replaces an earlier report, which is known by its checksums: a file edited since then is the user's."""
    manifest = directory / _MANIFEST
    earlier = manifest.read_bytes().decode(errors="replace").splitlines() if manifest.exists() else []
    listed = {line.partition("  ")[2] for line in earlier}
    ours = [
        path
        for path in (directory.iterdir() if listed else ())  # In an object store, an empty folder cannot be listed.
        if path.name in listed and not path.is_dir() and _line(path.name, path.read_bytes()) in earlier
    ]
    for name in files:
        if (directory / name).exists() and directory / name not in ours:
            raise T0xError(f"{directory / name} is not a report's, or was edited. Move it, or name another folder.")
    # In this order, whatever an interruption leaves is still listed.
    for path in ours:
        path.unlink()
    write_whole(manifest, "".join(_line(name, content) + "\n" for name, content in files.items()))
    for name, content in files.items():
        write_whole(directory / name, content)


def _line(name: str, content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()}  {name}"
