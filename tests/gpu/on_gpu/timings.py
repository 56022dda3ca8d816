"""The timings. Each takes the programs, notes its images a second in `speeds`, and returns a few words."""

import json
import os
import tempfile
from functools import partial
from pathlib import Path

from programs import HERE, SkipError, records

TUNED = {"towers": 1, "precision": "bf16", "ps": 4}
RATIOS = [("bf16", "eager"), ("bf16", "compiled"), ("autotuned", "compiled"), ("defaults", "its defaults")]
speeds = {}


def belfry(programs, name, **options):
    job = programs.sizes["speed"] | {"num_classes": 1000, "lr": 0.01}
    steps = records(programs.train(**job, **options)[0], "step")[job["steps"] // 4 :]
    seconds = steps[-1]["time"] - steps[0]["time"]
    speeds[name] = job["batch"] * (len(steps) - 1) / seconds
    parts = ", ".join(
        f"{part} {1e3 * sum(step[f'{part}_s'] for step in steps) / len(steps):.1f}"
        for part in ("data_wait", "compute", "exchange", "update")
    )
    return f"{speeds[name]:.0f} img/s; ms a step: {parts}"


def on_jpegs(programs):
    """The bundle's few photographs under many names. Feeders decode each anew."""
    photos = sorted(HERE.glob("photos/*"))
    if not photos:
        raise SkipError("the bundle was packed without photographs")
    data = Path(tempfile.mkdtemp(dir=programs.scratch))
    for number in range(16 * programs.sizes["speed"]["batch"]):
        path = data / str(number % 2) / f"{number}.jpg"
        path.parent.mkdir(exist_ok=True)
        path.symlink_to(photos[number % len(photos)])
    result = belfry(programs, "JPEG", **TUNED, data=data, val="none")
    return f"{result}; {len(os.sched_getaffinity(0))} cores"


def tower(programs):
    times = json.loads(programs.run(HERE / "bin" / "gpu_tower", *programs.sizes["tower"])[0])
    parts = ", ".join(
        f"{part} {times[f'{part}_ms']:.1f}" for part in ("conv", "weight_gradient", "norm", "other")
    )
    return f"{times['images_per_second']:.0f} img/s; {times['tower_ms']:.1f} ms: {parts}"


def torch(programs, name, arguments=()):
    result = programs.torch("torch_speed.py", *programs.sizes["torch"], *arguments)
    speeds[name] = result["images_per_second"]
    return f"{speeds[name]:.0f} img/s, PyTorch {result['version']}"


def checks():
    """Those that matter most first. Compiling comes last, and takes whatever time is left."""
    return {
        "Belfry, bf16": partial(belfry, name="bf16", **TUNED),
        "PyTorch, eager": partial(torch, name="eager"),
        "Belfry, default options": partial(belfry, name="defaults"),
        "PyTorch, default options": partial(torch, name="its defaults", arguments=["--defaults"]),
        "Belfry, the GPU alone": tower,
        "Belfry, --autotune": partial(belfry, name="autotuned", **TUNED, autotune="true"),
        "Belfry, from JPEG files": on_jpegs,
        "PyTorch, compiled": partial(torch, name="compiled", arguments=["--compile"]),
    }


def ratios():
    return [
        f"Belfry ({ours}) is {speeds[ours] / speeds[theirs]:.2f} times as fast as PyTorch ({theirs})."
        for ours, theirs in RATIOS
        if ours in speeds and theirs in speeds
    ]
