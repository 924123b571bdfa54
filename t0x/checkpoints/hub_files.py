"""The files of a Hugging Face model, in a folder or on the Hub, and the tensors in them."""

import hashlib
import json
import pickle
import zipfile
from collections.abc import Callable, Iterator
from http import HTTPStatus
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import safetensors
from etils import epath
from flax import serialization, traverse_util

from t0x.checkpoints.torch_file import read_torch_file
from t0x.errors import T0xError, first_line
from t0x.models.network import NamedTensors
from t0x.runtime.cache import cache_dir
from t0x.runtime.files import whole_or_nothing
from t0x.runtime.paths import is_remote

_CONFIG = "config.json"  # Every model has it, and it is asked for first.
_DTYPES: dict[str, Any] = {"BF16": ml_dtypes.bfloat16, "BOOL": np.bool_} | {
    f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "FIU" for size in (1, 2, 4, 8) if (kind, size) != ("F", 1)
}


class ModelFiles:
    def __init__(self, name: str) -> None:
        self.name = name
        self._outage: str | None = None  # Why the Hub could not be reached, once that is known.
        self._found: dict[str, Path | None] = {}  # On the Hub, where each question is a round trip.

    def find(self, filename: str) -> Path | None:
        """The file on this machine, downloaded if need be; None if the model has no such file."""
        if Path(self.name).is_dir():
            return path if (path := Path(self.name, filename)).is_file() else None
        if is_remote(self.name):
            return _downloaded(epath.Path(self.name, filename))
        if filename not in self._found:
            self._found[filename] = self._from_hub(filename)
        return self._found[filename]

    def _from_hub(self, filename: str) -> Path | None:
        import huggingface_hub
        from huggingface_hub import errors

        try:
            # Asking again costs a round trip, or half a minute if the Hub is out of reach. The answer is not stale,
            # since fetching the configuration has brought the cache to the latest revision.
            known = huggingface_hub.try_to_load_from_cache(self.name, filename)
            if filename != _CONFIG and known is not None:
                return Path(known) if isinstance(known, str) else None
            return Path(huggingface_hub.hf_hub_download(self.name, filename, local_files_only=bool(self._outage)))
        except errors.LocalEntryNotFoundError as error:
            status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
            if status == HTTPStatus.NOT_FOUND and filename != _CONFIG:  # A mirror may not say which part was not found.
                return None
            self._outage = self._outage or first_line(error.__cause__ or error)
            if filename == _CONFIG:
                raise self._not_fetched(filename, self._outage) from error
            return None  # The cache may still hold the weights in another format.
        except errors.EntryNotFoundError:
            return None
        except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
            raise T0xError(
                f"{self.name} is not a folder, and did not load from the Hub: {first_line(error)} Check the name; a "
                "private or gated model needs `hf auth login`."
            ) from error
        except Exception as error:  # A broken transfer raises whatever the Hub's HTTP library of the day does.
            raise self._not_fetched(filename, first_line(error)) from error

    def require_known(self, filename: str) -> None:
        """Raises if the file is missing only, perhaps, because the Hub is out of reach."""
        if self._outage and self.find(filename) is None:
            import huggingface_hub

            if huggingface_hub.try_to_load_from_cache(self.name, filename) is None:
                raise self._not_fetched(filename, self._outage)

    def _not_fetched(self, what: str, cause: str) -> T0xError:
        return T0xError(
            f"{self.name} is not a folder, and its {what} is not in the cache and did not load from the Hub "
            f"({cause.partition('. ')[0].rstrip('.')}). If the name is right, run `hf download {self.name} "
            f"--local-dir {self.name.rpartition('/')[2]}` where the Hub can be reached, copy that folder here, and "
            "give its path as the model."
        )

    def read_json(self, filename: str) -> dict[str, Any] | None:
        path = self.find(filename)
        try:
            return None if path is None else dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise T0xError(f"{path} is not a JSON object: {error}") from error

    def tensors(self, is_adapter: bool = False) -> Iterator[tuple[str, np.ndarray]]:
        """Every tensor, one at a time, named and laid out as in PyTorch."""
        readers = _ADAPTER_READERS if is_adapter else _READERS
        for filename, read in readers.items():
            index = None if self.find(filename) else self.read_json(f"{filename}.index.json") or {}
            if shards := [filename] if index is None else sorted(set(index.get("weight_map", {}).values())):
                for shard in shards:
                    yield from self._read(shard, read)
                return
        if self._outage:
            raise self._not_fetched("file of weights", self._outage)
        raise T0xError(f"{self.name} has no weights: none of {', '.join(readers)}, whole or in shards.")

    def _read(self, filename: str, read: Callable[[Path], NamedTensors]) -> NamedTensors:
        if (path := self.find(filename)) is None:
            if self._outage:
                raise self._not_fetched(filename, self._outage)
            raise T0xError(f"{self.name} lacks the shard {filename}.")
        try:
            yield from read(path)
        except _DAMAGED as error:
            raise T0xError(f"Cannot read {path}: {first_line(error)}") from error


def _downloaded(remote: epath.Path) -> Path | None:
    """A copy of a file in an object store, because the readers map files into memory."""
    if not remote.exists():
        return None
    version = remote.stat()
    name = hashlib.sha256(f"{remote} {version.length} {version.mtime}".encode()).hexdigest()
    if not (path := cache_dir() / "files" / name).exists():
        with whole_or_nothing(path) as partial:
            remote.copy(partial)
    return path


def _read_safetensors(path: Path) -> NamedTensors:
    """As views of the mapped file, so that a host reads only the slices that its devices hold."""
    with safetensors.safe_open(path, "numpy") as checked, path.open("rb") as file:
        names, header_bytes = checked.keys(), int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(header_bytes))
    for name in names:  # Mapped for each, or the whole file would stay in memory beside its copy.
        entry, content = header[name], np.memmap(path, np.uint8, "r", 8).view(np.ndarray)[header_bytes:]
        if entry["dtype"] not in _DTYPES:
            raise ValueError(f"its tensor {name} has the type {entry['dtype']}, which t0x does not read")
        yield name, content[slice(*entry["data_offsets"])].view(_DTYPES[entry["dtype"]]).reshape(entry["shape"])


def _read_flax(path: Path) -> NamedTensors:
    for name, tensor in traverse_util.flatten_dict(serialization.msgpack_restore(path.read_bytes()), sep=".").items():
        module, _, kind = name.rpartition(".")
        yield f"{module}.weight", tensor.T if kind == "kernel" else tensor


_READERS: dict[str, Callable[[Path], NamedTensors]] = {
    "model.safetensors": _read_safetensors,
    "pytorch_model.bin": lambda path: read_torch_file(path).items(),
    "flax_model.msgpack": _read_flax,
}
_ADAPTER_READERS = {
    "adapter_model.safetensors": _READERS["model.safetensors"],
    "adapter_model.bin": _READERS["pytorch_model.bin"],
}
_DAMAGED = (
    safetensors.SafetensorError, pickle.UnpicklingError, zipfile.BadZipFile,
    ValueError, TypeError, KeyError, AttributeError, EOFError,
)  # fmt: skip
