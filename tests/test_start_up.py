"""Joining hosts and arranging chips, against stand-ins for launchers and TPUs. Nothing here opens a connection."""

import dataclasses
import importlib.util
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import pytest
import requests
from jax._src import clusters

from t0x.errors import T0xError
from t0x.runtime import hosts, mesh
from t0x.runtime.gpus import own_gpus
from t0x.runtime.hardware import find_topology, peak_flops
from t0x.runtime.quiet import quietly

SLURM = {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "n[1-2]", "SLURM_PROCID": "1", "SLURM_STEP_NUM_NODES": "2"}


class Store(dict):
    """JAX's key-value store, for processes that are threads."""

    def __init__(self, processes):
        self.key_value_set, self._barrier = self.__setitem__, threading.Barrier(processes)

    def wait_at_barrier(self, *_):
        self._barrier.wait(60)

    def key_value_dir_get(self, folder):
        return [(key, value) for key, value in list(self.items()) if key.startswith(f"{folder}/")]


@pytest.fixture
def joined(monkeypatch):
    """Joins under these variables, and returns the keywords of each call to JAX."""

    def joined(variables, has_tpu=False, error=None, gpus=()):
        def initialize(*_, **keywords):
            calls.append(keywords)
            if error:
                raise error

        calls, find = [], importlib.util.find_spec
        monkeypatch.setattr(os, "environ", variables)
        monkeypatch.setattr(jax.distributed, "initialize", initialize)
        monkeypatch.setattr(importlib.util, "find_spec", lambda name: has_tpu if name == "libtpu" else find(name))
        monkeypatch.setattr(hosts, "visible_gpus", lambda: list(gpus))
        monkeypatch.setattr(hosts, "_store", lambda: Store(1))
        monkeypatch.setattr(jax.config, "update", lambda name, value: calls and calls[-1].update({name: value}))
        hosts.join()
        return calls

    return joined


def test_a_slurm_task_that_has_its_node_takes_every_gpu(joined):
    [call] = joined(SLURM | {"SLURM_NTASKS": "2", "SLURM_STEP_NUM_TASKS": "2", "SLURM_LOCALID": "0"}, gpus="abcd")
    detect = clusters.ClusterEnv.auto_detect_unset_distributed_params
    assert detect(None, None, None, call["local_device_ids"], "slurm", 1)[-1] == []  # JAX does not pick one.
    assert call["jax_cuda_visible_devices"] == "0,1,2,3"


def test_gpus_that_the_user_names_are_left_to_jax(joined):
    [call] = joined({"OMPI_COMM_WORLD_SIZE": "2", "JAX_LOCAL_DEVICE_IDS": "1"}, gpus="abcd")
    assert (call["local_device_ids"], "jax_cuda_visible_devices" in call) == (None, False)


def shared_out(seen):
    """Each process sees some GPUs, which are letters, and gets some of those."""
    store = Store(len(seen))
    with ThreadPoolExecutor(len(seen)) as pool:
        own = list(pool.map(lambda number: own_gpus(seen[number], number, store, 1), range(len(seen))))
    return " ".join("".join(gpus[place] for place in places) for gpus, places in zip(seen, own, strict=True))


@pytest.mark.parametrize(
    ("seen", "taken"),
    [
        ("abcd efgh", "abcd efgh"),
        ("abcd abcd efgh efgh", "ab cd ef gh"),
        ("abcd efgh abcd efgh", "ab ef cd gh"),
        ("abcd abcd abcd abcd", "a b c d"),
        ("a b c d", "a b c d"),
    ],
    ids=["a node each", "two on a node", "dealt in turn", "a GPU each", "bound by the launcher"],
)
def test_the_processes_on_a_node_share_all_its_gpus(seen, taken):
    assert shared_out(seen.split()) == taken


def test_gpus_that_do_not_divide_evenly_are_refused():
    with pytest.raises(T0xError, match="3 processes cannot share this node's 4 GPUs"):
        shared_out(["abcd"] * 3)


@pytest.mark.parametrize(
    ("variables", "joins"),
    [
        ({"TPU_PROCESS_ADDRESSES": "local"}, False),
        ({"TPU_WORKER_HOSTNAMES": "localhost"}, False),
        ({"TPU_WORKER_HOSTNAMES": "one,two"}, True),
        ({"TPU_WORKER_HOSTNAMES": "one", "MEGASCALE_NUM_SLICES": "2"}, True),
        ({}, True),
    ],
)
def test_a_tpu_host_that_is_listed_alone_joins_no_other(joined, variables, joins):
    assert len(joined(variables, has_tpu=True)) == joins


def test_a_tpu_host_with_no_metadata_server_goes_on_alone(joined):
    assert len(joined({}, has_tpu=True, error=requests.ConnectionError())) == 1
    assert not hosts.are_several()


@dataclasses.dataclass(frozen=True)
class Tpu:
    id: int
    slice_index: int
    coords: tuple
    process_index: int
    core_on_chip: int = 0
    platform: str = "tpu"
    device_kind: str = "TPU v4"


@pytest.mark.parametrize(
    ("given", "shape", "slices_in_a_row"),
    [(None, (2, 8, 1), 1), ({"data": 4, "fsdp": -1}, (4, 4, 1), 1), ({"fsdp": 8, "tensor": 2}, (1, 8, 2), 2)],
)
def test_tpu_slices_are_joined_along_the_axis_that_talks_least(monkeypatch, given, shape, slices_in_a_row):
    monkeypatch.setattr(mesh, "Mesh", lambda devices, _: devices)
    chips = [Tpu(n, n % 2, (n // 2 % 2, n // 4 % 2, n // 8), n % 2) for n in range(16)]
    arranged = mesh.make_layout(given, devices=chips).mesh
    assert (arranged.shape, set(arranged.flat)) == (shape, set(chips))
    assert {len({chip.slice_index for chip in row.flat}) for row in arranged} == {slices_in_a_row}
    assert all(len({chip.slice_index for chip in group}) == 1 for group in arranged.reshape(-1, shape[-1]))


@pytest.mark.parametrize(("devices", "data", "fsdp"), [(1, 1, 1), (6, 3, 2), (24, 3, 8), (64, 1, 64)])
def test_by_default_weights_are_split_a_number_of_ways_that_divides_them(devices, data, fsdp):
    layout = mesh.planned_layout({"fsdp": -1}, {}, *find_topology(f"{devices}xH100"))
    assert dict(layout.mesh.shape) == {"data": data, "fsdp": fsdp, "tensor": 1}
    assert layout.sharding([4096], ["embed"]).shard_shape((4096,)) == (4096 // fsdp,)


def test_a_chip_is_known_by_its_whole_name():
    names = ("NVIDIA A100-SXM4-80GB", "NVIDIA RTX A1000", "NVIDIA H200", "NVIDIA GH200", "NVIDIA L40S", "NVIDIA L4")
    assert list(map(peak_flops, names)) == [312e12, None, 989e12, None, 362e12, 121e12]
    others = ("NVIDIA H100 80GB HBM3 MIG 1g.10gb", "NVIDIA H200 NVL", "TPU v4 lite", "NVIDIA T400", "NVIDIA L40")
    assert set(map(peak_flops, others)) == {None}


@pytest.mark.parametrize(
    ("topology", "kind", "devices"),
    [
        ("v4-128", "TPU v4", 64),
        ("v5litepod-16", "TPU v5 lite", 16),
        ("v5p-8", "TPU v5", 4),
        ("v6e-4", "TPU v6 lite", 4),
        ("tpu7x-128", "TPU7x", 128),
        ("2xT4", "Tesla T4", 2),
        ("8xA100-40", "NVIDIA A100-SXM4-40GB", 8),
        ("8xH100", "NVIDIA H100 80GB HBM3", 8),
        ("h100-pcie", "NVIDIA H100 PCIe", 1),
        ("72xGB200", "NVIDIA GB200", 72),
    ],
)
def test_a_topology_names_the_chip_that_jax_reports(topology, kind, devices):
    chip, count = find_topology(topology)
    assert (chip.teraflops * 1e12, count) == (peak_flops(kind), devices)


@pytest.mark.parametrize(
    "variables", [{"JAX_NUM_CPU_DEVICES": "4"}, {"XLA_FLAGS": "--xla_force_host_platform_device_count=4"}, {}]
)
def test_simulated_devices_get_spare_threads_for_the_length_of_a_call(monkeypatch, variables):
    monkeypatch.setattr(os, "environ", dict(variables))
    with quietly():
        assert int(os.environ.get("PJRT_NPROC", 0)) == 64 * bool(variables)
    assert os.environ == variables
