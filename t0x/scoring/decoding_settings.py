"""The settings of generation, which evaluation, inference and the lm-eval back end share."""

import dataclasses
import inspect
from typing import TYPE_CHECKING, Annotated, Literal, Self

import pydantic

from t0x.errors import T0xError
from t0x.settings import Count, Part, Settings

if TYPE_CHECKING:
    from t0x.scoring.decoding.base import Decoding

_FOR_BEAMS = ("beams", "beam_rule", "length_penalty")
_FOR_SAMPLING = ("temperature", "top_k", "top_p", "sort_samples")
DECODING_SETTINGS = frozenset({*_FOR_BEAMS, *_FOR_SAMPLING, "num_samples", "decoding", "stop", "max_tokens"})

Stops = Annotated[
    tuple[Annotated[str, pydantic.Field(min_length=1)], ...],
    pydantic.BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
]


class DecodingSettings(Settings, frozen=True):
    beams: Count = 1
    beam_rule: Literal["transformers", "early_stopping", "t5x"] = "transformers"
    length_penalty: Annotated[float, pydantic.Field(ge=-50, le=50)] | None = None
    temperature: Annotated[float, pydantic.Field(ge=0, allow_inf_nan=False)] | None = None
    top_k: Count | None = None
    top_p: Annotated[float, pydantic.Field(gt=0, le=1)] | None = None
    num_samples: Count = 1
    sort_samples: Literal["model", "sampled"] | None = None
    decoding: Part = None  # A `Decoding`, in place of all the above.
    stop: Stops | None = None  # None leaves it to the model's conventions.
    max_tokens: Count | None = None

    @pydantic.model_validator(mode="after")
    def _name_one_way_of_decoding(self) -> Self:
        beams, sampling, several = (
            [f"--{name}" for name in names if not self.is_default(name)]
            for names in (_FOR_BEAMS, _FOR_SAMPLING, ["num_samples"])
        )
        if self.decoding is not None and (others := beams + sampling + several):
            raise T0xError(f"DECODING says how to decode, so {others[0]} would change nothing.")
        if self.temperature == 0:
            for other in sampling[1:]:
                raise T0xError(f"A temperature of 0 turns sampling off, so {other} would change nothing.")
        elif beams and sampling:
            raise T0xError(f"{beams[0]} is for beam search, and {sampling[0]} for sampling. Choose one of them.")
        if beams and not self._has_beams:
            raise T0xError(f"{beams[0]} needs --beams of 2 or more.")
        if several and not (self._has_beams or self._is_sampled):
            raise T0xError("Greedy decoding gives one text. --num_samples needs --temperature, or --beams.")
        if self.sort_samples and not several:
            raise T0xError("--sort_samples needs --num_samples of 2 or more.")
        if beams or sampling or self.decoding is not None:
            self.decoder()
        return self

    @property
    def _has_beams(self) -> bool:
        return self.beams > 1 or self.beam_rule == "t5x"  # T5X's one beam looks on past the first text that ends.

    @property
    def _is_sampled(self) -> bool:
        return bool(self.temperature or self.top_k or self.top_p)

    def decoder(self) -> "Decoding":
        """The way of decoding that these settings name. JAX is imported only now."""
        from t0x.scoring.decoding.base import Decoding
        from t0x.scoring.decoding.beam_search import BeamSearch
        from t0x.scoring.decoding.greedy import Greedy
        from t0x.scoring.decoding.sampling import Sampling

        if self.decoding is not None:
            made = self.decoding() if inspect.isclass(self.decoding) else self.decoding
            if not isinstance(made, Decoding):
                raise T0xError(f"DECODING must be an object whose class extends t0x.Decoding, not {made!r}.")
            if isinstance(made, Sampling) and not made.seed:
                return dataclasses.replace(made, seed=self.random_seed)
            return made
        if self._has_beams:
            return BeamSearch(self.beams, self.length_penalty, self.beam_rule, self.num_samples)
        if self._is_sampled:
            cuts = self.top_k, self.top_p
            return Sampling(self.temperature or 1.0, *cuts, self.num_samples, self.random_seed, self.sort_samples)
        return Greedy()
