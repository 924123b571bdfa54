"""From the statements of a T5X file to t0x's own, with each binding honoured, listed as unused, or refused."""

import dataclasses
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from t0x.config.configuration import Configuration
from t0x.config.statements import Binding, Import, Macro, Reference, leaves
from t0x.config.t5x.bindings import Bindings, Call
from t0x.config.t5x.model import model_of, require_tasks_vocabulary
from t0x.config.t5x.names import SCRIPTS
from t0x.config.t5x.partitioning import mesh_settings
from t0x.config.t5x.testing import evaluation_settings, inference_settings, require_matching_checkpoint
from t0x.config.t5x.training import training_settings
from t0x.errors import T0xError
from t0x.runtime import hosts
from t0x.settings import Settings

log = logging.getLogger(__name__)

# Any other macro of t0x's gives way to T5X's bindings: a file may have a LEARNING_RATE that T5X never read.
_WINNING = ("ARCHITECTURE", "MESH", "MICROBATCH_SIZE")
_LIBRARIES = ("flax", "jax", "numpy", "optax", "seqio", "t0x")  # They register no tasks.


class Translation:
    """`overrides` are settings from flags or keywords, and `devices` is their number if it is not this machine's."""

    def __init__(
        self,
        kind: type[Settings],
        statements: Sequence[Binding | Import],
        overrides: Mapping[str, Any],
        devices: int | None,
    ) -> None:
        self._kind, self._bindings = kind, Bindings(statements)
        self._job = job = self._find_job()
        self._lend(overrides)
        job.only("train_state_initializer_cls", None, "@utils.TrainStateInitializer")
        job.only("train_eval_get_dataset_fn", None, "@utils.get_training_eval_datasets")
        job.pass_over("summarize_config_fn", "use_orbax", "verify_matching_vocabs_fn")
        if job.name == "train":
            fields = training_settings(job, os.fspath(overrides["model_dir"]) if "model_dir" in overrides else None)
        else:
            fields = evaluation_settings(job) if job.name == "evaluate" else inference_settings(job)
        fields |= mesh_settings(job, devices)
        self._bindings.require_all_known()
        modules = (module for module in self._bindings.modules if module.partition(".")[0] not in _LIBRARIES)
        fields["mixture_or_task_module"] = ("seqio", *modules)
        self._macros = {kind.macro(name): value for name, value in fields.items()}
        self._macros |= self._own_macros()

    def statements(self) -> Iterator[Binding | Import]:
        if (absent := self._bindings.absent_modules) and hosts.is_leader():
            log.warning("The t5 package is not installed, so the tasks of %s are not registered.", ", ".join(absent))
        bindings = [binding for macro, value in self._macros.items() for binding in _written(macro, value)]
        passed_on = list(self._bindings.passed_on(bindings))
        yield from (statement for statement in passed_on if isinstance(statement, Import))
        yield from bindings
        yield from (statement for statement in passed_on if isinstance(statement, Binding))

    def finish(self, configuration: Configuration, settings: Settings) -> None:
        """Checks what needs the whole settings, and lists the user's bindings that were not used."""
        found, unread = self._bindings, configuration.unread()
        if self._job.reference("verify_matching_vocabs_fn", True) is not None:
            require_tasks_vocabulary(model_of(self._job)[0], self._macros["MIXTURE_OR_TASK_NAME"])
        is_waived = "ARCHITECTURE" in found.macros and found.inlined(Macro("ARCHITECTURE")) is None
        if self._job.name != "train" and not is_waived:
            require_matching_checkpoint(self._job, settings)
        used = found.used | {key for key, own in found.foreign.items() if configuration.key_of(own) not in unread}
        given = [*found.macros.values(), *found.known.values(), *found.foreign.values()]
        unused = [binding.key for binding in given if binding.key not in used and not binding.is_stock]
        if unused and hosts.is_leader():
            log.warning("Unused, since they cannot change a result here: %s.", ", ".join(sorted(unused)))

    def _find_job(self) -> Call:
        macros = set(map(self._kind.macro, self._kind.model_fields))
        name = "train" if "MODEL_DIR" in macros else "infer" if "INFER_OUTPUT_DIR" in macros else "evaluate"
        for binding in self._bindings.known.values():
            if (script := binding.scoped_selector) in SCRIPTS and script != name:
                raise T0xError(f"Cannot honour {binding.key}: it is for `{SCRIPTS[script]}`.")
        if not (job := Call(self._bindings, name)).bound:
            file = {"train": "finetune", "evaluate": "eval"}.get(name, name)
            raise T0xError(
                f"This is gin for T5X, but it binds nothing of `{name}`. Include t5x/configs/runs/{file}.gin."
            )
        return job

    def _lend(self, overrides: Mapping[str, Any]) -> None:
        """A flag such as --model also sets the file's macro, from which other values may follow."""
        referred = self._referred()
        for name, value in overrides.items():
            value = os.fspath(value) if isinstance(value, os.PathLike) else value
            is_plain = all(isinstance(leaf, str | int | float | None) for leaf in leaves(value))
            if name in self._kind.model_fields and is_plain and (macro := self._kind.macro(name)) in referred:
                self._bindings.macros[macro] = Binding(macro, "", value, is_stock=True)

    def _own_macros(self) -> dict[str, Any]:
        """t0x's settings for which T5X has no binding, such as ADAPTER."""
        settings = set(map(self._kind.macro, self._kind.model_fields)) - self._referred()
        names = [name for name in self._bindings.macros if name in settings]
        own = [name for name in names if name in _WINNING or name not in self._macros]
        return {name: self._bindings.inlined(Macro(name)) for name in own if not self._bindings.macros[name].is_stock}

    def _referred(self) -> set[str]:
        found = self._bindings
        values = [binding.value for kind in (found.macros, found.known, found.foreign) for binding in kind.values()]
        return {leaf.name for leaf in leaves(values) if isinstance(leaf, Macro)}


def _written(macro: str, value: Any) -> Iterator[Binding]:
    if dataclasses.is_dataclass(value) and not isinstance(value, Macro | Reference):
        selector = f"t0x.{type(value).__name__}"
        yield from (Binding(selector, name, own) for name, own in vars(value).items())
        value = Reference(selector, True)
    yield Binding(macro, "", value)
