"""Names for runs that were given none."""

import os
from collections.abc import Sequence
from typing import TypeAlias

from etils import epath

from t0x.evaluation.checkpoint_results import CheckpointResults
from t0x.evaluation.results import Results

ResultsOrFolder: TypeAlias = Results | CheckpointResults | epath.PathLike


def default_names(sources: Sequence[ResultsOrFolder]) -> list[str]:
    """The shortest that tell the runs apart."""
    options = [_options(source) for source in sources]
    for level in range(max(map(len, options))):
        names = [own[min(level, len(own) - 1)] for own in options]
        if len(set(names)) == len(names):
            return names
    return [f"{own[0]} ({number})" for number, own in enumerate(options, 1)]


def _options(source: ResultsOrFolder) -> list[str]:
    if isinstance(source, CheckpointResults):
        source = source[max(source)]
    if not isinstance(source, Results):
        return _endings(os.path.abspath(source))
    models = _endings(str(source.settings.get("model", "run")))
    marked = [f"{models[0]}, {key}={source.settings.get(key)}" for key in ("method", "step", "normalization", "shots")]
    return [models[0], *marked, *models[1:]]


def _endings(path: str) -> list[str]:
    parts = path.strip("/").split("/")
    return ["/".join(parts[-count:]) for count in range(1, len(parts) + 1)]
