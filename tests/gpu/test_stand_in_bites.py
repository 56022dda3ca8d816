"""The stand-in must fail what a real GPU would fail, or would only let pass by luck."""

import shutil
import signal

import pytest
from stand_in_runs import BUILD, MISUSE_STATUS, needs_stand_in, on_stand_in, run_tool

from harness import TINY_JOB

pytestmark = needs_stand_in
FAULTS = BUILD / "tests" / "faults"


@pytest.mark.parametrize(
    ("fault", "command", "sign"),
    [
        ("dropped_wait", ["gpu_queues"], "[  FAILED  ] fences_order_three_queues"),
        ("swapped_gemm", ["gpu_ops", "fp32", "linear, logits"], "stand-in: cublasGemmEx: overrun"),
        ("wrong_stride", ["gpu_ops", "bf16", "conv 3x3"], "[  FAILED  ] conv 3x3"),
        ("missing_barrier", ["gpu_ops", "fp16", "norm"], "stand-in: norm_statistics_fp16: race"),
    ],
)
def test_a_fault_planted_in_the_backend_fails_a_test_that_passes_without_it(fault, command, sign):
    unbroken = run_tool(*command, env=on_stand_in())
    assert unbroken.returncode == 0, unbroken.stdout
    assert "[       OK ]" in unbroken.stdout
    faulty = run_tool(*command, env=on_stand_in(FAULTS / fault))
    assert faulty.returncode != 0
    assert sign in faulty.stdout


def test_a_dropped_wait_fails_training_too(belfry, tmp_path):
    shutil.copy(FAULTS / "dropped_wait" / "libbelfry-cuda.so", tmp_path)
    belfry.binary = shutil.copy(belfry.binary, tmp_path)
    run = belfry.start(
        "train", **TINY_JOB, steps=2, device="cuda", dir="run", verbose=True, env=on_stand_in()
    )
    run.wait_for_log("stand-in: .*race")


@pytest.mark.parametrize(
    "fault", ["early_weight_gradient", "early_reuse", "early_push", "early_step", "unshared_weights"]
)
def test_each_wait_between_a_towers_streams_is_missed_when_it_is_dropped(belfry, fault):
    belfry.binary = FAULTS / fault / "belfry"
    job = TINY_JOB | {"steps": 1000, "towers": 4, "device": "cuda:0"}
    belfry.start("train", **job, dir="run", verbose=True, env=on_stand_in()).wait_for_log("stand-in: .*race")


@pytest.mark.parametrize(
    ("mistake", "sign"),
    [
        ("overrun", "bytes at 4096 in an allocation of 4096"),
        ("host_pointer", "is not device memory"),
        ("misaligned_kernel", "a misaligned access"),
        ("misaligned_tensor", "is misaligned"),
        ("short_workspace", "a convolution: overrun"),
        ("use_after_free", "use after free"),
        ("launch_size", "bad launch size"),
        ("early_refill", "refilled before its copy's event"),
        ("early_overwrite", "race"),
        ("allocation_in_capture", "a capture forbids cudaMalloc"),
        ("wait_in_capture", "a capture forbids cudaStreamSynchronize"),
    ],
)
def test_misuse_ends_the_process(mistake, sign):
    result = run_tool("gpu_misuse", mistake, env=on_stand_in())
    assert result.returncode == MISUSE_STATUS, result.stdout
    assert sign in result.stdout


def test_the_host_cannot_read_device_memory():
    result = run_tool("gpu_misuse", "host_access", env=on_stand_in())
    assert -result.returncode in (signal.SIGSEGV, signal.SIGBUS)


@pytest.mark.parametrize("what", ["fresh_memory", "early_read"])
def test_values_that_nothing_has_written_yet_are_nan(what):
    assert "nan" in run_tool("gpu_misuse", what, env=on_stand_in()).stdout


def test_a_sum_that_took_in_a_failed_gpu_is_not_reported_as_valid():
    assert "GPU 1 failed while launching" in run_tool("gpu_misuse", "failed_peer", env=on_stand_in()).stdout
