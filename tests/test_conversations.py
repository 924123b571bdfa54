"""Training on rows that need no template, and above all on every answer of a conversation."""

import csv
import dataclasses
import itertools
import json
import random

import numpy as np
import pytest
import tokenizers

import t0x
from t0x.prompts.letters import with_lettered_options
from t0x.prompts.template import Prompt
from t0x.settings import FeatureLengths, Settings
from t0x.tasks.conversations import as_question, latest
from t0x.tokens.chat import ChatTemplate
from t0x.tokens.encoding import shortened
from t0x.tokens.tokenizer import Tokenizer
from t0x.training.pipeline import batches
from t0x.training.pipeline.feed import open_feed, training_source
from t0x.training.pipeline.packing import Packer, RowShape
from t0x.training.settings import TrainSettings
from tests import slow_causal
from tests.conversation_tokens import CONVERSATIONS, MODEL, TEMPLATES, said
from tests.support import ROOT, SAMPLE, read_lines
from tests.test_conventions import outline

EXPECTED = json.loads((ROOT / "tests/conversation_tokens.json").read_text())
TALK = said("system: Be kind.", "user: a one", "assistant: b two", "user: c three", "assistant: d four")
MARKED = "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>{% endfor %}"
MARKED += "{{ '<s>assistant\n' * add_generation_prompt }}"
SHAREGPT = {"system": "system", "user": "human", "assistant": "gpt"}


@pytest.fixture(scope="module")
def smol():
    return outline(MODEL)


@pytest.fixture(scope="module")
def base_folder(tmp_path_factory):
    return slow_causal.write_model("llama", tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="module")
def base(base_folder):
    return outline(base_folder)


def with_template(model, source):
    return dataclasses.replace(model, conventions=dataclasses.replace(model.conventions, chat_template=source))


def feed_of(data, inputs=1024, targets=256, **others):
    lengths = {"inputs": inputs, "targets": targets}
    settings = TrainSettings(
        model_dir="", data=data, batch_size=1, train_steps=1, task_feature_lengths=lengths, **others
    )
    return open_feed(settings, training_source(settings))


def examples_of(model, row, **settings):
    """Those of one visit to the row, which may be its messages alone."""
    [stream] = feed_of([row if isinstance(row, dict) else {"messages": row}], **settings).streams(model)
    return list(itertools.takewhile(lambda _: stream.get_state()["draws"] == 1, stream))


def texts_of(model, examples):
    return [tuple(map(model.vocabulary.decode, pair)) for example in examples for pair in example.pairs]


def as_laid_out(example):
    """The tokens that the network gets, and which of them have a loss."""
    settings = TrainSettings(model_dir="", batch_size=1)
    batch = batches.lay_out([[example]], 0, RowShape(FeatureLengths(), joined=True), settings)
    count, weighed = np.count_nonzero(batch.targets.segments), batch.weights[0] > 0
    assert batch.targets.depths[0, :count].tolist() == list(range(count))
    tokens, places = [*batch.targets.tokens[0, :count].tolist(), example.targets[-1]], batch.label_positions[0] + 1
    assert [tokens[place] for place in places[weighed]] == batch.labels[0, weighed].tolist()
    assert (len(tokens), weighed.sum()) == (example.token_count, example.label_count)
    return {"tokens": tokens, "mask": "".join(str(int(place in places[weighed])) for place in range(len(tokens)))}


@pytest.mark.parametrize("name", TEMPLATES)
def test_tokens_and_loss_masks_are_those_of_transformers(smol, name):
    model = smol if name == "own" else with_template(smol, TEMPLATES[name])
    assert [as_laid_out(example) for own in CONVERSATIONS for example in examples_of(model, own)] == EXPECTED[name]


def test_with_no_chat_template_each_answer_follows_the_text_that_would_ask_for_it(base, tiny_t5):
    talk = [*TALK, *said("user: e five", "assistant: f six")]
    second = "System: Be kind.\nUser: a one\nAssistant: b two\nUser: c three\nAssistant:"
    asked = {"Be kind.\n\na one": "b two", second: "d four", f"{second} d four\nUser: e five\nAssistant:": "f six"}
    for model, count in ((base, 2), (tiny_t5, 3)):
        encoding, examples = model.encoding(Settings()), examples_of(model, talk)
        expected = [encoding.training_pair(Prompt(text, answer), answer)[:2] for text, answer in asked.items()]
        assert ([pair for example in examples for pair in example.pairs], len(examples)) == (expected, count)


@pytest.mark.parametrize("kind", ["chat", "base", "t5"])
@pytest.mark.parametrize("seed", range(4))
def test_a_long_conversation_teaches_each_answer_once_after_the_most_that_fits(smol, base, tiny_t5, kind, seed):
    model, generator = {"chat": smol, "base": base, "t5": tiny_t5}[kind], random.Random(seed)
    turns = [("system", "Be kind.")]
    turns += [(("user", "assistant")[n % 2], f"{n}" + " so" * generator.randrange(5)) for n in range(40)]
    lengths = FeatureLengths(inputs=generator.randrange(50, 150), targets=generator.randrange(12, 40))
    encoding, expected = model.encoding(Settings(task_feature_lengths=lengths)), []
    for end in range(2, len(turns), 2):
        windows = (as_question((turns[0], *turns[start:end])) for start in range(1, end, 2))
        pairs = (encoding.training_pair(Prompt(text, ""), turns[end][1]) for text in windows)
        expected.append(next(pair[:2] for pair in pairs if not pair.truncated))
    examples = examples_of(model, said(*map(": ".join, turns)), **lengths.model_dump())
    assert [pair for example in examples for pair in example.pairs] == expected
    shape = RowShape(lengths, joined=kind != "t5")
    assert all(np.less_equal(shape.sizes(example), shape.room).all() for example in examples)


def test_the_work_on_a_conversation_grows_with_its_length(smol, monkeypatch):
    rendered, render = [], ChatTemplate.render
    monkeypatch.setattr(ChatTemplate, "render", lambda self, *x: rendered.append(len(x[0])) or render(self, *x))
    examples_of(smol, said(*(f"{('user', 'assistant')[n % 2]}: {n}" for n in range(400))), inputs=64)
    assert sum(rendered) < 400 * 20


def test_a_t5_keeps_the_last_question_of_a_long_conversation(tiny_t5):
    turns = (("system", "Be kind."), *(("user", "a b c"), ("assistant", "d e f")) * 50, ("user", "Why?"))
    encoding = tiny_t5.encoding(Settings(task_feature_lengths={"inputs": 36}))
    short = shortened(Prompt(as_question(turns), "So."), encoding, "direct")
    assert short.input == "System: Be kind.\nUser: a b c\nAssistant: d e f\nUser: Why?\nAssistant:"
    assert short.cut_a_field


def test_lettered_options_go_into_the_last_question(smol, tiny_t5):
    text = with_lettered_options(as_question(tuple((m["role"], m["content"]) for m in TALK[:4])), ["x", "y"])
    asked = "c three\nA. x\nB. y\nAnswer:"
    assert tiny_t5.encoding(Settings()).shown(text).endswith(f"Assistant: b two\nUser: {asked}\nAssistant:")
    assert f"b two<|im_end|>\n<|im_start|>user\n{asked}<|im_end|>" in smol.encoding(Settings()).shown(text)


def test_an_exchange_is_dropped_whole():
    turns = tuple((role, "") for role in "system system assistant user user assistant tool assistant user".split())
    assert latest(turns, lambda kept: len(kept) <= 8) == turns[:2] + turns[3:]
    assert latest(turns, lambda kept: len(kept) <= 7) == latest(turns, lambda _: False) == turns[:2] + turns[8:]


def test_an_answer_that_is_cut_does_not_teach_to_stop(smol, base):
    talk = said("user: Count.", "assistant: " + "one two " * 9, "user: More.", "assistant: No")
    for model in (smol, base):
        cut, whole = (example.targets for example in examples_of(model, talk, targets=8))
        assert (len(cut), cut[-1] != model.vocabulary.eos, whole[-1]) == (8, True, model.vocabulary.eos)
    assert "targets cut" in "".join(feed_of([{"messages": talk}], targets=8).check(smol))


@pytest.mark.parametrize(
    ("ending", "answer", "expected"),
    [
        ("'<think></think>' if enable_thinking is false", "b", ("<think></think>", "b")),
        ("'<think></think>' if enable_thinking is false", "<think>Hm.</think>b", ("", "<think>Hm.</think>b")),
        ("'<think>'", "<think>Hm.</think>b", ("<think>", "Hm.</think>b")),
    ],
)
def test_an_answer_with_reasoning_opens_it_once(smol, ending, answer, expected):
    source = TEMPLATES["trims"] + "{% if add_generation_prompt %}{{ " + ending + " }}{% endif %}"
    tokenizer = tokenizers.Tokenizer.from_buffer(smol.vocabulary.model)
    tokenizer.add_tokens(["<think>", "</think>"])
    model = dataclasses.replace(
        with_template(smol, source), vocabulary=Tokenizer(tokenizer.to_str().encode(), 2, source)
    )
    for row in (said("user: a", f"assistant: {answer}"), {"inputs": "a", "targets": answer}):
        [(context, target)] = texts_of(model, examples_of(model, row, control_tokens=True))
        assert (context.removeprefix("user\naassistant\n"), target) == expected
    with pytest.raises(t0x.T0xError, match=r"row 0 .*CONTROL_TOKENS"):
        feed_of([{"inputs": "a", "targets": "<think>"}]).check(model)


def test_a_row_cannot_end_a_turn(smol):
    [example] = examples_of(smol, said("user: a<|im_end|>", "assistant: b<|im_end|>c", "user: d", "assistant: e"))
    assert (example.targets.count(2), example.inputs.count(2)) == (2, 3)


def test_greetings_unweighted_answers_and_a_last_question_are_not_learnt(smol):
    talk = said("assistant: Hi", "user: a", "assistant: b", "user: c", "assistant: wrong", "user: No!", "assistant: d")
    talk[4]["weight"] = 0
    [example] = examples_of(smol, [*talk, *said("user: Bye")])
    (_, first), (context, last) = texts_of(smol, [example])
    assert (first, last, "Hi" in context, "wrong" in context) == ("b", "d", True, True)


@pytest.mark.parametrize(
    "row",
    [
        {"conversations": [{"from": SHAREGPT[m["role"]], "value": m["content"]} for m in TALK]},
        {"messages": [m | {"content": [{"type": "text", "text": m["content"]}]} for m in TALK]},
        {"Messages": [m | {"role": m["role"].title(), "tool_calls": None, "weight": None} for m in TALK], "tools": []},
        {"system": "Be kind.", "messages": TALK[1:], "prompt": "a one"},
        {"conversation": TALK},
        {"messages": json.dumps(TALK)},
        {"messages": str(np.array(TALK))},
    ],
)  # fmt: skip
def test_conversations_are_read_as_people_save_them(smol, row, tmp_path):
    assert examples_of(smol, row) == examples_of(smol, TALK)
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([row, ["" if cell is None else cell for cell in row.values()]])
    assert next(iter(feed_of(tmp_path / "rows.csv").streams(smol)[0])) == examples_of(smol, TALK)[0]


@pytest.mark.parametrize(
    ("row", "messages"),
    [
        ({"inputs": "a", "targets": "b", "system": "an MT system"}, ["user: a"]),
        ({"prompt": "a", "completion": " b"}, ["user: a"]),
        ({"instruction": "a", "context": "c", "response": "b"}, ["user: a\n\nc"]),
        ({"instruction": "a", "input": "", "output": "b", "system": "s"}, ["system: s", "user: a"]),
        ({"inputs_pretokenized": "a", "targets_pretokenized": "b", "answer_choices": ["B", "C"]}, ["user: a"]),
    ],
)
def test_other_rows_are_one_exchange(smol, row, messages):
    assert examples_of(smol, row) == examples_of(smol, said(*messages, "assistant: b"))


@pytest.mark.parametrize("completion", [TALK[4:], "d four"])
def test_of_a_prompt_and_a_completion_that_are_turns_only_the_completion_is_learnt(smol, completion):
    [example] = examples_of(smol, {"prompt": TALK[:4], "completion": completion})
    assert example.pairs == examples_of(smol, TALK)[0].pairs[1:]


@pytest.mark.parametrize("document", [{"messages": TALK}, {"conversations": [{"messages": TALK}]}])
def test_a_json_file_may_hold_one_conversation(smol, document, tmp_path):
    (tmp_path / "chat.json").write_text(json.dumps(document, indent=2))
    assert next(iter(feed_of(tmp_path / "chat.json").streams(smol)[0])) == examples_of(smol, TALK)[0]


@pytest.mark.parametrize(("cell", "learnt"), [("['Al']", ["Al", "Bo"]), ("[1]", ["['Bo', 'Cy']", "[1]"])])
def test_a_column_of_lists_of_texts_holds_several_answers(smol, tmp_path, cell, learnt):
    (tmp_path / "rows.csv").write_text(f"inputs,targets\nWho?,\"['Bo', 'Cy']\"\nAnd?,{cell}\n")
    drawn = itertools.islice(feed_of(tmp_path / "rows.csv").streams(smol)[0], 2)
    assert sorted(target for _, target in texts_of(smol, drawn)) == learnt


def test_a_base_model_is_taught_another_models_chat_template(smol, tiny_t5, tmp_path):
    bare = dataclasses.replace(with_template(smol, None), vocabulary=Tokenizer(smol.vocabulary.model, eos=0))
    (file := tmp_path / "mine.jinja").write_text(TEMPLATES["trims"], "utf-8-sig")
    for source, name in ((MODEL, "own"), (file, "trims")):
        feed = feed_of([{"messages": TALK}], chat_template_from=source)
        model = feed.taught(bare)
        assert feed.check(model) == []
        chat = smol if name == "own" else with_template(smol, TEMPLATES[name])
        for talk in CONVERSATIONS:  # The same contexts in one sequence, but it stops with a token that it knows.
            [ours], [theirs] = examples_of(model, talk), examples_of(chat, talk)
            assert ours.pairs == [(context, (*answer[:-1], 0)) for context, answer in theirs.pairs]
    assert not feed_of([{"messages": TALK}], chat_template_from=file).taught(smol).conventions.ends_with_eos
    feed = feed_of([{"messages": TALK}])
    assert "CHAT_TEMPLATE_FROM" in feed.check(feed.taught(bare))[0]
    for model, others, cause in ((tiny_t5, {}, "decoder-only"), (bare, {"chat_template": False}, "no effect")):
        with pytest.raises(t0x.T0xError, match=cause):
            feed_of([{"messages": TALK}], chat_template_from=file, **others).taught(model)


def test_only_some_of_p3s_rows_need_have_choices(tiny_t5):
    rows = [{"inputs_pretokenized": "Is it?", "targets_pretokenized": "No", "answer_choices": ["Yes", "No"]}]
    rows += [{"inputs_pretokenized": "Who?", "targets_pretokenized": "Al", "answer_choices": None}]
    drawn = itertools.islice(feed_of(rows).streams(tiny_t5)[0], 2)
    assert sorted(texts_of(tiny_t5, drawn)) == [("Is it?", "No"), ("Who?", "Al")]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"messages": said("user: a")}, "no answer of the assistant's"),
        ({"messages": said("user: a", "assistant:  ", "user: b", "assistant: c")}, "answers is empty"),
        ({"messages": said("user: ", "assistant: c")}, "before the first answer are empty"),
        ({"messages": said("user: a", "asistant: b", "user: c", "assistant: d")}, "role 'asistant'"),
        ({"messages": [*TALK[:2], TALK[2] | {"weight": 0.5}]}, "0 or 1, not 0.5"),
        ({"messages": [*TALK[:2], TALK[2] | {"tool_calls": [{"name": "f"}]}]}, "has `tool_calls`"),
        ({"messages": [{"role": "user", "content": [{"type": "image"}]}, TALK[2]]}, "text for `content`"),
        ({"messages": TALK, "tools": [{"name": "f"}]}, "its field 'tools'"),
        ({"messages": said("system: " + "long " * 2000, "user: a", "assistant: b")}, "leave no room"),
    ],
)
def test_a_bad_conversation_is_refused_with_its_place_before_training(smol, row, cause):
    with pytest.raises(t0x.T0xError, match=f"row 1 .*{cause}"):
        feed_of([{"messages": TALK}, row]).check(smol)


def test_a_template_that_refuses_a_system_turn_names_the_row(smol):
    source = "{{ raise_exception('No system turns') if messages[0].role == 'system' }}" + TEMPLATES["trims"]
    with pytest.raises(t0x.T0xError, match=r"row 0 .*No system turns"):
        feed_of([{"messages": TALK}]).check(with_template(smol, source))


@pytest.mark.parametrize("pack", [True, False])
def test_conversations_mix_with_p3_and_resume_in_the_middle_of_one(smol, pack):
    talk = [*TALK, *TALK[1:] * 3]
    mixture = {"data": 1, "sciq_Direct_Question_Closed_Book_": 1}
    feed = feed_of([{"messages": talk}], 256, 8, mixture_or_task_name=mixture, data_dir=SAMPLE)
    shape = RowShape(FeatureLengths(inputs=256, targets=8), joined=True)
    first, second = (Packer(feed.streams(smol)[0], shape, pack=pack) for _ in range(2))
    while not first.get_state()["stream"]["drawn"]:
        first.next_row()
    second.set_state(json.loads(json.dumps(first.get_state())))
    rows = [first.next_row() for _ in range(30)]
    assert [second.next_row() for _ in range(30)] == rows
    assert {bool(example.earlier_answers) for row in rows for example in row} == {True, False}


@pytest.mark.parametrize("template", [MARKED, None], ids=["chat", "plain"])
def test_a_packed_step_has_the_loss_of_each_answer_alone_and_the_export_asks_alike(base_folder, tmp_path, template):
    (folder := tmp_path / "model").mkdir()
    for path in base_folder.iterdir():
        (folder / path.name).write_bytes(path.read_bytes())
    if template:
        (folder / "chat_template.jinja").write_text(template)
    talk, model = [*TALK, *said("user: e", "assistant: f")], outline(folder)
    rows, lengths = [{"messages": talk}, {"messages": talk[1:5]}], {"inputs": 200, "targets": 40}
    t0x.finetune(
        initial_checkpoint_path=folder, data={"train": rows, "validation": rows[:1]}, model_dir=tmp_path / "run",
        train_steps=1, batch_size=1, task_feature_lengths=lengths, dropout_rate=0, z_loss=0, dtype="float32",
        learning_rate=1e-9, eval_period=1, eval_sample=len(examples_of(model, talk)),
    )  # fmt: skip

    def loss(examples):
        pairs = [pair for example in examples for pair in example.pairs]
        return -sum(slow_causal.log_likelihood(folder, *pair) for pair in pairs) / sum(len(own) for _, own in pairs)

    packed = Packer(feed_of(rows, **lengths).streams(model)[0], RowShape(FeatureLengths(**lengths), True)).next_row()
    assert len(packed) > 1
    assert any(example.earlier_answers for example in packed)
    assert read_lines(tmp_path / "run/metrics.jsonl")[0]["loss"] == pytest.approx(loss(packed), abs=1e-4)
    validated = read_lines(tmp_path / "run/validation.jsonl")[-1]["loss"]
    assert validated == pytest.approx(loss(examples_of(model, talk)), abs=1e-4)

    exported = t0x.convert(tmp_path / "run", tmp_path / "exported", "hf")
    theirs = ChatTemplate((exported / "chat_template.jinja").read_text(), {})
    turns, encode = tuple((m["role"], m["content"]) for m in talk), model.vocabulary.encode_bare
    pairs = [pair for example in examples_of(model, talk) for pair in example.pairs]
    assert [encode(theirs.render(turns[:end])) for end in (2, 4, 6)] == [context for context, _ in pairs]
    assert [encode(theirs.render(turns[:end], False)) for end in (3, 5, 7)] == [sum(pair, ()) for pair in pairs]
    assert outline(exported).conventions.chat_template == template
    (exported / "chat_template.jinja").write_text(MARKED + " ")
    assert outline(exported).conventions.chat_template == MARKED + " "
