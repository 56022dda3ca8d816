"""`--wire bf16`."""

import numpy as np
import pytest

from harness import read_metrics, read_safetensors


@pytest.mark.parametrize(
    "shape",
    [{"optimizer": "lars"}, {"workers": 3, "ps": 2}, {"recipe": "moco-v2", "queue_size": 48}],
    ids=str,
)
def test_a_step_differs_from_fp32s_by_the_rounding_alone(belfry, tiny_data, shape):
    job = {"model": "resnet8", "data": tiny_data, "batch": 24, "towers": 6, "steps": 1, "lr": 1} | shape
    runs = (
        belfry.train("start", **job | {"lr": 0}),
        belfry.train("fp32", **job),
        belfry.train(**job, wire="bf16"),
    )
    assert "bits depend on which worker" in belfry.processes[-1].stderr
    start, exact, rounded = (read_safetensors(run)[0] for run in runs)
    kernels = [name for name in start if "conv" in name]
    errors = [np.linalg.norm(rounded[k] - exact[k]) / np.linalg.norm(exact[k] - start[k]) for k in kernels]
    assert 2**-12 < min(errors) <= max(errors) < 2**-8
    assert read_metrics(runs[1], "step")[0]["loss"] == read_metrics(runs[2], "step")[0]["loss"]
