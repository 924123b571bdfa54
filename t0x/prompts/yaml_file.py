"""Templates in promptsource's YAML, or in the same shapes written more briefly. Reading them runs no code."""

import difflib
from collections import Counter
from collections.abc import Mapping
from typing import Any

import yaml

from t0x.errors import T0xError, unknown_name
from t0x.prompts.analysis import CHOICES, SEPARATOR
from t0x.prompts.template import Template

MAX_FILE_BYTES = 2 << 20

_KEYS = ("name", "jinja", CHOICES, "metadata", "id", "reference", "original_task", "choices_in_prompt", "metrics")
_NULL = "tag:yaml.org,2002:null"


def _mapping(loader: Any, node: yaml.MappingNode) -> dict[Any, Any]:
    mapping = loader.construct_mapping(node, deep=True)
    for key, count in Counter(str(key.value) for key, _ in node.value).items():
        if count > 1:  # YAML would keep the last in silence.
            raise yaml.YAMLError(f"the key {key!r} is given twice from line {node.start_mark.line + 1} on")
    return dict(mapping)


def _loader(base: Any) -> Any:
    """Reads promptsource's tags as plain mappings, and keeps text as typed: `No` is a word, and `007` no number."""
    nulls = {
        first: [resolver for resolver in own if resolver[0] == _NULL]
        for first, own in base.yaml_implicit_resolvers.items()
    }
    loader: Any = type("Loader", (base,), {"yaml_implicit_resolvers": nulls})
    for tag in ("!Template", "!TemplateMetadata", "tag:yaml.org,2002:map"):
        loader.add_constructor(tag, _mapping)
    return loader


# The fast parser is in C, and deep enough nesting would crash it.
_LOADERS = {True: _loader(yaml.CSafeLoader), False: _loader(yaml.SafeLoader)}


def read_yaml(text: bytes, origin: str, is_trusted: bool = False) -> Any:
    if len(text) > MAX_FILE_BYTES:
        raise T0xError(f"{origin} is larger than {MAX_FILE_BYTES >> 20} MiB, the limit for a file of templates.")
    try:
        return yaml.load(text, _LOADERS[is_trusted])
    except RecursionError as error:
        raise T0xError(f"{origin} is nested too deeply.") from error
    except yaml.YAMLError as error:
        hint = " A value that starts with {, or holds a colon, needs quotes." * (b"{" in text)
        raise T0xError(f"{origin} is not valid YAML: {' '.join(str(error).split())}.{hint}") from error


def parse_templates(text: bytes, dataset: str, origin: str, is_trusted: bool = False) -> list[Template]:
    return templates_from(read_yaml(text, origin, is_trusted), dataset, origin, is_trusted)


def entries_of(document: Any, origin: str) -> list[dict[str, Any]]:
    """Each template's keys in lower case, with a name. The document is one template, or a list or mapping of them."""
    document = _lowered(document).get("templates", document) if isinstance(document, Mapping) else document
    if isinstance(document, Mapping) and "jinja" in _lowered(document):
        document = [document]
    if isinstance(document, list | tuple):
        document = {f"template_{number}": entry for number, entry in enumerate(document, 1)}
    if not isinstance(document, Mapping) or not document:
        raise T0xError(f"{origin} needs `templates`: a list or mapping whose entries have a `jinja`.")
    entries = []
    for key, given in document.items():
        entry = {"jinja": given} if isinstance(given, str) and "{" in given else _lowered(given)
        for name in entry.keys() - _KEYS:
            if difflib.get_close_matches(
                name, _KEYS, cutoff=0.65
            ):  # promptsource's files have other keys, unlike ours.
                raise T0xError(f"In {origin}: {unknown_name('key', name, _KEYS)}")
        if not isinstance(entry.get("jinja"), str):
            raise T0xError(f"{origin} needs `templates` whose entries have text under `jinja`, and {key!r} has none.")
        entries.append(entry | {"name": entry["name"] if isinstance(entry.get("name"), str) else str(key), "key": key})
    for name, count in Counter(entry["name"] for entry in entries).items():
        if count > 1:
            raise T0xError(f"{origin} has {count} templates named {name!r}.")
    return entries


def templates_from(document: Any, dataset: str, origin: str, is_trusted: bool = False) -> list[Template]:
    """Sorted by name, as promptsource lists them."""
    templates = [_template(entry, dataset, origin, is_trusted) for entry in entries_of(document, origin)]
    return sorted(templates, key=lambda template: template.name)


def _lowered(mapping: Any) -> dict[str, Any]:
    return {str(key).strip().lower(): value for key, value in mapping.items()} if isinstance(mapping, Mapping) else {}


def _template(entry: dict[str, Any], dataset: str, origin: str, is_trusted: bool) -> Template:
    metadata = _lowered(entry.get("metadata")) | entry

    def texts(key: str) -> list[str]:
        value = metadata.get(key) or []
        items = value if isinstance(value, list | tuple) else [value]
        if not all(isinstance(item, str | int) for item in items):
            raise T0xError(f"In {origin}, `{key}` of {entry['name']!r} must be text, or a list of texts in quotes.")
        return list(map(str, items))

    def switch(key: str, default: bool) -> bool:
        word = metadata.get(key, default)
        return isinstance(word, str | bool) and str(word).lower() in ("true", "yes", "on", "1")

    choices = f" {SEPARATOR} ".join(texts(CHOICES)) or None
    usual_metrics = ("Accuracy",) if choices else ("Squad", "ROUGE")
    return Template(
        dataset=dataset,
        name=entry["name"],
        jinja=entry["jinja"],
        answer_choices=choices,
        original_task=switch("original_task", True),
        choices_in_prompt=switch("choices_in_prompt", CHOICES in entry["jinja"].partition(SEPARATOR)[0]),
        metrics=tuple(name.strip() for text in texts("metrics") for name in text.split(","))
        if "metrics" in metadata
        else usual_metrics,
        is_trusted=is_trusted,
    )
