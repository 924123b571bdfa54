"""A host's peak memory in `t0x eval`, on two loopback hosts as their simulated CPU devices grow in number.

    python -m benchmarks.hosts --model google/flan-t5-small --tasks super_glue/rte --data_dir DATA

Flags other than `--devices` go to `t0x eval`. It runs on Linux.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path


def evaluate(flags, hosts, devices):
    """Returns each host's peak in GB, and every score."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    environment = os.environ | {
        "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices), "JAX_COORDINATOR_BIND_ADDRESS": address,
    }  # fmt: skip
    with tempfile.TemporaryDirectory() as folder:
        processes = []
        for index in range(hosts):
            joining = [f"--coordinator_address={address}", f"--process_count={hosts}", f"--process_index={index}"]
            command = [sys.executable, "-m", "t0x.eval", *flags, "--output_dir", folder, *joining * (hosts > 1)]
            processes.append(subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL))
        ends = [os.wait4(process.pid, 0) for process in processes]
        if any(status for _, status, _ in ends):
            sys.exit("The evaluation failed.")
        lines = Path(folder, "predictions.jsonl").read_text().splitlines()
    return [used.ru_maxrss * 1024 / 1e9 for *_, used in ends], [x for line in lines for x in json.loads(line)["scores"]]


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--devices", type=int, nargs="+", default=[2, 10], help="on each host")
    own, flags = parser.parse_known_args()
    (alone,), expected = evaluate(flags, 1, 1)
    print(f"One device: {alone:.2f} GB, for {len(expected):,} scores.", flush=True)
    for devices in own.devices:
        peaks, scores = evaluate(flags, 2, devices)
        error = max(abs(found - one) for found, one in zip(scores, expected, strict=True))
        print(f"2 hosts of {devices} devices: {max(peaks):.2f} GB. Scores differ by at most {error:.1e}.", flush=True)


if __name__ == "__main__":
    main()
