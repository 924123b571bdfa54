"""The user's file of templates, which other tabs, editors and programs may change at any time."""

import contextlib
import fcntl
import itertools
import os
import shutil
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from t0x.editor.draft import Draft
from t0x.editor.promptsource_yaml import Document, Entry, read_document, write_document
from t0x.errors import T0xError
from t0x.prompts.yaml_file import MAX_FILE_BYTES
from t0x.runtime.files import write_whole

_SAVING = threading.Lock()


class ConflictError(T0xError):
    """A save that would overwrite a template which its author has not seen."""


class Opened(NamedTuple):
    """A saved template, as it was when the page loaded it."""

    name: str
    version: str


class Saved(NamedTuple):
    draft: Draft
    backup: Path | None


@dataclass(frozen=True)
class TemplateFile:
    path: Path
    dataset: str

    def entries(self) -> list[Entry]:
        return self._parse(self._text()).entries

    def save(self, draft: Draft, replaces: Opened | None = None) -> Saved:
        """Adds the template, or puts it in the place of the one that was opened."""
        if not draft.name.strip():
            raise T0xError("Give the template a name.")
        template = draft.template(self.dataset)
        target = self.path.resolve()  # A link stays a link.
        target.parent.mkdir(parents=True, exist_ok=True)
        with _locked(target.parent):
            before = self._parse(text := self._text())
            old = self._unchanged(before, replaces) if replaces else None
            if before.find(template.name) not in (None, old):
                raise ConflictError(f"{self.path} already has a template named {template.name!r}. Choose another name.")
            new = Entry(template, {**(old.written if old else {}), "reference": draft.reference})
            after = before.with_entry(new, old)
            written = write_document(after)
            if [entry.draft for entry in self._parse(written).entries] != [entry.draft for entry in after.entries]:
                raise T0xError(f"{self.path} was left as it is: its templates would not read back the same from YAML.")
            if text and not os.access(target, os.W_OK):  # Renaming over it would succeed.
                raise T0xError(f"{self.path} is read-only.")
            may_lose_comments = text.count(b"#") > write_document(before).count(b"#")
            backup = _back_up(target) if may_lose_comments else None
            write_whole(target, written)
        return Saved(new.draft, backup)

    def _unchanged(self, document: Document, opened: Opened) -> Entry:
        entry = document.find(opened.name)
        if entry is None or entry.draft.version != opened.version:
            raise ConflictError(
                f"{opened.name!r} was {'changed' if entry else 'renamed or removed'} in {self.path} since you opened "
                "it. Keep yours with 'Save as new' under a free name, or open the template again."
            )
        return entry

    def _text(self) -> bytes:
        try:
            with self.path.open("rb") as file:
                return file.read(MAX_FILE_BYTES + 1)
        except FileNotFoundError:
            return b""

    def _parse(self, text: bytes) -> Document:
        return read_document(text, self.dataset, str(self.path))


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Against other editors. The lock is on the folder, because each save makes a new file."""
    with _SAVING, contextlib.ExitStack() as stack:
        stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
        with contextlib.suppress(OSError):  # Some network file systems cannot lock a folder.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def _back_up(path: Path) -> Path:
    names = (path.with_name(f"{path.name}.bak{number or ''}") for number in itertools.count())
    return Path(shutil.copy(path, next(name for name in names if not name.exists())))
