"""Training on the CPU: the whole Belfry cluster beside PyTorch at its best, on the same cores."""

import argparse
import itertools
import json
import os
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

from compare import TUNED_ALLOCATOR, compare, watch

from harness import Belfry, Process, flags, free_port, read_metrics, read_safetensors

JOB = Path(__file__).with_name("training_torch_job.py")
TENSORFLOW_JOB = JOB.with_name("training_tensorflow_job.py")
CORES = len(os.sched_getaffinity(0))
WARM_UP_STEPS = 2


def real_data(name):
    path = Path(os.environ.get("BELFRY_TEST_DATA", "nowhere"), name)
    if not path.is_dir():
        raise FileNotFoundError(f"{name} is not in the folder that BELFRY_TEST_DATA names")
    return path


def run_belfry(**options):
    with tempfile.TemporaryDirectory() as folder, Belfry(folder) as belfry:
        seconds, memory = watch(belfry.start("train", dir="run", device="cpu", **options))
        run = Path(folder, "run")
        evaluations = read_metrics(run, "eval")
        return {
            "seconds": seconds,
            "memory": memory,
            "step_times": [record["time"] for record in read_metrics(run, "step")],
            "accuracy": evaluations and evaluations[-1]["correct1"] / evaluations[-1]["samples"],
            "tensors": {name: tensor.tobytes() for name, tensor in read_safetensors(run)[0].items()},
        }


def run_peer(command, **variables):
    with tempfile.TemporaryDirectory() as folder:
        process = Process(command, Path(folder, "peer"), env=os.environ | TUNED_ALLOCATOR | variables)
        seconds, memory = watch(process)
        return {"seconds": seconds, "memory": memory} | json.loads(process.stdout.splitlines()[-1])


def run_torch(work, mode, **options):
    return run_peer([sys.executable, JOB, work, *flags(mode=mode, port=free_port(), **options)])


def speed(run, batch):
    steps = [after - before for before, after in itertools.pairwise(run["step_times"][WARM_UP_STEPS - 1 :])]
    return {"images/s": batch / statistics.mean(steps), "memory, MiB": run["memory"]}


def outcome(run):
    return {"seconds, start to finish": run["seconds"], "top-1, %": 100 * run["accuracy"]}


def imagenet_job(model, batch, steps):
    data = real_data("imagenet-300")
    return {"model": model, "data": data, "val": "none", "batch": batch, "steps": steps, "lr": 0.01}


def throughput(model, arguments):
    batch, steps = 32, WARM_UP_STEPS + arguments.steps
    job = imagenet_job(model, batch, steps) | {"towers": 2, "workers": arguments.workers}

    def peer(mode):
        return speed(run_torch("synthetic", mode, model=model, batch=batch, steps=steps), batch)

    contenders = {"Belfry": lambda: speed(run_belfry(**job), batch)}
    contenders |= {f"PyTorch {mode}": partial(peer, mode) for mode in arguments.peers}
    if arguments.tensorflow and model.startswith("resnet"):
        command = [arguments.tensorflow, TENSORFLOW_JOB, model, batch, steps]
        contenders["TensorFlow"] = lambda: speed(run_peer(command, TF_ENABLE_ONEDNN_OPTS="1"), batch)
    compare(
        f"{model}, 224 px, batch {batch}: Belfry on JPEGs, its peers on noise", contenders, arguments.rounds
    )


def fashion_mnist(arguments):
    def peer(mode):
        return outcome(run_torch("fashion-mnist", mode))

    contenders = {"Belfry": lambda: outcome(run_belfry(recipe="fashion-mnist", workers=2, ps=2))}
    contenders |= {f"PyTorch {mode}": partial(peer, mode) for mode in arguments.peers}
    compare("the fashion-mnist recipe", contenders, arguments.rounds)


def wire(arguments):
    def measure(format, seeds):
        return outcome(run_belfry(recipe="fashion-mnist", workers=2, ps=2, wire=format, seed=next(seeds)))

    contenders = {f"--wire {name}": partial(measure, name, itertools.count()) for name in ("fp32", "bf16")}
    compare("the fashion-mnist recipe, a new seed each round", contenders, arguments.rounds)


def threads(arguments):
    batch = 32
    job = imagenet_job("resnet18", batch, WARM_UP_STEPS + arguments.steps) | {"towers": 1, "workers": 1}
    results = []

    def measure(count):
        run = run_belfry(**job, threads=count)
        results.append(run["tensors"])
        return speed(run, batch)

    contenders = {f"--threads {count}": partial(measure, count) for count in (CORES, 1)}
    compare("resnet18, 224 px, one tower of 32", contenders, arguments.rounds)
    assert all(tensors == results[0] for tensors in results), "the thread count changed the weights"
    print("  the weights have the same bits in every run")


def imagenette(arguments):
    data = real_data("imagenette")
    job = {"model": "resnet18", "data": data, "image_size": 64, "batch": 64, "towers": 2, "epochs": 8}
    job |= {"lr": 0.05, "warmup_epochs": 1, "zero_init_residual": True, "eval_epochs": 8}
    own_seeds, peer_seeds = itertools.count(), itertools.count()
    contenders = {"Belfry": lambda: outcome(run_belfry(**job, seed=next(own_seeds)))}
    if arguments.peers:
        contenders["PyTorch eager"] = lambda: outcome(
            run_torch("imagenette", "eager", data=data, seed=next(peer_seeds))
        )
    compare("resnet18 on Imagenette, 64 px, 8 epochs, a new seed each round", contenders, arguments.rounds)


WORKS = {
    "resnet50": partial(throughput, "resnet50"),
    "resnet18": partial(throughput, "resnet18"),
    "mobilenetv3_large_100": partial(throughput, "mobilenetv3_large_100"),
    "efficientnet_b0": partial(throughput, "efficientnet_b0"),
    "vgg16": partial(throughput, "vgg16"),
    "fashion-mnist": fashion_mnist,
    "wire": wire,
    "threads": threads,
    "imagenette": imagenette,
}


def main():
    modes = ["eager", "compile", "ddp"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", metavar="WORK", help=f"any of {', '.join(WORKS)} (default: all)")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=4, help="timed steps in a round, for images/s")
    parser.add_argument("--workers", type=int, help="for images/s (default: Belfry's own)")
    parser.add_argument(
        "--peers",
        nargs="*",
        choices=[*modes, "bf16"],
        default=modes,
        help="PyTorch's modes; bf16 is eager under autocast, and is left out by default",
    )
    parser.add_argument(
        "--tensorflow", metavar="PYTHON", help="a Python that has it, for the ResNets' images/s"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.works) - set(WORKS):
        parser.error(f"there is no work {min(unknown)!r}; choose from {', '.join(WORKS)}")
    for work in arguments.works or WORKS:
        try:
            WORKS[work](arguments)
        except FileNotFoundError as error:
            print(f"{work}: skipped: {error}")


if __name__ == "__main__":
    main()
