"""What a report reads from the directory of a training run. Importing this imports JAX."""

from etils import epath

from t0x.checkpoints.lineage import lineage, recipe_of
from t0x.checkpoints.model_dir import holds_run, read_log
from t0x.errors import T0xError
from t0x.evaluation.results_dir import SUMMARY, read_summary
from t0x.reports.curves import TRAINING_LOSS, VALIDATION_LOSS, Curves, Figure, make_curves, step_folders


def read_training_run(name: str, run: epath.Path) -> tuple[epath.Path | None, Curves]:
    """The folder of its final results, or else of its last evaluation, and its curves."""
    if not holds_run(run):
        raise T0xError(f"{run} holds neither a training run nor the results of `t0x eval`.")
    logs = {TRAINING_LOSS: read_log(run, "metrics"), VALIDATION_LOSS: read_log(run, "validation")}
    losses: dict[Figure, dict[int, float]] = {
        figure: points
        for figure, lines in logs.items()
        if (points := {line["step"]: line["loss"] for line in lines if isinstance(line.get("loss"), int | float)})
    }
    # A resumed run drops from its log the steps that it takes again, and replaces their results only later.
    logged = {line["step"] for line in logs[VALIDATION_LOSS]}
    folders = {step: folder for step, folder in step_folders(run / "eval").items() if step in logged}
    curves = make_curves(name, {step: read_summary(x) for step, x in folders.items()}, losses, recipe_of(run))
    if not curves.points:
        raise T0xError(f"The run in {run} has not taken a step yet.")
    return run / "results" if (run / "results" / SUMMARY).exists() else next(reversed(folders.values()), None), curves


def lineage_of_own_results(run: epath.Path, folder: epath.Path, step: int) -> dict[str, str]:
    return lineage(run / "best" if folder == run / "results" else run, step)
