"""Which names stand for SeqIO's tasks. TensorFlow is imported only if the settings name a module of such tasks."""

from t0x.errors import T0xError
from t0x.runtime.quiet import start_tensorflow
from t0x.settings import Settings
from t0x.tasks.mixtures import find_tasks

SEQIO = "seqio"  # What results record as their method.
TEMPLATE = "SeqIO"  # In results, a task stands where a dataset with this one template would.
CATALOG_VARIABLES = ("T0X_DATA_DIR", "T0X_DATA_SOURCE", "T0X_DOWNLOAD_MISSING", "T0X_CONTROL_TOKENS")


class NothingToEvaluateError(T0xError):
    """No SeqIO task has both the split and a metric."""


def modules_of(settings: Settings) -> tuple[str, ...]:
    given = settings.mixture_or_task_module or ()
    return (given,) if isinstance(given, str) else given


def is_seqio(settings: Settings) -> bool:
    """`seqio_tasks` registers the catalog, which reads faster directly, unless a cache of it is asked for."""
    return bool(set(modules_of(settings)) - {"seqio_tasks"}) or settings.use_cached_tasks


def is_seqio_task(settings: Settings, name: str) -> bool:
    """A name that a user registered is SeqIO's, even if the catalog has it too. So is one that neither knows.

    Those that `seqio_tasks` registered are the catalog's, unless a cache or the module `seqio` itself is named.
    """
    if not is_seqio(settings) or settings.data is not None or name in settings.own_datasets:
        return False
    start_tensorflow()
    from t0x.evaluation.seqio_examples import registered

    if (provider := registered(settings, name)) is not None:
        return (
            settings.use_cached_tasks
            or "seqio" in modules_of(settings)
            or not getattr(provider, "is_in_catalog", False)
        )
    try:
        return not find_tasks([name])
    except T0xError:
        return True


def catalog_variables(settings: Settings) -> dict[str, str]:
    """For the catalog's tasks in a user's mixture. `seqio_tasks` takes its settings from the environment."""
    names = (variable.removeprefix("T0X_").lower() for variable in CATALOG_VARIABLES)
    return {f"T0X_{name.upper()}": str(getattr(settings, name)) for name in names if not settings.is_default(name)}
