"""Any file of templates that t0x reads, taken apart and written back in the one shape that promptsource reads."""

import dataclasses
import itertools
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import yaml

from t0x.editor.draft import Draft
from t0x.errors import T0xError, first_line
from t0x.prompts.template import Template
from t0x.prompts.yaml_file import entries_of, read_yaml, templates_from

_METADATA = ("choices_in_prompt", "metrics", "original_task")


@dataclass(frozen=True)
class Entry:
    template: Template
    written: Mapping[str, Any]  # Its keys in the file, with those that t0x has no use for.

    @property
    def draft(self) -> Draft:
        return Draft.of(self.template, str(self.written.get("reference") or ""))

    def named(self, name: str) -> "Entry":
        return Entry(dataclasses.replace(self.template, name=name), self.written)


@dataclass(frozen=True)
class Document:
    header: Mapping[str, Any]  # The keys beside `templates`.
    entries: list[Entry] = field(default_factory=list)

    def find(self, name: str) -> Entry | None:
        return next((entry for entry in self.entries if entry.template.name == name), None)

    def free_name(self, wanted: str) -> str:
        numbered = (f"{wanted} {number}" for number in itertools.count(2))
        return next(name for name in itertools.chain([wanted], numbered) if not self.find(name))

    def changed(self, old: Entry | None, new: Entry | None, place: int) -> "Document":
        """Without `old`, and with `new` at that place."""
        entries = [entry for entry in self.entries if entry is not old]
        entries[place:place] = [new] if new else []
        return dataclasses.replace(self, entries=entries)


def read_document(text: bytes, dataset: str, origin: str) -> Document:
    name, _, subset = dataset.partition("/")
    header = {"dataset": name} | ({"subset": subset} if subset else {})
    if not (as_evaluated := read_yaml(text, origin)):
        return Document(header)
    try:
        as_written = yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise T0xError(f"{origin} cannot be rewritten: {first_line(error)}.") from error
    keys = as_written if isinstance(as_written, Mapping) else ()
    if holder := next((key for key in keys if str(key).strip().lower() == "templates"), None):
        own = {key: value for key, value in as_written.items() if key != holder}
        header = own if "dataset" in own else header | own
        if not as_written[holder]:
            return Document(header)
    templates = {template.name: template for template in templates_from(as_evaluated, dataset, origin)}
    pairs = zip(entries_of(as_evaluated, origin), entries_of(as_written, origin), strict=True)
    return Document(header, [Entry(templates[read["name"]], written) for read, written in pairs])


def write_document(document: Document) -> bytes:
    by_id: dict[str, _Tagged] = {}
    for entry in document.entries:
        identifier = entry.written.get("id")
        # promptsource looks templates up by id. One that was copied by hand may share its original's.
        if not identifier or not isinstance(identifier, str) or identifier in by_id:
            identifier = str(uuid.uuid4())
        by_id[identifier] = _as_promptsource(entry, identifier)
    whole = {**document.header, "templates": by_id}
    return yaml.dump(whole, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120, encoding="utf-8")


@dataclass
class _Tagged:
    tag: str
    content: dict[str, Any]


def _as_promptsource(entry: Entry, identifier: str) -> _Tagged:
    """With every key that promptsource reads: it has no defaults."""
    template, given = entry.template, entry.written.get("metadata")
    metadata = {str(key).strip().lower(): value for key, value in given.items()} if isinstance(given, Mapping) else {}
    for key in _METADATA:
        value = getattr(template, key)
        if value or metadata.get(key, "") is not None:  # To promptsource, null is "not annotated".
            metadata[key] = list(value) if isinstance(value, tuple) else value
    others = {key: value for key, value in entry.written.items() if key not in (*_METADATA, "key")}
    own = {
        "answer_choices": template.answer_choices,
        "id": identifier,
        "jinja": template.jinja,
        "metadata": _Tagged("!TemplateMetadata", metadata),
        "name": template.name,
    }
    return _Tagged("!Template", dict(sorted(({"reference": ""} | others | own).items())))


class _Unquoted(str):
    """A number, date or truth value, which is written back as it was typed."""

    tag: str


def _unquoted(_: yaml.SafeLoader, node: Any) -> _Unquoted:
    text = _Unquoted(node.value)
    text.tag = node.tag
    return text


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.Node:
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


class _Loader(yaml.SafeLoader):
    pass


class _Dumper(yaml.SafeDumper):
    pass


for _kind in ("bool", "int", "float", "timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", _unquoted)
for _tag in ("!Template", "!TemplateMetadata"):
    _Loader.add_constructor(_tag, yaml.SafeLoader.construct_yaml_map)
_Dumper.add_representer(str, _represent_text)
_Dumper.add_representer(_Unquoted, lambda dumper, text: dumper.represent_scalar(text.tag, str(text)))
_Dumper.add_representer(_Tagged, lambda dumper, tagged: dumper.represent_mapping(tagged.tag, tagged.content))
