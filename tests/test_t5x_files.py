"""gin files that were written for T5X, under t0x. The expected values are real T5X's."""

import json
import sys

import jax
import numpy as np
import pytest

import t0x
from t0x.checkpoints.loading import read_model
from t0x.checkpoints.optimizer_state import restored_state, stored_state
from t0x.config.resolving import resolve, resolve_with_config
from t0x.evaluation.settings import EvalSettings
from t0x.models.weights import count_weights
from t0x.runtime.mesh import Layout
from t0x.settings import FeatureLengths, Settings
from t0x.training.pipeline.examples import Example
from t0x.training.pipeline.packing import Packer, RowShape
from t0x.training.settings import TrainSettings
from t0x.training.start import initial_model
from tests import t5x_values as cases
from tests.support import ROOT, random_tokens, read_lines

T5X = json.loads((cases.HERE / "values.json").read_text())
SMALL, PRETRAIN, FINETUNE = (
    f"t5x/{x}.gin" for x in ("examples/t5/t5_1_1/small", "configs/runs/pretrain", "configs/runs/finetune")
)
NEEDED = """
MODEL_DIR = 'nowhere'
MIXTURE_OR_TASK_NAME = 'task'
TASK_FEATURE_LENGTHS = {'inputs': 8, 'targets': 8}
TRAIN_STEPS = 10
DROPOUT_RATE = 0.0
RANDOM_SEED = 1
train/DatasetConfig.seed = 2
"""


def translated(*bindings, files=(SMALL, PRETRAIN), **overrides):
    return resolve(TrainSettings, files, [NEEDED, *bindings], overrides=overrides)


def finetuning(*bindings):
    return translated("INITIAL_CHECKPOINT_PATH = 'start'", *bindings, files=(SMALL, FINETUNE))


@pytest.fixture(scope="module")
def start(vocabulary_bytes, tmp_path_factory):
    checkpoint, vocabulary = cases.write_start(vocabulary_bytes, tmp_path_factory.mktemp("start"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("T5X_TEST_VOCABULARY", str(vocabulary))
        yield checkpoint, vocabulary


@pytest.fixture
def command(run, start, tmp_path):
    """Runs one of the files, with the flags that T5X was given."""

    def command(name, *flags, own=None):
        program = own or ("train" if name in cases.RUNS else name)
        status, output, errors = run(program, *cases.flags(name, *start, tmp_path / name), *flags)
        assert status == 0, errors
        return output + errors

    return command


@pytest.mark.parametrize("name", cases.RUNS)
def test_a_run_has_t5xs_rates_losses_and_weights(name, command, start, tmp_path):
    command(name)
    lines, expected = read_lines(tmp_path / name / "metrics.jsonl"), T5X[name]
    assert cases.changes(start[0], tmp_path / name) == pytest.approx(expected["changes"], rel=2e-3, abs=2e-4)
    if name != "adamw":  # There T5X logs the trainer's rate, which it does not use.
        assert [line["learning_rate"] for line in lines] == pytest.approx(expected["learning_rates"], rel=1e-5)
    if name != "shuffled":  # T5X logs the loss after normalising it.
        assert [line["loss"] / 64 for line in lines] == pytest.approx(expected["losses_per_token"], rel=2e-4)
    if name == "finetune":
        (validation,) = read_lines(tmp_path / name / "validation.jsonl")
        assert validation["step"] == 108
        require_t5xs_metrics(tmp_path / name / "eval/108", expected["metrics"])


def require_t5xs_metrics(folder, expected):
    found = {task.task: task.metrics for task in t0x.load_results(folder).tasks}
    assert found.keys() == expected.keys()
    for task, metrics in expected.items():
        assert found[task] | {"step": metrics["step"]} == pytest.approx(metrics, rel=2e-4)


def test_an_evaluation_has_t5xs_metrics(command, tmp_path):
    command("eval")
    require_t5xs_metrics(tmp_path / "eval", T5X["eval"])


def test_inference_gives_t5xs_texts(command, tmp_path):
    command("infer")
    assert [line["prediction"] for line in read_lines(tmp_path / "infer/predictions.jsonl")] == T5X["infer"]


def test_inference_can_return_all_decodes(command, tmp_path):
    command(
        "infer", "--gin.predict_batch_with_aux.num_decodes=2", "--gin.predict_batch_with_aux.return_all_decodes=True"
    )
    assert {len(line["predictions"]) for line in read_lines(tmp_path / "infer/predictions.jsonl")} == {2}


def test_a_run_is_continued_as_by_t5x_and_its_config_repeats_it(command, run, start, tmp_path):
    unseeded = ["--gin.train/DatasetConfig.seed=None", "--gin.TRAIN_STEPS_RELATIVE=3"]
    assert "3 steps of 8 rows" in command("shuffled", *unseeded, own="plan")
    command("shuffled", *unseeded)
    command("shuffled", *unseeded)
    first = tmp_path / "shuffled"
    assert "t5x." not in (first / "config.gin").read_text()
    again = [f"--gin.MODEL_DIR='{tmp_path}/again'", "--gin.TRAIN_STEPS_RELATIVE=6"]
    assert run("train", f"--gin_file={first}/config.gin", *again)[0] == 0
    losses = [{x["step"]: x["loss"] for x in read_lines(own / "metrics.jsonl")} for own in (first, tmp_path / "again")]
    assert list(losses[0]) == [101, 102, 103, 104, 105, 106]
    assert losses[0] == losses[1]
    flags = [x.removeprefix("--gin.") for x in cases.flags("eval", first / "checkpoint_103", start[1], "x")[3:]]
    assert resolve(EvalSettings, [cases.HERE / "eval.gin"], flags, [ROOT]).model == f"{first}/checkpoints/103"


def test_without_seeds_each_run_draws_its_own():
    seeds = [translated("RANDOM_SEED = None", "train/DatasetConfig.seed = None") for _ in range(2)]
    assert len({seed for own in seeds for seed in (own.random_seed, own.data_seed)}) == 4


@pytest.mark.parametrize("number", range(len(cases.SCHEDULES)))
def test_every_factor_of_the_schedule(number):
    bindings = (f"create_learning_rate_scheduler.{name} = {x!r}" for name, x in cases.SCHEDULES[number].items())
    schedule = translated(*bindings).learning_rate if number else t0x.FactorSchedule()
    assert list(map(schedule, cases.STEPS)) == pytest.approx(T5X["schedules"][number], rel=1e-5)


@pytest.mark.parametrize("number", range(len(cases.ADAFACTORS)))
def test_every_option_of_adafactor(number):
    optimizer = translated(*(f"Adafactor.{name} = {x!r}" for name, x in cases.ADAFACTORS[number].items())).optimizer
    params, steps = cases.adafactor_problem()
    state = optimizer.init(params)
    for gradients, rate in steps:
        params, state = optimizer.update(params, state, gradients, rate)
    found = np.concatenate([np.ravel(weight) for weight in jax.tree.leaves(params)])
    assert found == pytest.approx(T5X["adafactors"][number], rel=1e-5, abs=1e-6)


def test_packing_in_order_gives_seqios_rows_and_resumes():
    import seqio
    import tensorflow as tf

    generator, lengths = np.random.default_rng(0), {"inputs": 9, "targets": 6}
    examples = [Example(random_tokens(generator, 4), random_tokens(generator, 3)) for _ in range(90)]

    class Stream:
        taken = 0

        def __iter__(self):
            for self.taken in range(self.taken + 1, len(examples) + 1):  # noqa: B020
                yield examples[self.taken - 1]

        def get_state(self):
            return self.taken

        def set_state(self, state):
            self.taken = state

    rows, state = [], None
    for _ in range(25):
        packer = Packer(Stream(), RowShape(FeatureLengths(**lengths)), pack="in_order")
        if state:
            packer.set_state(json.loads(state))
        rows.append([token for example in packer.next_row() for token in example.inputs])
        state = json.dumps(packer.get_state())
    features = {name: tf.ragged.constant([getattr(example, name) for example in examples]) for name in lengths}
    packed = seqio.utils.trim_and_pack_dataset(tf.data.Dataset.from_tensor_slices(features).map(dict), lengths)
    assert rows == [np.trim_zeros(row["inputs"]).tolist() for row in packed.take(25).as_numpy_iterator()]


@pytest.mark.parametrize(
    ("file", "weights"),
    [
        ("t5_1_0/small", 60_506_624),
        ("t5_1_1/small", 76_961_152),
        ("mt5/small", 300_176_768),
        ("byt5/small", 299_637_760),
    ],
)
def test_stock_models_have_their_published_sizes(file, weights):
    architecture = translated(files=(f"t5x/examples/t5/{file}.gin", PRETRAIN)).architecture
    assert count_weights(t0x.Model("", architecture, {}).shapes) == weights


def test_t5xs_defaults_hold():
    settings = finetuning()
    assert (settings.dtype, settings.pack, settings.use_cached_tasks) == ("bfloat16", "in_order", True)
    assert (settings.checkpoint_period, settings.eval_before_training, settings.vocabulary) == (5000, False, None)
    assert (settings.validation_rows, settings.eval_tasks) == (20 * 128, "task")
    assert settings.eval_settings.items() >= {"beam_rule": "t5x", "beams": 1, "limit": None}.items()
    assert translated().eval_tasks is None
    assert translated().rate_at(5, first_step=39_995) == pytest.approx(1 / 200)
    assert (
        translated(
            "EncoderDecoderModel.z_loss = %X", "X = @gin_utils.sum_fn()", "sum_fn.var1 = 1\nsum_fn.var2 = 2"
        ).z_loss
        == 3
    )


def test_scopes_and_short_names_are_gins():
    settings = translated("DatasetConfig.batch_size = 4", "DatasetConfig.trim_output_features = True")
    assert settings.batch_size == 128
    assert translated("train/t5x.utils.DatasetConfig.batch_size = 4").batch_size == 4
    assert translated("train.total_steps = 7").train_steps == translated("train_script.train.total_steps=7").train_steps
    assert (
        translated("OPTIMIZER/Adafactor.decay_rate = 0.5", "other/Adafactor.decay_rate = 1").optimizer.decay_rate == 0.5
    )
    assert translated("Trainer.num_microbatches = 4", batch_size=8).microbatch_size == 2


@pytest.mark.parametrize(
    ("bindings", "expected"),
    [
        ({}, {}),
        (
            {"topk": 5, "temperature": 0.7},
            {"top_k": 5, "temperature": 0.7, "num_samples": 2, "sort_samples": "sampled"},
        ),
        (
            {"topk": 0, "topp": 0.9, "rescale_log_probs": False},
            {"top_p": 0.9, "temperature": 1, "num_samples": 2, "sort_samples": "model"},
        ),
        ({"topk": 0, "temperature": 0, "max_decode_steps": 9, "max_decode_steps_hard_limit": 7}, {"max_tokens": 7}),
    ],
)
def test_temperature_sample(bindings, expected):
    chosen = "EncoderDecoderModel.decode_fn = @decoding.temperature_sample", "predict_batch_with_aux.num_decodes = 2"
    given = finetuning(*chosen, *(f"temperature_sample.{name} = {x}" for name, x in bindings.items())).eval_settings
    settings = EvalSettings.checked(given | {"model": "", "mixture_or_task_module": "seqio"})
    decoding = ["beams", "beam_rule", "temperature", "top_k", "top_p", "num_samples", "sort_samples", "max_tokens"]
    assert {name: getattr(settings, name) for name in settings.given(decoding)} == expected


def test_partitions_become_the_tensor_axis_where_the_devices_allow(caplog):
    bindings = [NEEDED, "PjitPartitioner.num_partitions = 2"]
    assert resolve(TrainSettings, [SMALL, PRETRAIN], bindings, devices=8).mesh["tensor"] == 2
    assert not caplog.records
    assert resolve(TrainSettings, [SMALL, PRETRAIN], bindings, devices=1).mesh["tensor"] == 1
    assert "PjitPartitioner.num_partitions" in caplog.text


def test_unused_bindings_are_listed_once_and_change_nothing(caplog):
    unused = {
        "EVAL_PERIOD": 5,  # T5X's pretrain.gin does not read it.
        "LEARNING_RATE": 0.5,
        "TRAIN_STEP": 3,
        "USE_HARDWARE_RNG": True,
        "decoding.beam_search.alpha": 1,
        "infer_eval/utils.DatasetConfig.split": "test",
        "optax.adamw.b1": 0.5,
        "train.stats_period": 5,
    }
    plain = translated()
    assert not caplog.records
    assert translated(*(f"{name} = {value!r}" for name, value in unused.items())) == plain
    (record,) = caplog.records
    assert record.message.partition(": ")[2] == ", ".join(unused) + "."


def test_t0xs_own_settings_apply_too():
    settings = finetuning("ADAPTER = @t0x.LoRA()", "t0x.LoRA.rank = %RANK", "RANK = 3", "MICROBATCH_SIZE = 2")
    assert (settings.adapter.rank, settings.microbatch_size) == (3, 2)


@pytest.mark.parametrize(
    "binding",
    [
        "train/utils.DatasetConfig.batch_sise = 1",
        "train/utils.DatasetConfig.batch_size = 'many'",
        "train/utils.DatasetConfig.use_custom_packing_ops = True",
        "train/utils.DatasetConfig.task_feature_lengths = {'targets': 8}",
        "utils.DatasetConfig.trim_output_features = False",
        "utils.RestoreCheckpointConfig.assignment_map = [('target/encoder.*', None)]",
        "utils.RestoreCheckpointConfig.mode = 'all'",
        "utils.RestoreCheckpointConfig.path = ['a', 'b']",
        "utils.SaveCheckpointConfig.dtype = 'bfloat16'",
        "adafactor.Adafactor.skip_nan_updates = True",
        "adafactor.Adafactor.multiply_by_parameter_scale = @t5x.adafactor.HParamMap()",
        "adafactor.Adafactor.logical_factor_rules = {'embed': 'batch'}",
        "network.T5Config.mlp_activations = ('tanh', 'linear')",
        "network.T5Config.dtype = 'float16'",
        "network.T5Config.num_heads = 0",
        "trainer.Trainer.num_microbatches = 3",
        "train.actions = {'TRAIN_EVAL': [@t5x.trainer.EarlyStoppingAction()]}",
        "train.total_steps = 0",
        "models.EncoderDecoderModel.optimizer_def = @t5x.optimizers.MultiOptimizer()",
        "models.EncoderDecoderModel.module = @t5x.examples.scalable_t5.network.Transformer()",
        "models.EncoderDecoderModel.predict_batch_with_aux.prompt_with_targets = True",
        "seqio.Evaluator.logger_cls = [@my_module.Logger]",
        "t5x.utils.DatasetConfg.split = 'test'",
        "MODEL = @t5x.models.DecoderOnlyModel()",
        "evaluate.output_dir = 'x'",
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(binding):
    with pytest.raises(t0x.T0xError, match=r"^Cannot honour") as refusal:
        finetuning(binding)
    assert binding.partition(" = ")[0] in str(refusal.value)


@pytest.mark.parametrize(
    ("files", "binding", "message"),
    [
        ([SMALL], "", "Include t5x/configs/runs/finetune.gin"),
        ([PRETRAIN], "", "MODEL must be set"),
        ([SMALL, FINETUNE], "", "INITIAL_CHECKPOINT_PATH must be set"),
        ([SMALL, PRETRAIN], "BATCH_SIZE = %BATCH_SIZE", "BATCH_SIZE refers to itself"),
        ([SMALL, PRETRAIN], "create_learning_rate_scheduler.factors = 'cosine'", "Did you mean 'cosine_decay'"),
        ([SMALL, PRETRAIN], "import my_missing_tasks", "my_missing_tasks"),
        (["t5x/configs/runs/export.gin"], "", "put its checkout on --gin_search_paths"),
    ],
)
def test_an_incomplete_file_is_explained(files, binding, message):
    with pytest.raises(t0x.T0xError, match=message):
        translated(binding, files=files)


def test_an_evaluation_refuses_sizes_that_are_not_the_checkpoints(run, start, tmp_path):
    status, _, errors = run("eval", *cases.flags("eval", *start, tmp_path), "--gin.T5Config.num_decoder_layers=2")
    assert status == 1
    assert "num_decoder_layers = 2" in errors


@pytest.mark.parametrize("family", ["mt5", "byt5"])
def test_a_task_must_have_the_models_vocabulary(start, family):
    own = "import tests.t5x_values.tasks", "MIXTURE_OR_TASK_NAME = 't5x_both'"
    with pytest.raises(t0x.T0xError, match="of 400 tokens, which is not the model's VOCABULARY"):
        translated(*own, files=(f"t5x/examples/t5/{family}/small.gin", PRETRAIN))


def test_t5xs_own_run_is_not_written_into(start):
    with pytest.raises(t0x.T0xError, match="holds a run of T5X's own"):
        translated(model_dir=start[0].parent)


@pytest.mark.parametrize(
    ("pattern", "step", "has_moments"),
    [("state/param_states.*", 100, False), ("state.*", 0, False), ("state/step", 0, True)],
)
def test_an_assignment_map_leaves_out_the_optimizers_state_or_the_step(start, pattern, step, has_moments):
    flags = [flag.removeprefix("--gin.") for flag in cases.flags("finetune", *start, "nowhere")[3:]]
    flags.append(f"RestoreCheckpointConfig.assignment_map = [({pattern!r}, None)]")
    model = initial_model(resolve(TrainSettings, [cases.HERE / "finetune.gin"], flags, [ROOT]), Layout())
    assert model.step == model.optimizer_state["count"] == step
    assert model.optimizer_state["v"]["encoder"]["encoder_norm"]["scale"].any() == has_moments


def test_restore_dtype_rounds_every_weight(start):
    exact, rounded = (
        read_model(start[0], Settings(restore_dtype=dtype), Layout()).params["encoder"]["encoder_norm"]["scale"]
        for dtype in (None, "bfloat16")
    )
    assert (rounded == exact.astype("bfloat16")).all()
    assert (rounded != exact).any()


def test_t5xs_optimizer_states_fit_t0xs():
    import optax

    params = {"weight": np.ones(3, np.float32)}
    adam = jax.tree.map(lambda x: x + 2, optax.adam(1).init(params))
    restored = restored_state(stored_state(adam), optax.chain(optax.adam(1)).init(params))
    assert restored[0][0].mu["weight"].tolist() == [2, 2, 2]
    with_momentum = t0x.Adafactor(beta1=0.9).init(params) | {"count": np.int32(7)}
    assert restored_state(with_momentum, t0x.Adafactor().init(params))["count"] == 7


def test_named_steps_are_saved_with_no_period(command, tmp_path):
    command("shuffled", "--gin.SaveCheckpointConfig.period=None", "--gin.SaveCheckpointConfig.checkpoint_steps=[102]")
    assert sorted(path.name for path in (tmp_path / "shuffled/checkpoints").iterdir()) == ["102", "106"]


def test_a_step_offset_beyond_the_checkpoint_is_refused(run, start, tmp_path):
    status, _, errors = run("plan", *cases.flags("finetune", *start, tmp_path), "--gin.Adafactor.step_offset=101")
    assert status == 1
    assert "step_offset is 101" in errors


def test_an_installed_t5x_gives_its_files_and_is_not_imported(tmp_path, monkeypatch):
    (runs := tmp_path / "t5x/configs/runs").mkdir(parents=True)
    (tmp_path / "t5x/__init__.py").write_text("raise SystemError('imported')")
    (runs / "pretrain.gin").write_text("include 't5x_stock/pretrain.gin'\nBATCH_SIZE = 6")
    monkeypatch.delitem(sys.modules, "t5x", raising=False)
    assert resolve(TrainSettings, [SMALL, PRETRAIN], [NEEDED], [tmp_path]).batch_size == 6
    monkeypatch.syspath_prepend(tmp_path)
    assert translated().batch_size == 6
    assert "t5x" not in sys.modules


def test_a_users_functions_are_called_and_kept_in_the_config(tmp_path, monkeypatch):
    source = """
import types
def steps(epochs): return 100 * epochs
def vocabulary(): return types.SimpleNamespace(sentencepiece_model_file='own.model')
def schedule(peak): return lambda step: peak / (1 + step)
"""
    (tmp_path / "t5x_users_parts.py").write_text(source)
    monkeypatch.chdir(tmp_path)
    gin = """
import t5x_users_parts as own
TRAIN_STEPS = @own.steps()
own.steps.epochs = %EPOCHS
EPOCHS = 3
VOCABULARY = @own.vocabulary()
Trainer.learning_rate_fn = @own.schedule()
own.schedule.peak = 2
"""
    settings, config = resolve_with_config(TrainSettings, [SMALL, PRETRAIN], [NEEDED, gin], [], {})
    assert (settings.train_steps, settings.vocabulary, settings.rate_at(0, 3)) == (300, "own.model", 0.5)
    assert resolve(TrainSettings, [], [config]).model_dump() == settings.model_dump()


def test_a_single_optax_optimizer():
    import optax

    bindings = "OPTIMIZER = @optimizers.sgd()", "optimizers.sgd.learning_rate = 0.25"
    settings = translated(*bindings)
    assert settings.learning_rate is None
    assert settings.optimizer.update(4.0, optax.sgd(1).init(0.0))[0] == -1


def test_the_t5_package_need_not_be_installed(caplog, monkeypatch):
    monkeypatch.setitem(sys.modules, "t5", None)
    settings = translated("import t5.data.mixtures", "MIXTURE_OR_TASK_MODULE = 't5.data.tasks'")
    assert settings.mixture_or_task_module == ("seqio",)
    assert "t5.data.mixtures, t5.data.tasks are not registered" in caplog.text


def test_t5xs_flags(run, capsys):
    from t0x.cli.main import parse

    given = "--tfds_data_dir=a --seqio_additional_cache_dirs=b,c --logtostderr=true -v 1 --multiprocess_gpu"
    flags = parse(["train", *given.split(), "--initialization_timeout=9"])
    settings = translated(*flags.gin_bindings)
    assert (settings.tfds_data_dir, settings.seqio_cache_dirs, flags.multiprocess_gpu) == ("a", ("b", "c"), True)
    assert "-v is unused" in capsys.readouterr().err
    assert "for Fiddle" in run("train", "--fdl_config=x")[2]
