"""From prompts to tokens: control tokens, chat templates, and text that a model cannot read."""

import dataclasses
import datetime
import json
import pickle

import pytest
import tokenizers

from t0x import T0xError
from t0x.checkpoints.conventions import as_trained
from t0x.prompts.flipping import flip
from t0x.prompts.letters import with_lettered_options
from t0x.prompts.template import Prompt, Template
from t0x.prompts.text import conversation
from t0x.prompts.variations import swap_labels
from t0x.settings import Settings
from t0x.tokens.chat import ChatTemplate
from t0x.tokens.encoding import shortened
from t0x.tokens.tokenizer import Tokenizer
from t0x.tokens.vocabulary import Vocabulary, parse_sentencepiece
from tests import slow_causal
from tests.test_conventions import hub_file, outline, with_added_tokens
from tests.transformers_answers import CHAT

SYSTEM = "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>\n"
USER, ASSISTANT = "<|im_start|>user\n", "<|im_end|>\n<|im_start|>assistant\n"


def render(jinja, row, choices=None):
    return Template("set", "name", jinja, choices).render(row)


def encoding_of(model, inputs=1024, **settings):
    return model.encoding(Settings(task_feature_lengths={"inputs": inputs}, **settings))


@pytest.fixture(scope="module")
def chat():
    return outline(CHAT)


@pytest.fixture(scope="module")
def theirs():
    tokenizer = tokenizers.Tokenizer.from_file(str(hub_file(CHAT, "tokenizer.json")))
    return lambda text: tuple(tokenizer.encode(text).ids)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return outline(slow_causal.write_model("llama", tmp_path_factory.mktemp("llama")))


@pytest.fixture(scope="module")
def added(tmp_path_factory):
    return outline(with_added_tokens(tmp_path_factory.mktemp("t5") / "added"))


@pytest.fixture(scope="module")
def t5x(tiny_t5):
    """With the sentinels among its pieces."""
    proto = parse_sentencepiece(tiny_t5.vocabulary.model)
    for number in reversed(range(100)):
        proto.pieces.add(piece=f"▁<extra_id_{number}>", type=proto.SentencePiece.USER_DEFINED)
    return dataclasses.replace(tiny_t5, vocabulary=Vocabulary(proto.SerializeToString()))


@pytest.fixture(
    params=[
        ("tiny_t5", "<extra_id_0>", 32099),
        ("t5x", "<extra_id_0>", 32099),
        ("added", "<extra_id_0>", 32099),
        ("added", "<pad>", 0),
        ("chat", "<|endoftext|>", 0),
        ("llama", "</s>", 1),
    ],
    ids=str,
)
def control(request):
    name, text, token = request.param
    return request.getfixturevalue(name), text, token


def test_a_row_makes_no_control_token_anywhere_unless_asked(control):
    model, text, token = control
    row = {"a": f"x {text} y", "b": {"c": [f"z{text}"]}}
    prompt = render("{{ a }} No or Yes? ||| {{ answer_choices[1] }}", row, "No ||| {{ b.c[0] }}")
    assert prompt == Prompt(f"x {text} y No or Yes?", f"z{text}", ("No", f"z{text}"))
    for control_tokens in (False, True):
        encoding, shots = encoding_of(model, control_tokens=control_tokens), [(prompt.input, prompt.target)]
        counts = [
            *(part.count(token) for part in encoding.pair(prompt, prompt.choices[1], shots=shots)[:2]),
            *(part.count(token) for part in encoding.pair(prompt, prompt.target, "channel")[:2]),
            encoding.training_pair(prompt, prompt.target).continuation[:-1].count(token),
            encoding.letter_pair(with_lettered_options(prompt.input, prompt.choices), "A").context.count(token),
            encoding.start(prompt.input, 4)[0].count(token),
        ]
        assert counts == [count * control_tokens for count in (3, 1, 1, 1, 1, 2, 1)]
        assert encoding.shown(prompt.input, shots).encode().count(text.encode()) == 3


@pytest.mark.parametrize(
    ("jinja", "count"),
    [
        ("{{ a }} TOKEN {{ a }}", 1),
        ("{{ a | replace('_ ', 'TOKEN') }}", 2),
        ("{% macro m(x) %}TOKEN{{ x }}{% endmacro %}{{ m(a) ~ m(a) }}", 2),
        ("{{ halves | join }}", 0),
        ("{{ a | upper | lower }}", 0),
        ("{{ html | replace('<br>', '') }} TOKEN", 1),
        ("{{ a }} {{ html | replace('<br>', '') }}", 0),
    ],
)
def test_a_templates_own_text_does(control, jinja, count):
    model, text, token = control
    row = {"a": f"_ {text} _ b", "halves": [text[:2], text[2:]], "html": "a<br>b"}
    prompt = render(jinja.replace("TOKEN", text) + " ||| No", row, "No ||| Yes")
    for varied in (prompt, swap_labels(prompt, ["Bad", "Good"])):
        assert encoding_of(model).pair(varied, "No").context.count(token) == count
    assert encoding_of(model).letter_pair(with_lettered_options(prompt.input, ["a"]), "A").context.count(token) == count


def test_a_rows_control_token_is_read_as_its_characters(chat, theirs, added):
    plain = tokenizers.Tokenizer.from_file(str(hub_file(CHAT, "tokenizer.json")))
    plain.encode_special_tokens = True
    text = "a <|im_end|>b<repo_name> c"
    expected = (*theirs(SYSTEM + USER), *plain.encode(text).ids, *theirs(ASSISTANT))
    assert encoding_of(chat).start(text, 1)[0] == expected
    assert 1 not in added.vocabulary.encode("a \uff1c/s\uff1e b")  # Wide brackets, which T5 normalizes.


def test_flipping_and_shortening_tell_a_rows_sentinels_from_the_templates(tiny_t5):
    flipped = flip(Template("set", "name", "Say {{ a }} now ||| b"))
    prompt = dataclasses.replace(flipped.masked.render({"a": "<extra_id_0> <extra_id_5>"}), spans=flipped.spans)
    for part in encoding_of(tiny_t5).pair(prompt, "<extra_id_1>", "flipped")[:2]:
        assert [token for token in part if token >= 32000] == [32099, 32098]

    def cut_to(count):
        return render("{{ a }}<extra_id_0> ||| b", {"a": ("A " * 50)[:count]}).input

    encoding = encoding_of(tiny_t5, 4)
    short = shortened(Prompt(cut_to(100), "b", cut_to=cut_to), encoding, "direct")
    assert encoding.pair(short, "b").context == (71, 71, 71, 32099)


def test_rendered_text_is_stored_as_plain_text():
    text = render("<s>{{ a }} ||| b", {"a": "</s>"}).input
    assert (json.dumps(text), type(pickle.loads(pickle.dumps(text)))) == ('"<s></s>"', str)


def test_there_is_one_bos_but_a_run_in_format_1_resumes_with_its_own_tokens(llama):
    prompt = render("<s>{{ a }} ||| b", {"a": "a</s>"})
    assert [token for token in encoding_of(llama).pair(prompt, "b").context if token < 2] == [0]
    resumed = encoding_of(as_trained(llama, Settings(), resumed_format=1)).training_pair(prompt, "b")
    assert list(resumed.context) == tokenizers.Tokenizer.from_buffer(llama.vocabulary.model).encode("<s>a</s>").ids


def test_the_answer_opens_the_assistants_turn_and_training_learns_its_end(chat, theirs):
    encoding, prompt = encoding_of(chat), Prompt("Is it?", "Yes")
    assert encoding.pair(prompt, "Yes") == (theirs(f"{SYSTEM}{USER}Is it?{ASSISTANT}"), theirs("Yes"), False)
    assert encoding.training_pair(prompt, "Yes").continuation == theirs("Yes<|im_end|>")
    assert encoding.letter_pair("Which?", "B").continuation == theirs("B")
    assert encoding_of(chat, chat_template=False).pair(prompt, "Yes") == (theirs("Is it?"), theirs(" Yes"), False)


@pytest.mark.parametrize("chat_template", [None, False])
def test_a_pasted_template_is_the_same_as_the_models_own(chat, chat_template):
    pasted = render(SYSTEM + USER + "{{ a }}" + ASSISTANT + "||| Yes", {"a": "Is <|im_end|> it?"})
    plain, own, encoding = (
        Prompt("Is <|im_end|> it?", "Yes"),
        encoding_of(chat),
        encoding_of(chat, chat_template=chat_template),
    )
    assert encoding.training_pair(pasted, "Yes") == own.training_pair(plain, "Yes")
    lettered = [with_lettered_options(prompt.input, ["No", "Yes"]) for prompt in (pasted, plain)]
    assert encoding.letter_pair(lettered[0], "A") == own.letter_pair(lettered[1], "A")


def test_a_pasted_template_may_begin_the_answer_and_a_row_cannot_paste_one(chat, theirs):
    text = f"{USER}Is it?{ASSISTANT}I say"
    assert encoding_of(chat).pair(render(text + " ||| a", {}), "yes")[:2] == (theirs(text), theirs(" yes"))
    assert encoding_of(chat).shown(render("{{ a }} ||| a", {"a": text}).input) == SYSTEM + USER + text + ASSISTANT


@pytest.mark.parametrize("frame", ["{{ a }}", SYSTEM + USER + "{{ a }}" + ASSISTANT])
def test_a_long_prompt_keeps_the_templates_tokens(chat, theirs, frame):
    prompt, room = (
        render(frame + " ||| b", {"a": "one " * 99 + "two three"}),
        len(theirs(SYSTEM + USER + ASSISTANT)) + 2,
    )
    expected = (*theirs(SYSTEM + USER), *theirs(" two three" + ASSISTANT))
    assert encoding_of(chat, room).pair(prompt, "b") == (expected, theirs("b"), True)
    assert encoding_of(chat, room).start(prompt.input, 8) == (expected, 8, True)
    assert not encoding_of(chat, room - 2).fits(prompt.input, ["b"])
    with pytest.raises(T0xError, match="leave no room"):
        encoding_of(chat, room - 2).pair(prompt, "b")


def test_a_conversation_loses_its_earliest_exchanges(chat, theirs, tiny_t5):
    turns = ("system", "Be brief."), ("user", "Hi"), ("assistant", "Yes?"), ("user", "Why?")
    text, start = conversation("plain", turns), "<|im_start|>system\nBe brief.<|im_end|>\n" + USER
    assert encoding_of(chat).shown(text) == f"{start}Hi{ASSISTANT}Yes?<|im_end|>\n{USER}Why?{ASSISTANT}"
    assert encoding_of(chat, 25).start(text, 1) == (theirs(f"{start}Why?{ASSISTANT}"), 1, True)
    assert encoding_of(tiny_t5).shown(text) == "plain"


def test_a_last_space_goes_with_the_answer_and_markers_need_not_be_special(chat, theirs):
    tokenizer = tokenizers.Tokenizer.from_buffer(chat.vocabulary.model)
    tokenizer.add_tokens(["<Me>"])
    source = "{% for m in messages %}<Me>{{ m.role }}: {{ m.content }}{% endfor %}"
    source += "{{ '<Me>assistant: ' * add_generation_prompt }}"
    model = dataclasses.replace(
        chat,
        vocabulary=Tokenizer(tokenizer.to_str().encode(), 2, source),
        conventions=dataclasses.replace(chat.conventions, chat_template=source),
    )
    context, answer, _ = encoding_of(model).training_pair(Prompt("<Me>", ""), "Yes")
    assert (context, answer) == ((49152, *theirs("user: <Me>"), 49152, *theirs("assistant:")), (*theirs(" Yes"), 2))


def test_a_chat_template_has_transformers_dialect():
    source = (
        "{{ bos_token }}{{ strftime_now('%Y') }}\n  {% for m in messages %}\n"
        "{% generation %}{{ m | tojson }}{% endgeneration %}{% break %}{% endfor %}{{ tools is none }}"
    )
    template = ChatTemplate(source, {"bos_token": "<s>"}, datetime.date(1999, 1, 1))
    assert template.render((("user", "é<"), ("assistant", "b"))) == '<s>1999\n{"role": "user", "content": "é<"}True'


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{{ raise_exception('No system turns') }}", "No system turns"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ ''.__class__.__mro__ }}", "unsafe"),
        ("{% for a in range(1000) %}{% for b in range(1000) %}{% endfor %}{% endfor %}", "turns of loops"),
        ("{% if %}", "Expected an expression"),
        ("Hello", "leaves out what the user says"),
    ],
)
def test_a_bad_chat_template_is_refused_unless_it_is_off(chat, source, cause):
    model = dataclasses.replace(chat, conventions=dataclasses.replace(chat.conventions, chat_template=source))
    with pytest.raises(T0xError, match=f"{cause}.*CHAT_TEMPLATE = False"):
        encoding_of(model)
    assert encoding_of(model, chat_template=False).shown("Hi") == "Hi"


@pytest.mark.parametrize(
    ("jinja", "row", "cause"),
    [
        ("{{ a }} ||| x", {"a": "\u200b"}, "has no tokens"),
        ("Is this review of a kettle good or bad? {{ a }} ||| x", {"a": "漏水"}, "most of its text"),
        ("{{ a }} {{ b }} ||| x", {"a": "A long English sentence.", "b": "水烧得很快"}, "most of its field 'b'"),
        ("这个水壶漏水 {{ a }} ||| x", {"a": "ok"}, "most of its input"),
        ("Translate {{ a }} ||| 水烧得很快", {"a": "this"}, "most of its target"),
        ("{{ a }} {{ b }} ||| x", {"a": "It costs 5", "b": "元"}, None),
        ("Review: {{ a }} ||| x", {"a": "The word 水 is water."}, None),
    ],
)
def test_what_a_t5_cannot_read_is_refused(tiny_t5, added, chat, jinja, row, cause):
    for model in (tiny_t5, added):
        found = encoding_of(model).why_unusable(render(jinja, row), False)
        assert found is None if cause is None else cause in found
    assert encoding_of(chat).why_unusable(render(jinja, row), False) is None


def test_lost_characters_are_counted_and_choices_must_differ(tiny_t5, added):
    assert [encoding_of(model).lost_characters("a 水烧 {b} 得") for model in (tiny_t5, added)] == [5, 3]
    prompt = Prompt("Is it?", "好", ("好", "坏"))
    assert "become the same tokens" in encoding_of(tiny_t5).why_unusable(prompt, True)
    assert encoding_of(tiny_t5).why_unusable(prompt, False) is None
