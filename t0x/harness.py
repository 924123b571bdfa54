"""The back end of lm-evaluation-harness for `lm_eval --model t0x`. Importing this registers it."""

import contextlib
import hashlib
import itertools
import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import lm_eval.models  # noqa: F401 (the harness registers its own back ends only if it has none yet)
from lm_eval import utils
from lm_eval.api.model import TemplateLM
from lm_eval.api.registry import model_registry
from lm_eval.models.utils import normalize_gen_kwargs

import t0x
from t0x.checkpoints.loading import load_model
from t0x.errors import T0xError, unknown_name
from t0x.evaluation.evaluate import AnyModel
from t0x.models.model import Model
from t0x.ops.matmul import resolve_dtype
from t0x.runtime.progress import Progress
from t0x.scoring.decoding.base import Continuation, Decoding
from t0x.scoring.decoding_settings import DECODING_SETTINGS, DecodingSettings
from t0x.scoring.request import Request
from t0x.scoring.scorer import Scorer
from t0x.settings import Settings
from t0x.tokens.chat import ChatTemplate
from t0x.tokens.stopping import Stopping

_T5_LENGTH = 512
_MOST_NEW_TOKENS = 256
_REQUESTS_AT_ONCE = 16_384
_ARGUMENTS = ("pretrained", "dtype", "max_length", "vocabulary", "batch_tokens", "input_eos", "seed")
# The harness passes these itself. t0x packs its own batches, over all devices, and runs no code of a model's.
_IGNORED_ARGUMENTS = {"batch_size", "max_batch_size", "device", "trust_remote_code"}
# A task's options for generation are t0x's settings, under these names as well as their own.
_ALIASES = {"num_beams": "beams", "seed": "random_seed"}
_OPTIONS = (DECODING_SETTINGS - {"stop", "max_tokens", "decoding"}) | {"random_seed"}
_FOR_SAMPLING = ("temperature", "top_k", "top_p", "min_p", "random_seed")
# The values at which transformers' options change nothing.
_NEUTRAL = {
    "top_k": (0, -1), "min_p": (0,), "repetition_penalty": (1,), "no_repeat_ngram_size": (0,),
    "early_stopping": (False,), "num_return_sequences": (1,),
}  # fmt: skip


class T0xLM(TemplateLM):
    """Follows the harness, and not T0: a long input loses its start, and a chat template is applied only if asked."""

    def __init__(
        self,
        pretrained: AnyModel | None = None,
        dtype: str | None = None,
        max_length: int | None = None,
        vocabulary: str | None = None,
        batch_tokens: int | None = None,
        input_eos: bool | None = None,
        seed: int = 0,
        **others: Any,
    ) -> None:
        super().__init__()
        for name in others.keys() - _IGNORED_ARGUMENTS:
            raise unknown_name("model argument", name, _ARGUMENTS)
        for name, count in {"max_length": max_length, "batch_tokens": batch_tokens}.items():
            if count is not None and (type(count) is not int or count < 1):
                raise T0xError(f"{name} must be a positive whole number, not {count!r}.")
        self._seed = Settings.checked({"random_seed": seed}).random_seed
        self._scorer = _scorer_of(pretrained, None if dtype == "auto" else dtype, vocabulary, batch_tokens)
        model = self._scorer.model
        if model.vocabulary is None:
            raise T0xError(f"{model.name} has no vocabulary. Add vocabulary=FILE to --model_args.")
        self._vocabulary, self._has_encoder = model.vocabulary, model.family.has_encoder
        conventions = model.conventions.overridden(Settings.checked({"input_eos": input_eos}))
        self._chat = conventions.chat()
        self._stop_tokens = model.encoding(Settings(input_eos=input_eos, chat_template=False)).stop_tokens
        # Qwen's config names a BOS, and its tokenizer has none. The harness goes by the tokenizer.
        has_bos = "bos_token" in conventions.tokenizer_config or "eos_token" not in conventions.tokenizer_config
        self._bos = getattr(model.config, "bos_token", None) if has_bos else None
        self._input_eos = conventions.input_eos
        self.backend = "seq2seq" if self._has_encoder else "causal"
        positions = model.max_positions
        self.max_length = max_length or getattr(model.config, "max_positions", _T5_LENGTH)
        if positions and self.max_length > positions:
            raise T0xError(f"max_length is {self.max_length:,}, but {model.name} has only {positions:,} positions.")

    def get_model_info(self) -> dict[str, Any]:
        """The harness saves this with its results."""
        used = {"model_dtype": self._scorer.dtype, "max_length": self.max_length, "input_eos": self._input_eos}
        return used | {"seed": self._seed, "t0x_version": t0x.__version__}

    @property
    def tokenizer_name(self) -> str:
        """Names the harness's cache of requests, which depend on the chat template."""
        return f"t0x-{hashlib.sha256(self._required_chat().source.encode()).hexdigest()[:16]}"

    def chat_template(self, chat_template: bool | str = False) -> str | None:
        if isinstance(chat_template, str) and chat_template != "default":
            raise T0xError(f"t0x reads only a model's default chat template, not one named {chat_template!r}.")
        return self._required_chat().source if chat_template else None

    def apply_chat_template(self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True) -> str:
        turns, chat = tuple((turn["role"], turn["content"]) for turn in chat_history), self._required_chat()
        return chat.render(turns) if add_generation_prompt else chat.continued(turns)

    def _required_chat(self) -> ChatTemplate:
        if self._chat is None:
            raise T0xError(f"{self._scorer.model.name} has no chat template. Run without --apply_chat_template.")
        return self._chat

    @property
    def eot_token_id(self) -> int:
        return self._vocabulary.eos

    @property
    def prefix_token_id(self) -> int:
        return self.eot_token_id if self._bos is None else self._bos

    def tok_encode(self, string: str, add_special_tokens: bool | None = None, **_: Any) -> list[int]:
        if add_special_tokens is False:
            return list(self._vocabulary.encode_bare(string))
        return [*self._vocabulary.encode(string), *[self.eot_token_id] * self._input_eos]

    def _loglikelihood_tokens(
        self, requests: Sequence[Any], disable_tqdm: bool = False, **_: Any
    ) -> list[tuple[float, bool]]:
        answers = []
        with _progress("Scoring", len(requests), disable_tqdm) as shown:
            for start in range(0, len(requests), _REQUESTS_AT_ONCE):
                own = requests[start : start + _REQUESTS_AT_ONCE]
                scores = self._scorer.score([self._fitted(*request) for request in own], shown(len(own)))
                for (texts, *_tokens), (score,) in zip(own, scores, strict=True):
                    answers.append((score.log_likelihood, score.is_greedy))
                    if texts is not None:
                        self.cache_hook.add_partial("loglikelihood", texts, answers[-1])
        return answers

    def _fitted(self, texts: Sequence[str] | None, context: Sequence[int], continuation: Sequence[int]) -> Request:
        if not 0 < len(continuation) <= self.max_length:
            which = f"The continuation {texts[1][:80]!r}" if texts else "A continuation"
            raise T0xError(f"{which} has {len(continuation):,} tokens, and needs 1 to max_length, {self.max_length:,}.")
        room = self.max_length if self._has_encoder else self.max_length + 1 - len(continuation)
        return Request(tuple(context[-room:] or [self.prefix_token_id]), [tuple(continuation)])

    def loglikelihood_rolling(self, requests: Sequence[Any], disable_tqdm: bool = False) -> list[float]:
        windows = [
            [
                (None, *utils.make_disjoint_window(window))
                for window in utils.get_rolling_token_windows(
                    self.tok_encode(text), self.prefix_token_id, self.max_length, 1
                )
            ]
            for (text,) in (request.args for request in requests)
        ]
        scores = iter(self._loglikelihood_tokens(list(itertools.chain.from_iterable(windows)), disable_tqdm))
        return [sum(score for score, _ in itertools.islice(scores, len(own))) for own in windows]

    def generate_until(self, requests: Sequence[Any], disable_tqdm: bool = False) -> list[str]:
        runs = [
            (_decoding(options, self._seed), list(own))
            for options, own in itertools.groupby(
                zip(requests, _keys(requests), strict=True), key=lambda pair: pair[0].args[1]
            )
        ]
        answers: list[str] = []
        with _progress("Generating", len(requests), disable_tqdm) as shown:
            for (decoding, stops, limit), own in runs:
                starts = [self._start(request.args[0], limit, key) for request, key in own]
                stopping = Stopping.of(self._vocabulary, self._stop_tokens, stops)
                outputs = self._scorer.decode(starts, stopping.is_finished, decoding, shown(len(own)))
                for (request, _), (first, *_) in zip(own, outputs, strict=True):
                    answers.append(stopping.text(first.tokens))
                    self.cache_hook.add_partial("generate_until", request.args, answers[-1])
        return answers

    def _start(self, text: str, limit: int, key: str) -> Continuation:
        if (room := self.max_length - limit * (not self._has_encoder)) < 1:
            raise T0xError(f"{limit} new tokens leave no room for a context within max_length, {self.max_length}.")
        return Continuation(tuple(self.tok_encode(text)[-room:] or [self.prefix_token_id]), limit, key)


def _scorer_of(model: AnyModel | None, dtype: str | None, vocabulary: str | None, batch_tokens: int | None) -> Scorer:
    if model is None:
        raise T0xError("Name the model: --model_args pretrained=NAME_OR_PATH.")
    if isinstance(model, Model | Scorer) and vocabulary:
        raise T0xError("The model is already loaded; give vocabulary to `load_model`.")
    if isinstance(model, Scorer):
        if batch_tokens or dtype not in (None, model.dtype):
            raise T0xError("The scorer is already made; give dtype and batch_tokens to `Scorer`.")
        return model
    if not isinstance(model, Model):  # The harness reads a folder named 1000 as a number.
        model = load_model(str(model), vocabulary=vocabulary, dtype=resolve_dtype(dtype))
    return Scorer(model, dtype, batch_tokens)


def _keys(requests: Sequence[Any]) -> Iterator[str]:
    """A sample belongs to its task, its document and its repeat, whatever else is asked with it."""
    repeats: Counter[str] = Counter()
    for request in requests:
        name = json.dumps([getattr(request, field, None) for field in ("task_name", "doc_id", "idx")])
        repeats[name] += 1
        yield f"{name}/{repeats[name]}"


def _decoding(given: dict[str, Any], seed: int) -> tuple[Decoding, list[str], int]:
    """The way of decoding that a task asks for, the texts at which to stop, and the most new tokens."""
    normalized = normalize_gen_kwargs(given, _MOST_NEW_TOKENS)
    options: dict[str, Any] = {_ALIASES.get(name, name): x for name, x in normalized.items() if x is not None}
    stops, limit = [stop for stop in options.pop("until") if stop], options.pop("max_gen_toks")
    if options.pop("do_sample"):
        options = {"temperature": 1.0, "random_seed": seed} | options
    else:  # Tasks often keep these beside `do_sample: false`, which the harness lets overrule them.
        options = {name: value for name, value in options.items() if name not in _FOR_SAMPLING}
    options = {name: value for name, value in options.items() if value not in _NEUTRAL.get(name, ())}
    if options.get("early_stopping") is True and "beam_rule" not in options:
        del options["early_stopping"]
        options |= {"beam_rule": "early_stopping"} if options.get("beams", 1) != 1 else {}
    if options.get("length_penalty") == 1 and options.get("beam_rule") != "t5x":
        del options["length_penalty"]
    for name in options.keys() - _OPTIONS:
        raise T0xError(f"t0x cannot generate with {name}={options[name]!r}, which this task asks for.")
    settings = DecodingSettings.checked(options)
    if settings.num_samples > 1 and not settings.sort_samples:
        raise T0xError("The harness takes one text for a request. For several samples, give the task `repeats`.")
    return settings.decoder(), stops, limit


@contextlib.contextmanager
def _progress(what: str, total: int, is_hidden: bool) -> Iterator[Callable[[int], Callable[[float], Any]]]:
    """Gives a function that takes the size of the next call, and returns that call's `on_progress`."""
    with Progress(what, total, "request", hidden=is_hidden) as bar:
        planned = 0

        def shown(count: int) -> Callable[[float], Any]:
            nonlocal planned
            before, planned = planned, planned + count
            return lambda done: bar.update(before + round(done * count) - bar.n)

        yield shown
        bar.update(total - bar.n)


if "t0x" not in model_registry:
    model_registry.register("t0x")(T0xLM)
