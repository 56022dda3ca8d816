"""resnet18 on Imagenette, through the real cluster on the stand-in, beside the CPU."""

import pytest
from stand_in_runs import losses, needs_stand_in, train, update_error

from harness import assert_same_tensors, read_metrics

pytestmark = needs_stand_in
# Of each loss, and of the whole change to the weights. Rounding flips ReLUs, step after step.
TOLERANCES = {"default": (5e-3, 0.25), "bf16": (2e-2, 0.5)}
# Norms over so few values make the gradient chaotic, unless the blocks start as the identity.
SMALL = {"image_size": 64, "batch": 8, "towers": 2, "eval_samples": 8, "zero_init_residual": True}
# At the default size and rate, training is chaotic from the third step on: rounding the first weights to tf32
# just once, on the CPU, moves the second loss by 0.07% and the third by 0.3%. So that size takes two steps.


@pytest.mark.parametrize(
    "size",
    [
        pytest.param(SMALL, id="small"),
        pytest.param({"eval_samples": 64, "steps": 2, "timeout": 3600}, id="default", marks=pytest.mark.long),
    ],
)
def test_the_gpu_follows_the_cpu_with_any_number_of_towers_at_once(belfry, real_data, size):
    job = {"model": "resnet18", "data": real_data / "imagenette", "steps": 3} | size
    cpu, start = belfry.train("cpu", **job), belfry.train("start", **job, lr=0)
    print("cpu", losses(cpu), "without updates", losses(start))
    gpu = {"gpus": 1, "memory_mib": 16384, "multiprocessors": 132}
    for name, (of_loss, of_update) in TOLERANCES.items():
        options = {} if name == "default" else {"precision": name, "gpu_towers": 2}
        run, _ = train(belfry, name, gpu, **job, **options, device="auto")
        print(name, losses(run), "update off by", update_error(run, cpu, start))
        assert "towers at once: Stand-in GPU" in belfry.processes[-1].stderr
        assert losses(run) == pytest.approx(losses(cpu), rel=of_loss)
        assert update_error(run, cpu, start) < of_update
        assert read_metrics(run, "eval")[-1]["samples"] == job["eval_samples"]
    one_at_a_time, _ = train(belfry, "alone", gpu, **job, precision="bf16", gpu_towers=1)
    assert_same_tensors(one_at_a_time, run)
