"""A template as the page's form holds it."""

import hashlib
from typing import Any, Self

import pydantic

from t0x.evaluation.metrics import check_metric_names
from t0x.prompts.template import Template
from t0x.prompts.yaml_file import templates_from


class Draft(pydantic.BaseModel, frozen=True, extra="forbid"):
    name: str = ""
    jinja: str = ""
    answer_choices: str = ""
    original_task: bool = True
    choices_in_prompt: bool = False
    metrics: tuple[str, ...] = ()
    reference: str = ""

    @classmethod
    def of(cls, template: Template, reference: str = "") -> Self:
        own = {name: getattr(template, name) for name in cls.model_fields.keys() - {"reference"}}
        return cls.model_validate(own | {"answer_choices": template.answer_choices or "", "reference": reference})

    @property
    def version(self) -> str:
        """Changes with the content, so that a save can tell whether someone else got there first."""
        return hashlib.sha256(repr(self).encode()).hexdigest()

    def template(self, dataset: str) -> Template:
        """As it would be read from a file."""
        entry: dict[str, Any] = self.model_dump(exclude=set() if self.metrics else {"metrics"})
        entry |= {"name": self.name.strip() or "untitled", "answer_choices": self.answer_choices.strip()}
        [template] = templates_from([entry], dataset, "the editor")
        check_metric_names(template)
        return template
