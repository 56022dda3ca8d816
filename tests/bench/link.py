"""resnet50 through a link on which a step's traffic each way takes half of its compute's time. Needs root."""

import argparse
import os
import statistics
import tempfile

from compare import compare
from training import WARM_UP_STEPS, imagenet_job

from harness import Belfry, read_metrics, read_safetensors
from harness.network import Network

BATCH = 32


def run(steps, bits_a_second=None):
    with tempfile.TemporaryDirectory() as folder, Belfry(folder) as belfry:
        network = Network(belfry)
        server, host = network.add_host("server"), network.add_host("worker")
        if bits_a_second:
            network.limit(host, f"{bits_a_second:.0f}bit")
        job = imagenet_job("resnet50", BATCH, WARM_UP_STEPS + steps) | {"towers": 2}
        member = {"prefix": host.prefix, "join": f"{server.address}:7464", "insecure": True}
        chief = belfry.start("ps", prefix=server.prefix, **job, dir="run", insecure=True)
        belfry.start("feeder", **member)
        belfry.start("worker", **member, device="cpu")
        chief.wait(timeout=600)
        records = read_metrics(belfry.folder / "run", "step")[WARM_UP_STEPS:]
        return {
            "images/s": BATCH / statistics.mean(record["seconds"] for record in records),
            "seconds of compute a step": statistics.mean(record["compute_s"] for record in records),
            "MB each way a step": sum(t.nbytes for t in read_safetensors(belfry.folder / "run")[0].values())
            / 1e6,
        }


def main(arguments):
    free = []

    def unlimited():
        free.append(run(arguments.steps))
        return free[-1]

    def limited():
        rate = 8e6 * free[-1]["MB each way a step"] / (free[-1]["seconds of compute a step"] / 2)
        print(f"  limiting to {rate / 1e6:.0f} Mbit/s", flush=True)
        return run(arguments.steps, rate)

    compare("resnet50, 224 px, batch 32", {"unlimited": unlimited, "limited": limited}, arguments.rounds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=4, help="timed steps in a round")
    chosen = parser.parse_args()
    if os.geteuid() == 0:
        main(chosen)
    else:
        print("link: skipped: making network namespaces needs root")
