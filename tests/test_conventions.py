"""A model is asked as it was trained: reading its conventions, overriding them, storing them and exporting them."""

import dataclasses
import json
import random
import shutil
import string
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import tokenizers

import t0x
from t0x.checkpoints.loading import read_model
from t0x.prompts.template import Prompt
from t0x.settings import Settings
from t0x.tokens.conventions import Conventions
from t0x.tokens.vocabulary import Vocabulary, parse_sentencepiece, t5_vocabulary_file
from tests import slow_causal
from tests.support import ROOT, SAMPLE, TINY_RUN, write_huggingface
from tests.transformers_answers import ADDED_TOKENS, CHAT, FLAN, NEW_TOKENS, PYTHIA, ROWS, T5

TEMPLATE = {"name": "t", "jinja": "{{ text }} ||| {{ choices[0] }}", "answer_choices": "{{ choices | join('|||') }}"}
TURNS = "{% for m in messages %}<s>{{ m.role }}: {{ m.content }}</s>{% endfor %}"
TURNS += "{{ '<s>assistant:' * add_generation_prompt }}"


def outline(source, **settings):
    return read_model(source, Settings(**settings), None)


def hub_file(name, filename):
    return Path(huggingface_hub.hf_hub_download(name, filename))


def write_json(path, content):
    path.write_text(json.dumps(content))


def t5_folder(folder, *filenames):
    folder.mkdir()
    for filename in ("config.json", *filenames):
        (folder / filename).symlink_to(hub_file(T5, filename))
    return folder


def with_added_tokens(folder):
    """As transformers 5 saves one: with no SentencePiece model."""
    tokenizer = tokenizers.Tokenizer.from_file(str(hub_file(T5, "tokenizer.json")))
    tokenizer.add_tokens(ADDED_TOKENS)
    tokenizer.save(str(t5_folder(folder, "model.safetensors") / "tokenizer.json"))
    return folder


@pytest.mark.parametrize("name", [FLAN, T5, CHAT, PYTHIA])
def test_with_no_setting_a_model_and_its_export_answer_as_in_transformers(name, tmp_path):
    expected = json.loads((ROOT / "tests/transformers_answers.json").read_text())[name]
    source = with_added_tokens(tmp_path / "added") if name == T5 else name
    scorer = t0x.Scorer(t0x.load_model(source))
    ranked = t0x.evaluate(scorer, data=ROWS, templates=TEMPLATE)
    np.testing.assert_allclose([p.scores for p in ranked.predictions], expected["scores"], atol=2e-3, rtol=0)
    lengths = {"targets": NEW_TOKENS}
    generated = t0x.evaluate(scorer, data=ROWS, templates=TEMPLATE, method="generate", task_feature_lengths=lengths)
    assert [p.prediction for p in generated.predictions] == expected["texts"]
    shots = [(row["text"], row["choices"][0]) for row in ROWS[:2]]
    for model in (scorer.model, outline(t0x.convert(source, tmp_path / "export", "hf"))):
        assert list(model.encoding(Settings()).start(ROWS[2]["text"], 1, shots)[0]) == expected["tokens_after_shots"]


@pytest.mark.parametrize("files", [["tokenizer.json"], ["tokenizer.json", "spiece.model"], []])
def test_stock_tokens_are_sentencepieces_whichever_files_hold_them(tmp_path, files):
    stock, own = Vocabulary.from_file(t5_vocabulary_file()), outline(t5_folder(tmp_path / "t5", *files)).vocabulary
    pieces, generator = [*string.printable, *"é日ﬁ\u200b\u00a0½", "  ", "the", "</s>", "<extra_id_3>"], random.Random(0)
    texts = ["".join(generator.choices(pieces, k=30)) for _ in range(300)] + (SAMPLE / "README.md").read_text().split(
        "."
    )
    assert isinstance(own, Vocabulary)
    assert list(map(own.encode, texts)) == list(map(stock.encode, texts))
    assert [own.decode(stock.encode(text)) for text in texts] == [stock.decode(stock.encode(text)) for text in texts]


def test_sentinels_that_are_ordinary_pieces_stay_sentinels(tmp_path):
    """As in mT5."""
    folder, spec = t5_folder(tmp_path / "t5"), json.loads(hub_file(T5, "tokenizer.json").read_text())
    proto = parse_sentencepiece(hub_file(T5, "spiece.model").read_bytes())
    for entry in spec["model"]["vocab"][-100:]:
        entry[0] = proto.pieces.add(piece=f"▁{entry[0]}", type=proto.SentencePiece.USER_DEFINED).piece
    write_json(folder / "tokenizer.json", spec | {"added_tokens": spec["added_tokens"][:3]})
    (folder / "spiece.model").write_bytes(proto.SerializeToString())
    assert outline(folder).vocabulary.encode("A<extra_id_1>B") == (71, 32098, 272)


def test_a_bpe_sentencepiece_model_is_exported_as_it_is(tiny, tmp_path):
    proto = parse_sentencepiece(tiny.vocabulary.model)
    proto.trainer_spec.model_type = proto.trainer_spec.BPE
    source = write_huggingface(
        dataclasses.replace(tiny, vocabulary=Vocabulary(proto.SerializeToString())), tmp_path / "t5"
    )
    assert outline(t0x.convert(source, tmp_path / "hf", "hf")).vocabulary.model == proto.SerializeToString()


def test_tokens_added_beside_a_sentencepiece_model_are_used(tmp_path):
    folder = t5_folder(tmp_path / "t5", "spiece.model")
    write_json(folder / "added_tokens.json", {"}": 32101, "{": 32100})
    assert outline(folder).vocabulary.encode("A {B}") == (71, 32100, 272, 32101)
    write_json(folder / "added_tokens.json", {"{": 32005})
    with pytest.raises(t0x.T0xError, match=r"adds the token '\{' as number 32005"):
        outline(folder)


def test_the_stock_vocabulary_never_stands_in_for_another(tmp_path):
    folder = t5_folder(tmp_path / "t5")
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": "RobertaTokenizer"})
    with pytest.raises(t0x.T0xError, match="--vocabulary"):
        outline(folder).encoding(Settings())
    named = with_added_tokens(tmp_path / "added") / "tokenizer.json"
    assert outline(folder, vocabulary=named).vocabulary.encode("{") == (32100,)


@pytest.mark.parametrize(
    ("folder", "origin", "file", "input_eos"),
    [
        ("mine", None, None, True),
        ("T0_3B", ".", None, False),
        ("models--bigscience--T0pp/snapshots/0a1b", None, None, False),
        ("copy", "google/t5-xl-lm-adapt", None, False),
        ("copy", "google/t5-xl-lm-adapt", "trainer_state.json", True),
        ("flan-t5-xl", "google/t5-xl-lm-adapt", None, True),
        ("T0_3B-tuned", "google/t5-v1_1-xl", None, True),
    ],
)
def test_published_weights_are_known_by_name(tiny, tmp_path, folder, origin, file, input_eos):
    (tmp_path / folder).mkdir(parents=True)
    (write_huggingface(tiny, tmp_path / folder, {}, _name_or_path=origin) / (file or "README.md")).touch()
    model = outline(tmp_path / folder)
    assert model.conventions.input_eos == input_eos
    for given in (None, True, False):
        context = model.encoding(Settings(input_eos=given)).pair(Prompt("Yes", ""), "No").context
        assert (context[-1] == 1) == (input_eos if given is None else given)


@pytest.mark.parametrize(
    ("folder", "gin", "expected"),
    [
        ("t5_1_1_xl", "", Conventions(True)),
        ("t5_1_1_lm100k_xl", "", Conventions(False)),
        ("run", "import seqio_tasks\nMIXTURE_OR_TASK_NAME = 'flipped_train'", Conventions(False, "flipped")),
    ],
)
def test_a_bare_t5x_checkpoint_is_known_by_its_folder(tiny_folder, tmp_path, folder, gin, expected):
    checkpoint = t0x.convert(tiny_folder, tmp_path / folder / "checkpoint_7", "t5x")
    for file in checkpoint.glob("*.json"):
        file.unlink()
    (tmp_path / folder / "config.gin").write_text(gin)
    assert outline(checkpoint).conventions == outline(checkpoint.parent).conventions == expected


@pytest.mark.parametrize("input_eos", [True, False])
def test_a_run_and_its_exports_keep_how_it_was_trained(tiny, tmp_path, input_eos):
    start = write_huggingface(tiny, tmp_path / "start", feed_forward_proj="gated-silu")
    run = {"mixture_or_task_name": "sciq", "train_steps": 1, "eval_period": None, "input_eos": input_eos, **TINY_RUN}
    t0x.finetune(model_dir=tmp_path / "run", initial_checkpoint_path=start, **run)
    t0x.convert(t0x.convert(tmp_path / "run", tmp_path / "t5x", "t5x"), tmp_path / "hf", "hf")
    for model in map(outline, (tmp_path / name for name in ("run", "t5x", "hf"))):
        assert (model.conventions.input_eos, model.trained_on, model.config.activation) == (
            input_eos,
            ("sciq",),
            "silu",
        )
        assert model.vocabulary.model == tiny.vocabulary.model
    exported = tokenizers.Tokenizer.from_file(str(tmp_path / "hf/tokenizer.json")).encode("Yes<extra_id_1> No").ids
    assert exported == [*tiny.vocabulary.encode("Yes<extra_id_1> No"), *[1] * input_eos]
    (tmp_path / "hf/t0x.json").unlink()
    assert outline(tmp_path / "hf").conventions.input_eos == input_eos


@pytest.fixture
def chat_folder(tmp_path):
    (folder := tmp_path / "chat").mkdir()
    slow_causal.write_model("llama", folder)
    named = [{"name": "tools", "template": "?"}, {"name": "default", "template": TURNS}]
    write_json(folder / "tokenizer_config.json", {"chat_template": named, "bos_token": {"content": "<s>"}})
    write_json(folder / "generation_config.json", {"eos_token_id": [1, 7], "temperature": 0.6, "do_sample": True})
    return folder


@pytest.mark.parametrize("chat", [None, False])
def test_a_tuned_decoder_keeps_its_template_and_its_stop_tokens(chat_folder, tmp_path, chat):
    run = {"mixture_or_task_name": "sciq", "train_steps": 1, "eval_period": None, "chat_template": chat, **TINY_RUN}
    t0x.finetune(model_dir=tmp_path / "run", initial_checkpoint_path=chat_folder, **run)
    export = t0x.convert(tmp_path / "run", tmp_path / "hf", "hf")
    tuned = outline(tmp_path / "run")
    assert outline(export).conventions == dataclasses.replace(
        tuned.conventions, tokenizer_config={"bos_token": "<s>", "eos_token": "</s>"}
    )
    assert json.loads((export / "generation_config.json").read_text()) == tuned.conventions.generation_config
    assert (export / "chat_template.jinja").exists() == (chat is None)
    encoding, lines = tuned.encoding(Settings()), tuned.vocabulary.encode_bare("one\ntwo")
    assert encoding.shown("Hi") == ("Hi" if chat is False else "<s>user: Hi</s><s>assistant:")
    assert tuned.encoding(Settings(chat_template=True)).shown("Hi") != "Hi"
    assert not any(encoding.is_finished(lines[:count]) for count in range(1, len(lines)))
    assert (encoding.is_finished([*lines, 7]), encoding.answer([*lines, 7])) == (True, "one\ntwo")
    assert outline(chat_folder).encoding(Settings(chat_template=False)).answer(lines) == "one"


def test_settings_that_cannot_take_effect_are_refused(tiny, chat_folder, tmp_path):
    with pytest.raises(t0x.T0xError, match="no chat template"):
        tiny.encoding(Settings(chat_template=True))
    with pytest.raises(t0x.T0xError, match=r"as a tokenizer\.json"):
        outline(chat_folder, vocabulary=t5_vocabulary_file())
    with pytest.raises(t0x.T0xError, match="is for T5"):
        t0x.convert(chat_folder, tmp_path / "hf", "hf", input_eos=True)
    with pytest.raises(t0x.T0xError, match="'dtype'"):
        t0x.convert(chat_folder, tmp_path / "hf", "hf", dtype="bfloat16")


@pytest.fixture
def old_run(tmp_path):
    return shutil.copytree(ROOT / "tests/format_1/run", tmp_path / "run")


@pytest.mark.parametrize(("input_eos", "ending", "direction"), [(True, "", "direct"), (False, "_flipped", "flipped")])
def test_format_1_keeps_what_it_recorded(old_run, input_eos, ending, direction):
    described = json.loads((old_run / "model.json").read_text())
    described["run"]["settings"]["INPUT_EOS"] = input_eos
    described["run"]["data"]["tasks"] = [task + ending for task in described["run"]["data"]["tasks"]]
    write_json(old_run / "model.json", described)
    assert outline(old_run).conventions == Conventions(input_eos, direction, ends_answers=True)


@pytest.mark.parametrize("content", ['{"format": 1, "archit', "[]", '{"format": 1}', ""])
def test_a_damaged_description_is_named(old_run, content):
    (old_run / "model.json").write_text(content)
    with pytest.raises(t0x.T0xError, match=r"model\.json is damaged .* up to step \d"):
        t0x.load_model(old_run)


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_bytes(file.read_bytes()[:10])])
def test_a_damaged_checkpoint_names_the_last_good_step(old_run, damage):
    good = max((old_run / "checkpoints").iterdir(), key=lambda folder: int(folder.name))
    for step in ("98", "99"):
        for file in (shutil.copytree(good, old_run / "checkpoints" / step) / "params").rglob("d/*"):
            damage(file)
    with pytest.raises(t0x.T0xError, match=rf"^The checkpoint \S+/99 is damaged .* last good step is {good.name}:.*$"):
        t0x.load_model(old_run)


@pytest.mark.parametrize("line", ['{"step": 4, "lo', "[4]"])
def test_a_damaged_log_names_its_line(old_run, line):
    (old_run / "validation.jsonl").write_text(f'{{"step": 2}}\n{line}\n')
    with pytest.raises(t0x.T0xError, match=r"Line 2 of \S+validation\.jsonl is damaged.* last good step in it is 2"):
        t0x.load_model(old_run / "best")


@pytest.mark.parametrize("content", ['{"format": 1, "notes": "mine"}', "not JSON"])
def test_a_users_own_model_json_is_no_run(tiny, tmp_path, content):
    (write_huggingface(tiny, tmp_path) / "model.json").write_text(content)
    assert t0x.load_model(tmp_path).config == tiny.config
