"""Prompts as an encoder's inputs, and answers as its decoder's targets."""

import functools
from collections.abc import Collection, Sequence

from t0x.errors import T0xError
from t0x.prompts.flipping import INPUT_CUE, instruction_text, label_text
from t0x.prompts.template import Prompt
from t0x.settings import FeatureLengths, Settings
from t0x.tasks.task import Direction, as_text
from t0x.tokens.encoding import Encoding, Pair, Shots
from t0x.tokens.tokenizer import AnyVocabulary
from t0x.tokens.vocabulary import Tokens, Vocabulary, t5_vocabulary_file


class T5Encoding(Encoding):
    """T0's rule: cut on the right, with EOS on the target, and on the input if the model was trained with one."""

    def __init__(
        self,
        vocabulary: AnyVocabulary,
        lengths: FeatureLengths,
        input_eos: bool = False,
        control_tokens: bool = False,
        stop_tokens: Collection[int] = (),
    ) -> None:
        super().__init__(vocabulary, lengths, control_tokens, stop_tokens)
        self._input_eos = self.settings_used["input_eos"] = input_eos
        self._fit = functools.lru_cache(1024)(self._fit_anew)
        self._label = functools.lru_cache(1024)(lambda label: vocabulary.encode_bare(label_text(label)))

    def pair(self, prompt: Prompt, answer: str, direction: Direction = "direct", shots: Shots = ()) -> Pair:
        if direction == "flipped":
            return self._flipped(prompt, answer)
        context, continuation = as_text(prompt, answer, direction)  # Directly: the prompt's input, and the answer.
        eos = self._input_eos or direction == "channel"
        inputs, cut_input = self._fit(self._joined(context, shots), self._lengths.inputs, eos)
        targets, cut_target = self._target(self._escaped(continuation))
        return Pair(inputs, targets, cut_input or cut_target)

    def letter_pair(self, text: str, letter: str, shots: Shots = ()) -> Pair:
        tokens = (*self._encode(self._joined(text, shots)), *[self._vocabulary.eos] * self._input_eos)
        return Pair(tokens[-self._lengths.inputs :], self._bare(letter), len(tokens) > self._lengths.inputs)

    def start(self, text: str, limit: int, shots: Shots = ()) -> tuple[Tokens, int, bool]:
        context, is_cut = self._fit(self._joined(text, shots), self._lengths.inputs, self._input_eos)
        return context, limit, is_cut

    def fits(self, text: str, answers: Sequence[str], direction: Direction = "direct", shots: Shots = ()) -> bool:
        count = len(self._encode(self._joined(text, shots)))
        return (
            count < self._lengths.targets if direction == "channel" else count + self._input_eos <= self._lengths.inputs
        )

    def answer_tokens(self, text: str, answer: str) -> Tokens:
        return self._encode(self._escaped(answer))

    def as_seen(self, choice: str) -> Tokens:
        return self._fit(self._escaped(choice), self._lengths.targets, True)[0][len(self._vocabulary.start) : -1]

    def _bare(self, text: str) -> Tokens:
        return self._encode(self._escaped(text))[len(self._vocabulary.start) :]

    def _target(self, text: str) -> tuple[Tokens, bool]:
        return self._fit(text, self._lengths.targets, True)

    def _fit_anew(self, text: str, length: int, eos: bool) -> tuple[Tokens, bool]:
        tokens = self._encode(text)
        kept = tokens[: length - eos]
        return (*kept, self._vocabulary.eos) if eos else kept, len(kept) < len(tokens)

    def _flipped(self, prompt: Prompt, answer: str) -> Pair:
        """The instance is shortened to leave room for the longest label, so that every choice sees the same one."""
        if not self._vocabulary.sentinels:
            raise T0xError("flipping needs T5's sentinels, which this model's vocabulary lacks; try channel")
        labels = {label: self._label(self._escaped(label)) for label in (answer, *(prompt.choices or ()))}
        head, instance = self._encode(INPUT_CUE), self._bare(prompt.input)
        room = self._lengths.inputs - len(head) - max(map(len, labels.values())) - 1
        kept = instance if len(instance) <= room else _shorten(instance, room, set(self._vocabulary.sentinels.values()))
        targets, cut_target = self._target(instruction_text(prompt.spans))
        return Pair((*head, *kept, *labels[answer], self._vocabulary.eos), targets, cut_target or kept != instance)


def _shorten(tokens: Tokens, room: int, sentinels: Collection[int]) -> Tokens:
    """Keeps every sentinel, and takes tokens from the ends of the longest stretches between them."""
    places: list[int] = []  # How far into its stretch each token is; 0 for a sentinel.
    for token in tokens:
        places.append(0 if token in sentinels else 1 + (places[-1] if places else 0))
    if places.count(0) > room:
        raise T0xError("its sentinels and its longest label alone are longer than TASK_FEATURE_LENGTHS['inputs']")
    return tuple(tokens[index] for index in sorted(sorted(range(len(tokens)), key=places.__getitem__)[:room]))


def stock_t5_encoding(settings: Settings) -> Encoding:
    """For use with no model: T5's vocabulary, or the SentencePiece model that the settings name."""
    if settings.chat_template:
        raise T0xError("CHAT_TEMPLATE is True, but no model is named that has one.")
    vocabulary = Vocabulary.from_file(settings.vocabulary or t5_vocabulary_file())
    return T5Encoding(
        vocabulary, settings.task_feature_lengths, settings.input_eos is not False, settings.control_tokens
    )
