"""What the tests of the real binary share. Needs only numpy; tests/conftest.py has the fixtures."""

from harness.cluster import Cluster, assert_undisturbed, endless_job, figures
from harness.datasets import make_class_folders, make_idx, write_png
from harness.processes import (
    PATIENCE_SECONDS,
    TINY_JOB,
    Belfry,
    Process,
    flags,
    free_address,
    free_port,
    wait_until,
)
from harness.runs import (
    assert_same_tensors,
    checkpoints,
    last_step,
    read_metrics,
    read_safetensors,
    wait_for_step,
)

__all__ = [
    "PATIENCE_SECONDS",
    "TINY_JOB",
    "Belfry",
    "Cluster",
    "Process",
    "assert_same_tensors",
    "assert_undisturbed",
    "checkpoints",
    "endless_job",
    "figures",
    "flags",
    "free_address",
    "free_port",
    "last_step",
    "make_class_folders",
    "make_idx",
    "read_metrics",
    "read_safetensors",
    "wait_for_step",
    "wait_until",
    "write_png",
]
