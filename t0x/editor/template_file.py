"""The user's file of templates, which other tabs, editors and programs may change at any time."""

import contextlib
import fcntl
import itertools
import os
import shutil
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from t0x.editor.draft import Draft
from t0x.editor.promptsource_yaml import Document, Entry, read_document, write_document
from t0x.errors import T0xError
from t0x.prompts.checks import check_parts
from t0x.prompts.template import Template
from t0x.prompts.yaml_file import MAX_FILE_BYTES
from t0x.runtime.files import write_whole

_SAVING = threading.Lock()


class ConflictError(T0xError):
    """A change that would overwrite a template which its author has not seen."""


class Opened(NamedTuple):
    """A saved template, as it was when the page loaded it."""

    name: str
    version: str


class Change(NamedTuple):
    """One template of the file, before and after. None is for one that was not there, or is there no longer."""

    before: Entry | None
    after: Entry | None
    place: int | None = None  # Among the file's templates. By default that of `before`, or else the end.
    backup: Path | None = None

    @property
    def names(self) -> list[str]:
        return [entry.template.name for entry in (self.before, self.after) if entry]


@dataclass(frozen=True)
class TemplateFile:
    path: Path
    dataset: str
    needs_targets: bool = True

    def entries(self) -> list[Entry]:
        return self._parse(self._text()).entries

    def save(self, draft: Draft, opened: Opened | None = None) -> Change:
        """In the place of the template that was opened, if the draft has its name. Under any other, it is added."""
        template = self._checked(draft.model_copy(update={"name": _checked_name(draft.name)}))

        def change(document: Document) -> Change:
            old = self._unchanged(document, opened) if opened and opened.name.strip() == template.name else None
            return Change(old, Entry(template, {**(old.written if old else {}), "reference": draft.reference}))

        return self._apply(change)

    def copy(self, draft: Draft) -> Change:
        """Adds the draft under a name that is free."""
        entry = Entry(self._checked(draft), {"reference": draft.reference})
        name = entry.template.name

        def change(document: Document) -> Change:
            return Change(None, entry.named(document.free_name(f"{name} copy") if document.find(name) else name))

        return self._apply(change)

    def rename(self, opened: Opened, name: str) -> Change:
        name = _checked_name(name)
        return self._apply(lambda document: Change(old := self._unchanged(document, opened), old.named(name)))

    def delete(self, opened: Opened) -> Change:
        return self._apply(lambda document: Change(self._unchanged(document, opened), None))

    def revert(self, done: Change) -> Change:
        """Takes nothing from whoever has changed the file since: the old template then comes back beside theirs."""

        def change(document: Document) -> Change:
            current = done.after and document.find(done.after.template.name)
            removed = current if current and done.after and current.draft == done.after.draft else None
            if done.before is None:
                return Change(removed, None)
            name = document.changed(removed, None, 0).free_name(done.before.template.name)
            return Change(removed, done.before.named(name), None if removed else done.place)

        return self._apply(change)

    def _apply(self, decide: Callable[[Document], Change]) -> Change:
        """Reads the file anew, and replaces it in one step."""
        target = self.path.resolve()  # A link stays a link.
        target.parent.mkdir(parents=True, exist_ok=True)
        with _locked(target.parent):
            before = self._parse(text := self._text())
            old, new, place, _ = decide(before)
            if new and before.find(name := new.template.name) not in (None, old):
                raise ConflictError(f"{self.path} already has a template named {name!r}. Choose another name.")
            if place is None:
                place = before.entries.index(old) if old else len(before.entries)
            after = before.changed(old, new, place)
            written = write_document(after)
            if [entry.draft for entry in self._parse(written).entries] != [entry.draft for entry in after.entries]:
                raise T0xError(f"{self.path} was left as it is: its templates would not read back the same from YAML.")
            if text and not os.access(target, os.W_OK):  # Renaming over it would succeed.
                raise T0xError(f"{self.path} is read-only.")
            may_lose_comments = text.count(b"#") > write_document(before).count(b"#")
            backup = _back_up(target) if may_lose_comments else None
            write_whole(target, written)
        return Change(old, new, place, backup)

    def _checked(self, draft: Draft) -> Template:
        """Refuses what would be wrong on any rows."""
        check_parts(template := draft.template(self.dataset), self.needs_targets)
        return template

    def _unchanged(self, document: Document, opened: Opened) -> Entry:
        entry = document.find(opened.name)
        if entry is None or entry.draft.version != opened.version:
            raise ConflictError(
                f"{opened.name!r} was {'changed' if entry else 'renamed or removed'} in {self.path} since you opened "
                "it. Copy keeps yours as a new template, and Discard shows what the file has."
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


def _checked_name(name: str) -> str:
    if not name.strip():
        raise T0xError("Give the template a name.")
    return name.strip()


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
