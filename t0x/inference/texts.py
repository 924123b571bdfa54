"""Generation from Python."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from t0x.errors import T0xError
from t0x.evaluation.choices import listed
from t0x.evaluation.evaluate import AnyModel, settings_for
from t0x.inference.job import run_inference
from t0x.inference.settings import InferSettings

Messages = Sequence[Mapping[str, str]]


def generate(model: AnyModel, prompts: str | Iterable[str | Messages] | None = None, **settings: Any) -> list[Any]:
    """The model's text for each prompt, as `t0x infer` gives it. With `num_samples`, a list of texts for each.

    `model` is a name or path, a loaded model, or a scorer. A prompt is a text, or a list of chat messages. `settings`
    are the flags of `t0x infer`, such as `beams`, `temperature`, `top_p`, `stop`, `max_tokens` and `random_seed`. In
    place of `prompts`, they may name `data` or `tasks`. With `mode="score"`, it gives the targets' log-likelihoods.
    """
    if prompts is not None:
        for name in (name for name in ("data", "templates", "tasks", "own_datasets") if name in settings):
            raise T0xError(f"Give either prompts or `{name}`, not both.")
        settings["data"] = _rows(listed([prompts] if isinstance(prompts, str) else prompts, "`prompts`"))
    checked, loaded = settings_for(model, settings, InferSettings)
    outputs: list[Any] = []

    def keep(line: Mapping[str, Any]) -> None:
        if "prediction" not in line:
            outputs.append(line["score"])
        else:  # Beams may end with fewer texts than were asked for.
            outputs.append(
                line.get("predictions", [line["prediction"]] if checked.num_samples > 1 else line["prediction"])
            )

    run_inference(checked, loaded, keep)
    return outputs


def _rows(prompts: Sequence[Any]) -> list[dict[str, Any]]:
    for number, prompt in enumerate(prompts):
        if not isinstance(prompt, str | list | tuple):
            advice = " One conversation goes in a list of its own." * isinstance(prompt, Mapping)
            raise T0xError(
                f"Prompt {number} must be a string or a list of messages, not {type(prompt).__name__}.{advice}"
            )
    if all(isinstance(prompt, str) for prompt in prompts):
        return [{"inputs": prompt} for prompt in prompts]
    return [{"messages": [{"role": "user", "content": x}] if isinstance(x, str) else x} for x in prompts]
