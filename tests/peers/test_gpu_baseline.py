"""The bundle's PyTorch baseline gets its only rehearsal here, on the CPU."""

import json
import subprocess
import sys

from harness.processes import ROOT


def test_the_baseline_trains_and_reports_a_speed():
    sizes = ["--model=resnet18", "--image-size=8", "--batch=2", "--steps=1", "--device=cpu"]
    output = subprocess.check_output([sys.executable, ROOT / "tests/gpu/on_gpu/torch_speed.py", *sizes])
    assert json.loads(output)["images_per_second"] > 0
