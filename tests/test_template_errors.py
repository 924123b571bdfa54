"""A mistake in a template is named with its place, its cause and what to type."""

import csv
import json
import pickle
import random

import pytest

import t0x
from t0x.prompts.names import name_in_templates
from t0x.prompts.template import Template, TemplateError

TARGET = " ||| {{ answer_choices[label] }}"
TEMPLATE = {"name": "plain", "jinja": "{{ review_text }} Good?" + TARGET, "answer_choices": "bad ||| good"}


def write_rows(path, columns, *rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([columns, *rows])
    return path


@pytest.fixture
def command(run, tmp_path):
    """Runs a command on two rows, with a file of these templates."""
    data = write_rows(tmp_path / "rows.csv", ["Review Text", "2nd opinion", "label"], ["dull", "no", 0], ["a", "a", 1])

    def command(words, *templates, name=""):
        (tmp_path / "t.yaml").write_text(json.dumps(templates))
        return run(*words.split(), "--data", data, "--templates", f"{tmp_path}/t.yaml{name}")

    return command


@pytest.mark.parametrize(
    ("jinja", "line", "words"),
    [
        ("One.\nTwo: {{ review_text Good?" + TARGET, 2, "is not closed. End it with `}}`, as in `{{ review_text }}`"),
        ("{{ review_text } It's good, isn't it?" + TARGET, 1, "is not closed. End it with `}}`"),
        ("{{ x | join('|||') }}\n\n{{ review_text ||| {{ label }}", 3, "`{{ review_text` is not closed"),
        ("{{ review_text }} ||| {{", 1, "`{{` is not closed"),
        ("{% if label }} a {% endif %}" + TARGET, 1, "End it with `%}`"),
        ("{# A note {{ review_text }}" + TARGET, 1, "End it with `#}`"),
        ("{% if label %}{{ review_text }}" + TARGET, 1, "`{% if %}` is not closed. End it with `{% endif %}`"),
        ("{% for x in y %}{% endif %}" + TARGET, 1, "does not belong to it. End it with `{% endfor %}`"),
        ("{{ review_text }}{% endif %}" + TARGET, 1, "belongs to no block"),
        ("{% review_text %}" + TARGET, 1, "To print a field, write `{{ review_text }}`"),
        ("{{ Review Text }}" + TARGET, 1, "write `{{ review_text }}`"),
        ("{{ 2nd opinion | upper }}" + TARGET, 1, "write `{{ _2nd_opinion | upper }}`"),
        ("{{ 2nd_opinion }}" + TARGET, 1, "write `{{ _2nd_opinion }}`"),
        ("{{ x }} ||| {{ answer_choices[Gold Label] }}", 1, "write `{{ answer_choices[gold_label] }}`"),
        ("{{ x }} ||| {{ answer_choices[label }}", 1, "Each `[` needs a `]`"),
        ("{{ }}" + TARGET, 1, "Name a field in it"),
        ("{{ x | join(\u201c, \u201d) }}" + TARGET, 1, "curly quotes"),
        ("{{ x | join(', ) }}" + TARGET, 1, "opens a quote and does not close it"),
        ("{% if label = 1 %}a{% endif %}" + TARGET, 1, "write `==`"),
        ("\n{{ review_text | uper }}" + TARGET, 2, "no filter named 'uper'. Did you mean 'upper'"),
    ],
)
def test_a_syntax_error_says_what_to_type_in_either_text(jinja, line, words):
    for key in ("jinja", "answer_choices"):
        with pytest.raises(TemplateError) as caught:
            Template("rows", **TEMPLATE | {key: jinja}).render({})
        assert str(caught.value).startswith(f"In line {line} of `{key}` of the template 'plain' of rows: ")
        assert words in caught.value.cause
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_any_broken_template_gets_one_line():
    pieces = ["{{", "}}", "{%", "%}", "{#", "#}", "if", "endif", "x", " ", "'", '"', "|||", "|", "[", "2", "\n", "="]
    generator, errors = random.Random(0), []
    for _ in range(2000):
        try:
            _ = Template("rows", "plain", "".join(generator.choices(pieces, k=8))).analysis
        except TemplateError as error:
            errors.append(error)
    assert len(errors) > 500
    assert all("\n" not in str(error) and 0 <= error.line - 1 <= error.template.jinja.count("\n") for error in errors)


@pytest.mark.parametrize(
    ("changes", "key", "words"),
    [
        ({"jinja": "{{ review_text Good?" + TARGET}, "jinja", "End it with `}}`"),
        ({"jinja": "{{ reviw_text }}" + TARGET}, "jinja", "Did you mean 'review_text'? The fields are _2nd_opinion, "),
        ({"jinja": "{Review Text}" + TARGET}, "jinja", "double braces, as in {{ review_text }}"),
        ({"jinja": "{{ review_text }} {2nd opinion}" + TARGET}, "jinja", "double braces, as in {{ _2nd_opinion }}"),
        ({"jinja": "{{ review_text }}"}, "jinja", "`||| {{ answer_choices[label] }}`"),
        ({"answer_choices": "{{ opinion }} ||| good"}, "answer_choices", "Did you mean '_2nd_opinion'"),
        ({"answer_choices": None}, "answer_choices", "There are no choices, but the template reads them"),
        ({"answer_choices": "good ||| good"}, "answer_choices", "All the choices are the same ('good')"),
        ({"answer_choices": "{{ label }} ||| {{ label }}"}, "answer_choices", "All the choices are the same"),
        ({"answer_choices": "no, maybe, yes"}, "answer_choices", "as in `no ||| maybe ||| yes`"),
    ],
)
def test_the_commands_name_the_text_the_cause_and_the_cure(command, tiny_folder, changes, key, words):
    for action in ("prompts check", "prompts render", f"eval --model {tiny_folder}"):
        status, _, errors = command(action, TEMPLATE | changes)
        assert (status, errors.count("\n")) == (1, 1)
        assert f"`{key}` of the template 'plain' of rows: " in errors
        assert words in errors


@pytest.mark.parametrize(
    ("action", "changes"),
    [
        ("", {"answer_choices": "no ||| no ||| yes"}),  # As two of P3's merge classes.
        ("", {"answer_choices": "{{ review_text }} ||| {{ _2nd_opinion }}"}),  # One row has a repeat.
        ("", {"answer_choices": None, "jinja": "{% set answer_choices = ['a', 'b'] %}{{ review_text }} ||| a"}),
        ("", {"jinja": '{{ review_text }} Reply as {"review text"}.' + TARGET}),
        ("--unlabelled", {"answer_choices": None}),
        ("--unlabelled", {"jinja": "{{ review_text }}"}),
    ],
)
def test_what_only_looks_like_a_mistake_passes(command, action, changes):
    assert command(f"prompts check {action}", TEMPLATE | changes)[::2] == (0, "")


@pytest.mark.parametrize(
    ("columns", "target", "answers"),
    [
        ({"Gold Label": ["0", "1", "1"]}, "answer_choices[gold_label]", ["no", "yes", "yes"]),
        ({"answer": ["2", "1", "2"], "answer0": "xyz"}, "answer_choices[answer - 1]", ["yes", "no", "yes"]),
        ({"mood": ["sad", "glad", "sad"], "note": "xyz"}, "mood", ["sad", "glad", "sad"]),
        ({"output_prefix": "AAA", "summary": "xyz", "id": [1, 2, 3]}, "summary", list("xyz")),
        ({"answers": [{"start": [0], "text": [text]} for text in "xyz"]}, "answers.text", list("xyz")),
        ({"fr": "xyz"}, "fr", list("xyz")),
    ],
)
def test_the_target_that_a_hint_offers_gives_the_answers(run, tmp_path, columns, target, answers):
    rows = [{"text": text} | {name: cells[n] for name, cells in columns.items()} for n, text in enumerate("abc")]
    (data := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))

    def render(jinja):
        (tmp_path / "t.yaml").write_text(json.dumps([{"jinja": jinja, "answer_choices": "no ||| yes"}]))
        return run("prompts", "render", "--data", data, "--templates", tmp_path / "t.yaml")

    assert f"End it with, say, `||| {{{{ {target} }}}}`" in render("{{ text }}?")[2]
    lines = render(f"{{{{ text }}}}? ||| {{{{ {target} }}}}")[1].splitlines()
    assert [json.loads(line)["target"] for line in lines] == answers


def test_every_column_has_a_name_that_reads_it(run, tmp_path):
    columns = ["Review Text", "2nd opinion", "Area (m²)", "a-b", "#", "in", "True", "range", "answer_choices", "評価"]
    data = write_rows(tmp_path / "rows.csv", columns, [f"cell{number}" for number in range(len(columns))])
    jinja = " ".join(f"{{{{ {name_in_templates(column)} }}}}" for column in columns) + " ||| x"
    _, out, errors = run("prompts", "render", "--data", data, "--templates", jinja)
    assert not errors
    assert json.loads(out)["input"].split() == [f"cell{number}" for number in range(len(columns))]


def test_one_template_of_a_file_is_named_after_a_colon(command):
    other = TEMPLATE | {"name": "Q: {odd}?", "original_task": False}
    _, out, _ = command("prompts check", TEMPLATE, other, name=":Q: {odd}?")
    assert "Q: {odd}?" in out
    assert "plain" not in out
    assert "no template named 'plan'. Did you mean 'plain'?" in command("prompts check", TEMPLATE, name=":plan")[2]
    jinja = "Long " * 100 + ": {{ text }} ||| x"  # A template given as text is no path.
    assert not t0x.check_prompts(data=[{"text": "a"}], templates=jinja).faults
