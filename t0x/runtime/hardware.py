"""Accelerators by name, with their makers' figures."""

import re
from typing import NamedTuple

from t0x.errors import T0xError


class Chip(NamedTuple):
    """What JAX takes for one device."""

    platform: str
    kind: str  # A pattern for the whole of JAX's `device_kind`.
    gigabytes: float  # In GiB, as the driver reports it.
    teraflops: float  # Dense, in bfloat16; in float32 for a chip that lacks that.
    cores: int = 1  # That a TPU slice's name counts for each device.
    has_bfloat16: bool = True
    per_host: int = 8  # Devices, on the usual machines.

    @property
    def usable_share(self) -> float:
        """On a GPU, what JAX takes unless XLA_PYTHON_CLIENT_MEM_FRACTION says otherwise. A TPU's runtime takes some."""
        return 0.75 if self.platform == "gpu" else 0.9

    @property
    def usable_bytes(self) -> int:
        return int(self.usable_share * self.gigabytes * 2**30)


CHIPS = {
    "v3": Chip("tpu", "TPU v3", 16, 61.5),
    "v4": Chip("tpu", "TPU v4", 32, 275, cores=2, per_host=4),
    "v5e": Chip("tpu", "TPU v5( lite|e)", 16, 197, per_host=4),
    "v5p": Chip("tpu", "TPU v5p?", 95, 459, cores=2, per_host=4),
    "v6e": Chip("tpu", "TPU v6( lite|e)", 32, 918, per_host=4),
    "tpu7x": Chip("tpu", "TPU7x", 95, 1153),
    "T4": Chip("gpu", r".*\bT4", 15, 8.1, has_bfloat16=False),
    "L4": Chip("gpu", r".*\bL4", 22.5, 121),
    "L40S": Chip("gpu", r".*\bL40S", 45, 362),
    "A100-40": Chip("gpu", r".*\bA100-\w+-40GB", 40, 312),
    "A100": Chip("gpu", r".*\bA100(-\w+-80GB| 80GB PCIe)", 80, 312),
    "H100": Chip("gpu", r".*\bH100 80GB HBM3", 79.6, 989),
    "H100-PCIe": Chip("gpu", r".*\bH100 PCIe", 79.6, 756),
    "H200": Chip("gpu", r".*\bH200", 140.4, 989),
    "B200": Chip("gpu", r".*\bB200", 179, 2250),
    "GB200": Chip("gpu", r".*\bGB200", 185, 2500, per_host=4),
}


def peak_flops(device_kind: str) -> float | None:
    return next((chip.teraflops * 1e12 for chip in CHIPS.values() if re.fullmatch(chip.kind, device_kind)), None)


def find_topology(name: str) -> tuple[Chip, int]:
    """The chip and the number of devices, for a name such as v4-128 or 8xH100."""
    chips = {known.lower(): chip for known, chip in CHIPS.items()}
    match = re.fullmatch(r"(?P<tpu>(?:v|tpu)\w+)-(?P<cores>\d+)|(?:(?P<count>\d+)x)?(?P<gpu>.+)", name.strip().lower())
    if match and (chip := chips.get((match["tpu"] or match["gpu"]).replace("v5litepod", "v5e"))):
        devices, rest = divmod(int(match["cores"]), chip.cores) if match["tpu"] else (int(match["count"] or 1), 0)
        if 0 < devices <= 4096 and not rest:
            return chip, devices
    raise T0xError(
        f"Unknown topology {name!r}. Write one like v4-128 or 8xH100, of up to 4,096 of: {', '.join(CHIPS)}."
    )
