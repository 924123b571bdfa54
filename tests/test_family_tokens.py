"""Each family's tokens and conventions, and adapters on the families whose names in transformers are unusual."""

import dataclasses
import itertools
import json
import string

import jax
import numpy as np
import pytest
import safetensors.numpy
import tokenizers

import t0x
from t0x.checkpoints.loading import read_model
from t0x.checkpoints.peft import write_peft
from t0x.models.adapters import ADAPTER_WEIGHTS
from t0x.models.adapting import fresh_adapter, merged
from t0x.models.model import Base
from t0x.models.weights import by_path, joined
from t0x.prompts.template import Prompt
from t0x.prompts.text import composed
from t0x.settings import FeatureLengths, Settings
from t0x.tasks.catalog import Role, datasets_with
from t0x.tasks.published_training import known_training
from t0x.tokens import unigram
from t0x.tokens.vocabulary import Vocabulary, parse_sentencepiece
from t0x.training.pipeline.prefix_lm import PrefixStream, read_corpus
from tests import family_values as values
from tests.support import SAMPLE, random_weights

BOS, EOS, UNUSED_0, START_OF_TURN, END_OF_TURN = 2, 1, 6, 106, 107
TEMPLATE = (
    "{% for turn in messages %}<start_of_turn>{{ turn.role }}\n{{ turn.content }}<end_of_turn>\n{% endfor %}"
    "{% if add_generation_prompt %}<start_of_turn>assistant\n{% endif %}"
)
CHARACTERS = string.printable.replace(" ", "▁")


def with_gemmas_tokenizer(kind, folder, chat_template=None, more_tokens=(), **changes):
    """Laid out as Gemma's is, but with a token for each character."""
    special, spare = ["<pad>", "<eos>", "<bos>", "<unk>"], [f"<unused{number}>" for number in range(100)]
    pieces = [*special, "<mask>", "<2mass>", *spare, "<start_of_turn>", "<end_of_turn>", *CHARACTERS]
    pieces += [f"filler{number}" for number in range(len(pieces), values.VOCAB)]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({x: n for n, x in enumerate(pieces)}, [], unk_token="<unk>"))
    tokenizer.normalizer, tokenizer.decoder = (
        tokenizers.normalizers.Replace(" ", "▁"),
        tokenizers.decoders.Replace("▁", " "),
    )
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("<bos> $A", special_tokens=[("<bos>", BOS)])
    tokenizer.add_tokens([tokenizers.AddedToken(text, normalized=False) for text in spare])
    tokenizer.add_special_tokens([*special, "<start_of_turn>", "<end_of_turn>", *more_tokens])
    tokenizer.save(str(values.write_model(kind, folder, **changes) / "tokenizer.json"))
    config = {"bos_token": "<bos>", "eos_token": "<eos>", "pad_token": "<pad>", "chat_template": chat_template}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def ids(text):
    return tuple(END_OF_TURN + 1 + CHARACTERS.index(character) for character in text.replace(" ", "▁"))


def test_gemma_starts_with_bos_and_a_token_past_its_embedding_is_ordinary_text(tmp_path):
    model = t0x.load_model(with_gemmas_tokenizer("gemma3", tmp_path, more_tokens=["<image>"]))
    pair = model.encoding(Settings(control_tokens=True)).pair(Prompt("a <image><eos>", ""), "b")
    assert pair[:2] == ((BOS, *ids("a <image>"), EOS), ids(" b"))


def test_a_token_that_the_chat_template_needs_must_be_in_the_embedding(tmp_path):
    with pytest.raises(t0x.T0xError, match=r"385 pieces.*only 384 rows"):
        t0x.load_model(with_gemmas_tokenizer("gemma3", tmp_path, "<image>" + TEMPLATE, ["<image>"]))


def test_eos_is_the_tokenizers_if_the_config_names_none(tmp_path):
    model = t0x.load_model(with_gemmas_tokenizer("qwen2", tmp_path, eos_token_id=None))
    assert model.encoding(Settings()).stop_tokens == {EOS}


def test_a_model_that_can_think_first_is_asked_for_its_answer_at_once(tmp_path):
    template = TEMPLATE + "{% if add_generation_prompt and enable_thinking is false %}Done thinking.{% endif %}"
    model = t0x.load_model(with_gemmas_tokenizer("qwen3", tmp_path, template))
    assert model.encoding(Settings()).shown("a").endswith("assistant\nDone thinking.")


def test_a_space_that_the_template_writes_before_every_answer_is_scored_and_learned_once(tmp_path):
    """As Mistral's does. Its prompt ends before the space."""
    template = "{% for x in messages %}{{ ('[%s]' if x.role == 'user' else ' %s<eos>') % x.content }}{% endfor %}"
    encoding = t0x.load_model(with_gemmas_tokenizer("mistral", tmp_path, template)).encoding(Settings())
    assert encoding.pair(Prompt("a", ""), "b")[:2] == encoding.letter_pair("a", "b")[:2] == (ids("[a]"), ids(" b"))
    assert encoding.turn_pair("a", "b")[:2] == (ids("[a]"), (*ids(" b"), EOS))


@pytest.mark.parametrize(
    ("name", "stop", "is_chat"),
    [
        ("Qwen2.5-0.5B", EOS, False),
        ("Qwen3-8B-Base", EOS, False),
        ("Qwen3-8B", EOS, True),
        ("Qwen2.5-0.5B-Instruct", EOS, True),
        ("Qwen2.5-0.5B", values.VOCAB, True),  # Tuned from the base model, so it stops at the end of a turn.
    ],
)
def test_qwens_base_models_are_asked_in_plain_text_although_they_have_a_template(name, stop, is_chat, tmp_path):
    folder = with_gemmas_tokenizer(
        "qwen2", tmp_path / name, TEMPLATE, ["<|im_end|>"], eos_token_id=stop, vocab_size=385
    )
    model = read_model(folder, Settings(), None)
    assert model.encoding(Settings()).settings_used["chat_template"] == is_chat
    assert model.encoding(Settings(chat_template=True)).shown("a").startswith("<start_of_turn>")


def test_t5gemmas_input_has_bos_and_its_target_does_not(tmp_path):
    model = t0x.load_model(with_gemmas_tokenizer("t5gemma", tmp_path))
    encoding = model.encoding(Settings(task_feature_lengths={"inputs": 4, "targets": 3}))
    assert encoding.pair(Prompt("ab", ""), "cd") == ((BOS, *ids("ab")), (*ids("cd"), EOS), False)
    assert encoding.pair(Prompt("ab", ""), "cde") == ((BOS, *ids("ab")), (*ids("cd"), EOS), True)
    assert encoding.pair(Prompt("ab", ""), "cd", "channel") == ((BOS, *ids("cd"), EOS), (*ids("ab"), EOS), False)
    assert encoding.letter_pair("abcde", "A") == ((BOS, *ids("cde")), ids("A"), True)
    assert encoding.answer_tokens("ab", "cd") == encoding.as_seen("cd") == ids("cd")


def test_t5gemma_flips_with_spare_tokens_which_a_row_cannot_make(tmp_path):
    model = t0x.load_model(with_gemmas_tokenizer("t5gemma", tmp_path))
    row = "<unused1><extra_id_1>"
    prompt = Prompt(composed("<extra_id_0>{}<extra_id_1>".format, row), "", ("no",), spans=("a", "b"))
    context, target, _ = model.encoding(Settings()).pair(prompt, "no", "flipped")
    instance = (BOS, *ids("input:"), UNUSED_0, *ids(row), UNUSED_0 + 1)
    assert context[: len(instance)] == instance
    assert target == (UNUSED_0, *ids(" a"), UNUSED_0 + 1, *ids(" b"), EOS)
    assert model.vocabulary.decode(target).split() == ["a", "b"]


def test_every_segment_of_a_corpus_starts_with_t5gemmas_bos(tmp_path):
    vocabulary = read_model(with_gemmas_tokenizer("t5gemma", tmp_path), Settings(), None).vocabulary
    (corpus := tmp_path / "corpus.txt").write_text("abcdefgh\n")
    stream = PrefixStream(read_corpus(str(corpus)), vocabulary, FeatureLengths(inputs=6, targets=6), 0, input_eos=False)
    joined_again = [(*example.inputs, *example.targets) for example in itertools.islice(stream, 2)]
    assert joined_again == [(BOS, *ids("abcd"), EOS), (BOS, *ids("efgh"), EOS)]


def test_t5gemmas_encoder_reads_the_chat_template(tmp_path):
    model = t0x.load_model(with_gemmas_tokenizer("t5gemma", tmp_path, TEMPLATE))
    encoding = model.encoding(Settings())
    turns = (START_OF_TURN, *ids("user\nab"), END_OF_TURN, *ids("\n"), START_OF_TURN, *ids("assistant\n"))
    assert encoding.pair(Prompt("ab", ""), "cd") == (turns, ids("cd"), False)
    assert encoding.training_pair(Prompt("ab", ""), "cd").continuation == (*ids("cd"), END_OF_TURN)
    assert encoding.shared_targets == 0  # The encoder reads each turn of a conversation anew.
    assert model.encoding(Settings(chat_template=False)).pair(Prompt("ab", ""), "c").context == (BOS, *ids("ab"))
    with pytest.raises(t0x.T0xError, match="INPUT_EOS needs CHAT_TEMPLATE = False"):
        model.encoding(Settings(input_eos=True))
    with pytest.raises(t0x.T0xError, match="CHAT_TEMPLATE = False"):
        t0x.evaluate(model, "super_glue/rte", data_dir=SAMPLE, method="flipped")


def test_an_export_of_t5gemma_keeps_its_spare_tokens_names_and_starts_from_bos(tmp_path):
    folder = t0x.convert(with_gemmas_tokenizer("t5gemma", tmp_path / "in", TEMPLATE), tmp_path / "out", "hf")
    assert tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).encode("<unused0>").ids == [BOS, UNUSED_0]
    assert "extra_id" not in (folder / "tokenizer_config.json").read_text()
    assert json.loads((folder / "generation_config.json").read_text())["decoder_start_token_id"] == BOS
    assert t0x.load_model(folder).conventions.is_chat


def test_byt5_reads_bytes_and_so_does_its_export(tmp_path):
    folder = values.write_model("byt5", tmp_path / "in")
    characters = [*range(0x800), *range(0x800, 0xD000, 0x7FF), *range(0x10000, 0x110000, 0x3FFFF)]
    text = f" {''.join(map(chr, characters))}</s>"
    for model in map(t0x.load_model, [folder, t0x.convert(folder, tmp_path / "out", "hf")]):
        encoding = model.encoding(Settings(task_feature_lengths={"inputs": 8192, "targets": 8}))
        context, target, _ = encoding.pair(Prompt(text, ""), "é")
        assert (context, target) == ((*(byte + 3 for byte in text.encode()), 1), (0xC3 + 3, 0xA9 + 3, 1))
        assert model.vocabulary.decode([*context[:-1], 0xC3 + 3, 259]) == text  # Half a character, and a sentinel.
        assert model.vocabulary.encode("<extra_id_0>a<extra_id_99>") == (259, 100, 358)


def test_a_t5x_checkpoint_of_byt5_is_given_its_bytes_by_name(tmp_path):
    folder = t0x.convert(values.write_model("byt5", tmp_path / "in"), tmp_path / "t5x", "t5x")
    for file in folder.glob("tokenizer*"):
        file.unlink()
    with pytest.raises(t0x.T0xError, match="For ByT5, give `bytes`"):
        read_model(folder, Settings(), None).encoding(Settings())
    assert read_model(folder, Settings(vocabulary="bytes"), None).vocabulary.encode("é") == (0xC3 + 3, 0xA9 + 3)


@pytest.mark.parametrize("files", ["spiece.model", "spiece.model tokenizer.json", "tokenizer.json"])
def test_mt5s_last_pieces_are_its_sentinels_which_a_row_cannot_make(files, vocabulary_bytes, tmp_path):
    proto, folder = parse_sentencepiece(vocabulary_bytes), values.write_model("mt5", tmp_path, vocab_size=500)
    spec = unigram.as_spec(Vocabulary(vocabulary_bytes))
    for number in reversed(range(100)):
        proto.pieces.add(piece=f"▁<extra_id_{number}>")
    spec["model"]["vocab"] = [[piece.piece, piece.score] for piece in proto.pieces]
    spec["added_tokens"] = spec["added_tokens"][:3]
    contents = {"spiece.model": proto.SerializeToString(), "tokenizer.json": json.dumps(spec).encode()}
    for name in files.split():
        (folder / name).write_bytes(contents[name])
    prompt = Prompt(composed("<extra_id_0>{}<extra_id_1>".format, "a <extra_id_2>"), "", ("no",), spans=("a", "b"))
    context, target, _ = read_model(folder, Settings(), None).encoding(Settings()).pair(prompt, "no", "flipped")
    assert [token for token in context if token >= 400] == [token for token in target if token >= 400] == [499, 498]


def test_of_t0s_held_out_datasets_mt0_was_trained_on_wic():
    seen = set(known_training("bigscience/mt0-small"))
    assert seen & {dataset.name for dataset in datasets_with(Role.HELD_OUT)} == {"super_glue/wic"}
    assert {"piqa", "sciq", "super_glue/boolq"} <= seen
    assert not known_training("google/mt5-small")


@pytest.mark.parametrize("prefix", ["model.language_model", "language_model.model"])
def test_an_adapter_on_gemma_3_with_vision_loads_under_either_naming_without_its_vision_part(prefix, tmp_path):
    base = values.write_model("gemma3_with_vision", tmp_path / "base")
    shapes = {f"{prefix}.layers.1.self_attn.q_proj": (32, 64), "model.vision_tower.encoder.layers.0.mlp.fc1": (8, 8)}
    tensors = {
        f"base_model.model.{module}.lora_{letter}.weight": values.drawn(letter, shape)
        for module, (inputs, outputs) in shapes.items()
        for letter, shape in {"A": (2, inputs), "B": (outputs, 2)}.items()
    }
    safetensors.numpy.save_file(tensors, tmp_path / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 2, "base_model_name_or_path": str(base)}
    (tmp_path / "adapter_config.json").write_text(json.dumps(config))
    model = t0x.load_model(tmp_path)
    assert list(model.adapter.targets) == ["layers_1/query"]
    np.testing.assert_array_equal(model.params["layers_1"]["query"][ADAPTER_WEIGHTS]["b"], values.drawn("B", (64, 2)).T)


@pytest.mark.parametrize("adapter", [t0x.LoRA(), t0x.IA3()], ids=["lora", "ia3"])
@pytest.mark.parametrize("kind", ["gpt_neox", "t5gemma"])
def test_an_adapter_means_the_same_to_peft_as_when_merged(kind, adapter, tmp_path):
    """GPT-NeoX interleaves three of our layers in one module. PEFT's arithmetic is done here by hand."""
    base = t0x.load_model(values.write_model(kind, tmp_path / "base"))
    model = dataclasses.replace(base, adapter=adapter, base=Base(base.name, None))
    own = random_weights(jax.eval_shape(lambda: fresh_adapter(model.network(), jax.random.key(0))), 1)
    model = dataclasses.replace(model, params=joined(base.params, own))
    (tmp_path / "peft").mkdir()
    write_peft(model, tmp_path / "peft")
    t0x.convert(tmp_path / "peft", tmp_path / "merged", "hf")
    before, after = (safetensors.numpy.load_file(tmp_path / name / "model.safetensors") for name in ("base", "merged"))
    tensors = safetensors.numpy.load_file(tmp_path / "peft/adapter_model.safetensors")
    for name, weight in before.items():
        module = "base_model.model." + name.removesuffix(".weight")
        if (a := tensors.pop(f"{module}.lora_A.weight", None)) is not None:
            weight = weight + tensors.pop(f"{module}.lora_B.weight") @ a * adapter.alpha / len(a)
        if name.endswith(".weight"):
            np.testing.assert_allclose(after[name], weight * tensors.pop(f"{module}.ia3_l", 1), atol=1e-5)
    assert not tensors
    direct = jax.tree.map(np.asarray, by_path(merged(adapter, model.params)))
    for name, weight in model.family.write_weights(model.config, direct).items():
        np.testing.assert_allclose(after[name], weight, atol=1e-5)
