"""The changes that the editor has made to a file of templates, so that each can be undone and redone."""

import itertools
import threading
from typing import Any

from t0x.editor.template_file import Change, ConflictError, TemplateFile


class History:
    def __init__(self) -> None:
        # By number, so that a tab undoes the change that it shows, whatever another tab has done since.
        self._stacks: dict[str, dict[int, tuple[str, Change]]] = {"undo": {}, "redo": {}}
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()

    def record(self, act: str, change: Change) -> None:
        """`act` completes a button's "Undo ...". What was undone can still be redone, so no wording is ever lost."""
        with self._lock:
            self._stacks["undo"][next(self._numbers)] = act, change

    def revert(self, file: TemplateFile, number: int) -> Change:
        """Undoes that change, or redoes it if it is an undoing."""
        with self._lock:
            source, target = ("undo", "redo") if number in self._stacks["undo"] else ("redo", "undo")
            if number not in self._stacks[source]:
                raise ConflictError("That has been done already, in another tab.")
            act, change = self._stacks[source][number]
            reverse = file.revert(change)
            del self._stacks[source][number]
            self._stacks[target][next(self._numbers)] = act, reverse
            return reverse

    def latest(self) -> dict[str, Any]:
        """What `undo` and `redo` would do next."""
        with self._lock:
            tops = {name: max(stack, default=None) for name, stack in self._stacks.items()}
            return {name: top and {"number": top, "act": self._stacks[name][top][0]} for name, top in tops.items()}
