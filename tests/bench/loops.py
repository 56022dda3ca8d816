"""The share of its time that each event loop spends copying, with a worker that computes nothing."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from harness import Belfry, Cluster, last_step

TOWER_IMAGES, IMAGE_SIZE = 256, 224
BATCH_BYTES = TOWER_IMAGES * IMAGE_SIZE * IMAGE_SIZE * 3
SAMPLES_A_SECOND = 2000
WARM_UP_STEPS = 8
ROLES = ("feeder-1", "worker-1", "ps-2", "chief")
TRANSPORTS: dict[str, dict[str, object]] = {
    "local": {},
    "tcp": {"local_sockets": False},
    "key": {"local_sockets": False, "key": "key"},
}
# Functions of the C library, the kernel and Belfry. pools_put is that of version 0.1.0, for comparison.
COPYING = re.compile(
    r"mem(cpy|move|set)|copy_user|rep_movs|_copy_(to|from)_iter|copy_page|clear_page|copy_payload|pools_put"
)


def loop_thread(process):
    """A worker's loop runs on the library's thread. Any other runs on the process's first."""
    names = Path(f"/proc/{process}/task").glob("*/comm")
    return next((int(name.parent.name) for name in names if name.read_text() == "belfry-loop\n"), process)


def profile(threads, seconds, file):

    record = ["perf", "record", "-q", "-g", "-e", "cpu-clock", f"-F{SAMPLES_A_SECOND}", "-o", file]
    subprocess.run([*record, "-t", ",".join(map(str, threads)), "--", "sleep", str(seconds)], check=True)


def read_samples(file):
    """Yields each sample's thread, and its functions from the innermost up to the first outside the kernel.

    So a page fault counts as copying if a copy caused it. Frames further out would need frame pointers.
    """
    command = ["perf", "script", "-i", file, "--no-inline", "-F", "tid,ip,sym,dso"]
    for sample in subprocess.run(command, check=True, capture_output=True, text=True).stdout.split("\n\n"):
        if not sample.strip():
            continue
        thread, *frames = sample.strip().splitlines()
        in_kernel = sum("[kernel." in frame for frame in frames)
        yield int(thread), frames[: in_kernel + 1]


def is_copying(frames):
    """Without libc6-dbg, memcpy has no name, so all that is nameless in the C library counts."""
    return any(COPYING.search(frame) or re.search(r"\[unknown\].*/libc\.", frame) for frame in frames)


def page_faults(cluster):
    """Of each role's whole process so far. Memory that is used again causes none."""
    fields = {
        role: Path(f"/proc/{cluster[role].pid}/stat").read_text().rpartition(")")[2].split() for role in ROLES
    }
    return Counter({role: int(fields[role][7]) for role in ROLES})


def start_cluster(belfry, towers, transport):
    job = {
        "model": "resnet50",
        "data": "synthetic",
        "val": "none",
        "image_size": IMAGE_SIZE,
        "steps": 1_000_000,
    }
    job |= {"num_classes": 1000, "towers": towers, "batch": towers * TOWER_IMAGES, "lr": 0.001}
    belfry.run("keygen", "key")
    cluster = Cluster(belfry, job, shards=2, workers=0, **TRANSPORTS[transport])
    cluster.configure("feeder-1", threads=None)
    cluster.roles["worker-1"] = ("bench", {"join": cluster.address})
    cluster.start().train_until(WARM_UP_STEPS)
    return cluster


def measure(towers, seconds, transport):
    with tempfile.TemporaryDirectory() as folder, Belfry(folder) as belfry:
        cluster, file = start_cluster(belfry, towers, transport), f"{folder}/perf.data"
        loops = {loop_thread(cluster[role].pid): role for role in ROLES}
        first_step, began, faults = last_step(cluster.run), time.monotonic(), page_faults(cluster)
        profile(loops, seconds, file)
        steps, faults = last_step(cluster.run) - first_step, page_faults(cluster) - faults
        rate = steps / (time.monotonic() - began)
        cluster.kill(*ROLES)
        busy, copying = Counter[str](), Counter[str]()
        for thread, frames in read_samples(file):
            busy[loops[thread]] += 1
            copying[loops[thread]] += is_copying(frames)

    pixels = rate * towers * BATCH_BYTES / 1e9
    print(f"{towers} tower(s) a step: {rate:.1f} gradients/s, {pixels:.2f} GB/s of pixels")
    print("  role      loop is busy  copies, of wall time  of busy time  process's page faults a step")
    possible = seconds * SAMPLES_A_SECOND
    for role in ROLES:
        shares = f"{busy[role] / possible:13.1%}{copying[role] / possible:22.2%}"
        shares += f"{copying[role] / max(busy[role], 1):14.1%}"
        print(f"  {role:<9}{shares}{faults[role] / max(steps, 1):30.0f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--towers",
        type=int,
        nargs="+",
        default=[1, 8],
        help="of 256 images; 1 gives most gradients, 8 most batches",
    )
    parser.add_argument("--seconds", type=float, default=8, help="of each profile")
    parser.add_argument("--transport", choices=TRANSPORTS, default="local", help="key is encrypted TCP")
    arguments = parser.parse_args()
    if not shutil.which("perf"):
        print("skipped: this needs perf; install linux-perf", file=sys.stderr)
        sys.exit()
    for count in arguments.towers:
        measure(count, arguments.seconds, arguments.transport)
