"""Reads `pytorch_model.bin` with no PyTorch, and without running any code in it."""

import collections
import pickle
import struct
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import ml_dtypes
import numpy as np

_STORAGE_TYPES = {"FloatStorage": np.float32, "HalfStorage": np.float16, "BFloat16Storage": ml_dtypes.bfloat16}


@dataclass(frozen=True)
class _Storage:
    dtype: np.dtype[Any]
    key: str
    size: int


@dataclass(frozen=True)
class _Tensor:
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Unpickler(pickle.Unpickler):
    """Builds plain descriptions of tensors, and refuses every other object."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return collections.OrderedDict
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda storage, offset, shape, strides, *_: _Tensor(storage, offset, shape, strides)
        if module == "torch" and name in _STORAGE_TYPES:
            return name
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, and only plain tensors are read")

    def persistent_load(self, pid: Any) -> _Storage:
        _, storage_type, key, _, size, *_ = pid
        return _Storage(np.dtype(_STORAGE_TYPES[storage_type]), key, size)


def read_torch_file(path: Path) -> dict[str, np.ndarray]:
    """The tensors by name, as views of the mapped file."""
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        tensors, starts = _index_zip(file) if is_zip else _index_legacy(file)
    content = np.memmap(path, np.uint8, "r")

    def view(tensor: _Tensor) -> np.ndarray:
        dtype, start = tensor.storage.dtype, starts[tensor.storage.key]
        stored = content[start : start + tensor.storage.size * dtype.itemsize]
        strides = [stride * dtype.itemsize for stride in tensor.strides]
        return np.ndarray(tensor.shape, dtype, stored, tensor.offset * dtype.itemsize, strides)  # Checks the bounds.

    return {name: view(tensor) for name, tensor in tensors.items()}


def _index_zip(file: IO[bytes]) -> tuple[dict[str, _Tensor], dict[str, int]]:
    with zipfile.ZipFile(file) as archive:
        entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
        tensors = _Unpickler(archive.open(entries["data.pkl"])).load()
    starts = {}
    for key in {tensor.storage.key for tensor in tensors.values()}:
        entry = entries[f"data/{key}"]
        if entry.compress_type != zipfile.ZIP_STORED:
            raise ValueError("its tensors are compressed, which PyTorch never does")
        file.seek(entry.header_offset + 26)  # The lengths of the header's two variable fields.
        starts[key] = entry.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
    return tensors, starts


def _index_legacy(file: IO[bytes]) -> tuple[dict[str, _Tensor], dict[str, int]]:
    """Before PyTorch 1.6: five pickles, then each storage after an 8-byte count."""
    _magic, _protocol, _system, tensors, keys = (_Unpickler(file).load() for _ in range(5))
    storages = {tensor.storage.key: tensor.storage for tensor in tensors.values()}
    starts, position = {}, file.tell()
    for key in keys:
        starts[key] = position + 8
        position = starts[key] + storages[key].size * storages[key].dtype.itemsize
    return tensors, starts
