"""What the tests of the editor's server and of its page share."""

import yaml

from t0x.editor.draft import Draft

MARKUP = "<img src=x onerror=document.title=1><b>bold</b>"
JINJA = "Review: {{ review_text }} Good or bad? ||| {{ answer_choices[label] }}"
DRAFT = Draft(name="plain", jinja=JINJA, answer_choices="bad ||| good")
TEXTS = [MARKUP, "a fine film", "a dull film", "warm and funny", "far too long", "a delight", "a mess"]


def edited(**changes):
    return DRAFT.model_copy(update=changes)


def as_promptsource_reads(text):
    """Its loader has YAML's usual types, and turns the two tags into objects."""
    loader = type("Loader", (yaml.SafeLoader,), {})
    loader.add_multi_constructor("!", lambda own, tag, node: own.construct_mapping(node, deep=True) | {"!": tag})
    return yaml.load(text, loader)
