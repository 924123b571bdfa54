"""What a report is made from: results, the directory of a run, or a folder of results by step."""

import dataclasses

from etils import epath

from t0x.evaluation.checkpoint_results import CheckpointResults
from t0x.evaluation.results import Results, load_results
from t0x.evaluation.results_dir import SUMMARY
from t0x.reports.curves import Curves, curves_of_results, curves_of_steps, step_folders
from t0x.reports.names import ResultsOrFolder
from t0x.reports.runs import RunRecord, read_run
from t0x.runtime.paths import absolute

_RUN_FILE = "model.json"  # The code that reads it takes JAX, which a report on results does without.


def read_source(name: str, source: ResultsOrFolder) -> tuple[RunRecord | None, Curves | None]:
    """The tables are of a run's final results, or else of the last step that was evaluated."""
    if isinstance(source, Results):
        return read_run(name, source), None
    if isinstance(source, CheckpointResults):
        return read_run(name, source[max(source)]), curves_of_results(name, source)
    folder, curves = epath.Path(source).expanduser(), None
    if not (folder / SUMMARY).exists():
        if (folder / _RUN_FILE).exists():
            from t0x.reports.training_run import read_training_run

            last, curves = read_training_run(name, folder)
            if last is None:
                return None, curves
            folder = last
        elif steps := step_folders(folder):
            folder, curves = steps[max(steps)], curves_of_steps(name, steps)
    return read_run(name, _with_lineage(load_results(folder), absolute(folder))), curves


def _with_lineage(results: Results, folder: epath.Path) -> Results:
    """Before format 3, results did not record it. Those that a run wrote lie in its directory, which does."""
    run = folder.parent if folder.name == "results" else folder.parent.parent if folder.parent.name == "eval" else None
    if "tasks" in results.fingerprints or run is None or not (run / _RUN_FILE).exists():
        return results
    from t0x.reports.training_run import lineage_of_own_results

    found = lineage_of_own_results(run, folder, results.settings.get("step", 0))
    return dataclasses.replace(results, fingerprints=results.fingerprints | found)
