import hashlib
import json
from collections import Counter

import pytest

from t0x import T0xError
from t0x.prompts.archive import read_archive
from t0x.prompts.p3 import TemplateCollection, p3
from t0x.prompts.template import Prompt, RenderError, Template
from t0x.prompts.yaml_file import parse_templates
from t0x.sources.trec import with_template_labels
from t0x.tasks.catalog import find_dataset
from t0x.tasks.source import Source
from tests.support import SAMPLE, read_lines


def template(jinja, choices=None, **options):
    return Template("set", "name", jinja, choices, **options)


def p3_template(dataset, name):
    return next(template for template in p3().templates(dataset) if template.name == name)


def test_every_p3_template_compiles():
    templates = [template for dataset in p3().datasets for template in p3().templates(dataset)]
    assert len([template._compiled for template in templates]) == 2085


def test_renders_match_promptsource(shared):
    source, references, wrong = Source(shared / "data"), read_lines(shared / "reference/renders.jsonl"), []
    for reference in references:
        rows = source.rows(find_dataset(reference["dataset"]), reference["split"])
        own = p3_template(reference["dataset"], reference["template"])
        prompts = [own.render(rows.read(index), index) for index in range(20)]
        text = json.dumps([prompt and [prompt.input, prompt.target, prompt.choices] for prompt in prompts])
        if hashlib.sha256(text.encode()).hexdigest()[:16] != reference["sha256"]:
            wrong.append(reference)
    assert len(references) == 422
    assert wrong == []


def test_a_separator_in_a_field_stays_text():
    prompt = template("{{ a_b }}? ||| {{ a_b }}", "{{ a_b }} ||| no").render({"a-b": "x ||| y"})
    assert prompt == Prompt("x ||| y?", "x ||| y", ("x ||| y", "no"))


def test_a_separator_in_a_nested_value_stays_text():
    listed = template("{{ q.text }} ||| {{ answer_choices[label] }}", "{{ choices | join(' ||| ') }}")
    for label, target in enumerate(choices := ["a ||| b", "c", "d"]):
        row = {"q": {"text": "x ||| y"}, "choices": choices, "label": label}
        assert listed.render(row, strict=True) == Prompt("x ||| y", target, tuple(choices))


def test_a_field_is_never_run_as_a_template():
    assert template("{{ text }} ||| a").render({"text": "{{ 1 + 1 }}"}).input == "{{ 1 + 1 }}"


@pytest.mark.parametrize("jinja", ["{% if no %}a ||| b{% endif %}", "a", " ||| b", "a ||| b ||| c"])
def test_anything_but_an_input_and_a_target_does_not_apply(jinja):
    assert template(jinja).render({"no": False}) is None


def test_only_p3_templates_cut_long_fields():
    fits, long = {"text": "x" * 2053}, {"text": "word " * 500}
    cutting = template("{{text}} ||| a", from_p3=True)
    assert cutting.render(fits) == Prompt(fits["text"], "a")
    assert cutting.render(long) == Prompt(" ".join(["word"] * 409) + "...", "a", cut_a_field=True)
    assert template("{{text}} ||| a").render(long) == Prompt(long["text"].strip(), "a")


@pytest.mark.parametrize("filter_name", ["choice", "random"])
@pytest.mark.parametrize("varied", ["index", "seed", "epoch"])
def test_draws_are_uniform_and_repeatable(filter_name, varied):
    drawing = template("{{ ['a', 'b', 'c'] | " + filter_name + " }} ||| t")
    draws = [drawing.render({}, **{varied: value}).input for value in range(600)]
    assert all(160 < count < 240 for count in Counter(draws).values())
    assert draws[::-1] == [drawing.render({}, **{varied: value}).input for value in reversed(range(600))]


def test_a_template_cannot_change_the_row():
    row = {"items": {"list": [1, 2]}}
    assert template("{{ items['list'].pop() }} ||| a").render(row).input == "2"
    assert row == {"items": {"list": [1, 2]}}


def test_the_sandbox_hides_python():
    with pytest.raises(RenderError, match="SecurityError"):
        template("{{ ''.__class__.__mro__ }} ||| a").render({})


def test_yaml_cannot_build_objects(tmp_path):
    text = f"templates: !!python/object/apply:os.mkdir [{tmp_path}/made]"
    with pytest.raises(T0xError, match="not valid YAML"):
        parse_templates(text.encode(), "set", "file")
    assert not (tmp_path / "made").exists()


def test_another_archive_is_refused(tmp_path):
    (tmp_path / "other.tar.gz").write_bytes(b"other")
    with pytest.raises(T0xError, match="SHA-256"):
        read_archive(tmp_path / "other.tar.gz")


def test_a_folder_of_templates_serves_offline(tmp_path):
    (tmp_path / "set/sub").mkdir(parents=True)
    (tmp_path / "set/sub/templates.yaml").write_text(
        "templates: {x: !Template {name: n, jinja: '{{a}} ||| b', extra: 1}}"
    )
    assert TemplateCollection(tmp_path).templates("set/sub")[0].render({"a": 1}) == Prompt("1", "b")


@pytest.mark.parametrize("dataset", ["race/high", "race/middle"])
def test_race_labels_the_option_that_it_shows(dataset):
    row = {"article": "a", "question": "q", "options": ["north", "south", "east", "west"], "answer": "B"}
    prompts = [p3_template(dataset, "Is this the right answer").render(row, index) for index in range(40)]
    assert {('"south"' in prompt.input, prompt.target) for prompt in prompts} == {(True, "Yes"), (False, "No")}


def test_multi_news_skips_empty_documents_and_splits_the_rest():
    assert {t.render({"document": "", "summary": "- s"}) for t in p3().templates("multi_news")} == {None}
    prompt = p3_template("multi_news", "summarize").render({"document": "one ||||| two", "summary": "- s"})
    assert prompt.input.count("Document:") == 2


@pytest.mark.parametrize(
    ("coarse", "fine", "name", "target"),
    [
        (0, 0, "trec1", "Abbreviation"),
        (2, 26, "trec1", "Description"),
        (4, 32, "trec1", "Location"),
        (5, 39, "trec1", "Quantity"),
        (4, 35, "fine_grained_LOC", "other location"),
        (5, 39, "fine_grained_NUM", "date"),
        (5, 44, "fine_grained_NUM", "period of time"),
        (3, 31, "fine_grained_HUM", "description"),
        (1, 4, "fine_grained_open", "Color"),
    ],
)
def test_trec_labels_keep_their_meaning(coarse, fine, name, target):
    row = with_template_labels({"text": "?", "coarse_label": coarse, "fine_label": fine})
    assert p3_template("trec", name).render(row).target == target


def test_render_command(run):
    status, out, _ = run("prompts", "render", "super_glue/copa", "--data_dir", SAMPLE, "--limit", 2)
    lines = [json.loads(line) for line in out.splitlines()]
    assert (status, len(lines)) == (0, 8 * 2 + 4)  # Four templates apply to causes or to effects alone.
    assert {(line["row"], line["target"]) for line in lines} == {
        (0, "The water was boiling."),
        (1, "Her tire went flat."),
    }


def test_list_command(run):
    assert "2,085 templates for 279 datasets" in run("prompts", "list")[1]
    assert "super_glue_rte_GPT_3_style" in run("prompts", "list", "super_glue/rte")[1]
