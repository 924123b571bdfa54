"""How a model was trained to be asked."""

import datetime
from dataclasses import dataclass, field, replace
from typing import Any

from t0x.errors import T0xError
from t0x.settings import Settings
from t0x.tasks.task import Direction
from t0x.tokens.bos_encoding import BosEncoding, EncoderChatEncoding
from t0x.tokens.causal_encoding import CausalEncoding
from t0x.tokens.chat import ChatTemplate
from t0x.tokens.chat_encoding import ChatEncoding
from t0x.tokens.encoding import Encoding
from t0x.tokens.t5_encoding import T5Encoding
from t0x.tokens.tokenizer import AnyVocabulary, Tokenizer


@dataclass(frozen=True)
class Conventions:
    """How a model is asked when no setting says otherwise. Its tokenizer, which knows its BOS, is `Model.vocabulary`.

    They are read from a model's files, stored with a run, and exported with it.
    """

    input_eos: bool = False  # Whether a T5's input ends with EOS.
    direction: Direction = "direct"
    chat_template: str | None = None  # Its Jinja source.
    uses_chat_template: bool = True  # False for a model that has one, and was then tuned on plain text.
    chat_date: datetime.date | None = None  # For a template that prints today's: the day on which tuning began.
    stop_tokens: tuple[int, ...] = ()  # These end an answer, as do EOS and a chat template's end of turn.
    ends_answers: bool = False  # Whether a decoder was tuned to stop. If not, its answer to plain text is one line.
    has_plain_turns: bool = False  # Whether a decoder was tuned on conversations with no chat template.
    # For a base model that was taught a chat template: its answers end with EOS, and not with the template's marker.
    # Pretraining never taught it that marker, and a short run cannot teach it to write one.
    ends_with_eos: bool = False
    # What `transformers` keeps under these names, such as special tokens and sampling options. They go into exports.
    tokenizer_config: dict[str, Any] = field(default_factory=dict, hash=False)
    generation_config: dict[str, Any] = field(default_factory=dict, hash=False)
    # Set while a run in format 1 is resumed, whose rows made control tokens, and whose texts could have two BOS.
    resumes_format_1: bool = False

    @property
    def is_chat(self) -> bool:
        return bool(self.chat_template and self.uses_chat_template)

    def chat(self, **variables: Any) -> ChatTemplate | None:
        tokens = {name: value for name, value in self.tokenizer_config.items() if name.endswith(("_token", "_tokens"))}
        return ChatTemplate(self.chat_template, tokens | variables, self.chat_date) if self.chat_template else None

    def overridden(self, settings: Settings) -> "Conventions":
        """With what the settings say in place of the model's own."""
        if settings.chat_template and not self.chat_template:
            raise T0xError(
                "CHAT_TEMPLATE is True, but the model has no chat template. Training takes CHAT_TEMPLATE_FROM."
            )
        given = {"input_eos": settings.input_eos, "uses_chat_template": settings.chat_template}
        changes: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        return replace(self, **changes)


def make_encoding(
    name: str,
    vocabulary: AnyVocabulary | None,
    conventions: Conventions,
    settings: Settings,
    max_positions: int | None,
    has_decoder_bos: bool = False,
) -> Encoding:
    """`max_positions` is a decoder-only model's, and None for an encoder-decoder. T5Gemma `has_decoder_bos`."""
    if vocabulary is None:
        is_t5 = max_positions is None and not has_decoder_bos
        file, hint = "SentencePiece model or " * is_t5 + Tokenizer.FILE, " For ByT5, give `bytes`." * is_t5
        raise T0xError(
            f"{name} holds no vocabulary that t0x reads, and T5's own is not known to fit it. Name its "
            f"{file} with --vocabulary (VOCABULARY in gin).{hint}"
        )
    used, lengths = conventions.overridden(settings), settings.task_feature_lengths
    control_tokens = settings.control_tokens or used.resumes_format_1
    chat = used.chat(enable_thinking=False)  # Or Qwen 3 expects its reasoning where t0x puts the answer.
    if has_decoder_bos and used.is_chat:
        if settings.input_eos:
            raise T0xError("A chat template decides how the input ends, so INPUT_EOS needs CHAT_TEMPLATE = False.")
        return EncoderChatEncoding(chat, vocabulary, lengths, control_tokens, used.stop_tokens)
    if max_positions is None:
        kind = BosEncoding if has_decoder_bos else T5Encoding
        return kind(vocabulary, lengths, used.input_eos, control_tokens, used.stop_tokens)
    if used.input_eos:
        raise T0xError("An EOS on the input is for T5; a decoder-only model would take it for the end of the text.")
    if not isinstance(vocabulary, Tokenizer):
        raise T0xError(f"{name} is decoder-only, and needs a {Tokenizer.FILE}, not a SentencePiece model.")
    shared = vocabulary, lengths, max_positions, control_tokens, used.stop_tokens, used.ends_answers
    if chat:
        return ChatEncoding(chat, used.uses_chat_template, *shared, ends_with_eos=used.ends_with_eos)
    return CausalEncoding(*shared, as_format_1=used.resumes_format_1)
