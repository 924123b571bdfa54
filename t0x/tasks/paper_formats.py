"""The papers' prompts that are not in P3.

The MCP paper gives each of its datasets one format. As it stands, that is the paper's cloze prompt.
"""

import functools

from t0x.prompts.letters import ANSWER_CUE
from t0x.prompts.template import Template

FORMAT_NAME = "mcp_paper"


def _each(*fields: str) -> str:
    return " ||| ".join("{{ " + field + " }}" for field in fields)


def _listed(field: str) -> str:
    return _each(f"{field} | join('|||')")


def _without_period(field: str) -> str:
    return _each(f"{field}.removesuffix('.')")


_QUESTION = "Question: {{ question }}"
_BY_KEY = (_listed("choices.text"), "choices.label.index(answerKey)")

# By dataset, or by the part of its name before the subset: the lines of the prompt, the choices, the answer's index.
_FORMATS = {
    "ag_news": (
        "Article: {{ text }}\nQuestion: What is the best classification for this article?",
        "World ||| Sports ||| Business ||| Sci/Tech",
        "label",
    ),
    "ai2_arc": (_QUESTION, *_BY_KEY),
    "anli": (
        "Premise: {{ premise }}\nHypothesis: {{ hypothesis }}",
        " ||| ".join(
            f"Hypothesis {verb} true given premise" for verb in ("is definitely", "might be", "is definitely not")
        ),
        "label",
    ),
    "codah/codah": ("Question: {{ question_propmt }}", _listed("candidate_answers"), "correct_answer_idx"),  # Sic.
    "commonsense_qa": (_QUESTION, *_BY_KEY),
    "cosmos_qa": ("Passage: {{ context }}\n" + _QUESTION, _each("answer0", "answer1", "answer2", "answer3"), "label"),
    "dream": ("Dialogue: {{ dialogue | join(' ') }}\n" + _QUESTION, _listed("choice"), "choice.index(answer)"),
    "fig_qa": (f"Question: {_without_period('startphrase')}, meaning", _each("ending1", "ending2"), "labels"),
    "hellaswag": (
        "Passage: {% if source_id.startswith('activity') %}({{ activity_label }}) {% endif %}{{ ctx_a }}\n"
        "Question: Which choice best continues the passage?",
        "{% for ending in endings %}{{ ctx_b }} {{ ending }}{{ '' if loop.last else '|||' }}{% endfor %}",
        "label | int",
    ),
    "logiqa": ("Question: {{ context }} {{ query }}", _listed("options"), "correct_option"),
    "medmcqa": (_QUESTION, _each("opa", "opb", "opc", "opd"), "cop"),
    "mmlu": (_QUESTION, _listed("choices"), "answer"),
    "openbookqa/main": ("Question: {{ question_stem }}", *_BY_KEY),
    "piqa": ("Question: {{ goal }}", _each("sol1", "sol2"), "label"),
    "race": ("Passage: {{ article }}\n" + _QUESTION, _listed("options"), "'ABCD'.index(answer)"),
    "riddle_sense": (_QUESTION, *_BY_KEY),
    "social_i_qa": (
        "Question: {{ context }} {{ question }}",
        _each("answerA", "answerB", "answerC"),
        "label | int - 1",
    ),
    "story_cloze": (
        "Story: {{ input_sentence_1 }} {{ input_sentence_2 }} {{ input_sentence_3 }} {{ input_sentence_4 }}\n"
        "Question: Which sentence best completes the story?",
        _each("sentence_quiz1", "sentence_quiz2"),
        "answer_right_ending - 1",
    ),
    "super_glue/copa": (
        f"Question: {_without_period('premise')} " + "{{ 'because' if question == 'cause' else 'so' }}",
        _each("choice1", "choice2"),
        "label",
    ),
    "winogrande": ("Question: {{ sentence }}", _each("option1", "option2"), "answer | int - 1"),
}

# The name, the template and its choices. The T0 paper reports these two without giving their wording.
_BARE = {
    "hellaswag": ("no_instructions", "{{ ctx }} ||| {{ answer_choices[label | int] }}", _listed("endings")),
    "lambada": ("no_prompt", "{{ text.rsplit(' ', 1)[0] }} ||| {{ text.rsplit(' ', 1)[1] }}", None),
}


@functools.cache
def paper_format(dataset: str) -> Template | None:
    if not (found := _FORMATS.get(dataset) or _FORMATS.get(dataset.partition("/")[0])):
        return None
    lines, choices, answer = found
    jinja = f"{lines}\n{ANSWER_CUE} ||| {_each(f'answer_choices[{answer}]')}"
    return Template(dataset, FORMAT_NAME, jinja, choices, metrics=("Accuracy",), is_trusted=True)


@functools.cache
def bare_template(dataset: str) -> Template | None:
    if dataset not in _BARE:
        return None
    name, jinja, choices = _BARE[dataset]
    return Template(dataset, name, jinja, choices, metrics=("Accuracy",), is_trusted=True)
