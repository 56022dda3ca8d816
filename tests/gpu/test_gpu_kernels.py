"""What the compiler says of the kernels, and what docs/gpu.md says of them."""

import re
from collections import defaultdict

import pytest
from stand_in_runs import BUILD, needs_stand_in, new_report, on_stand_in, read_report, run_tool

from harness.processes import ROOT

pytestmark = needs_stand_in


def test_no_kernel_spills_registers_on_any_architecture():
    report = (BUILD / "worker" / "cuda" / "ptxas.txt").read_text()
    entries = re.findall(
        r"Compiling entry function '(\w+)' for '(\w+)'\n.*\n"
        r" *(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill loads",
        report,
    )
    assert len(entries) == report.count("Compiling entry function")
    kernels = defaultdict(set)
    for kernel, architecture, *local_bytes in entries:
        kernels[architecture].add(kernel)
        assert local_bytes == ["0", "0", "0"], f"{kernel} uses local memory on {architecture}"
    assert kernels.keys() == {"sm_75", "sm_80", "sm_90", "sm_100", "sm_120"}
    assert "affine_apply_bf16" in kernels["sm_90"]
    assert all(names == kernels["sm_90"] for names in kernels.values())


def test_the_documented_bytes_per_image_are_those_that_the_kernels_move(tmp_path):
    moved = []
    for images in (1, 2):
        report = new_report(tmp_path / f"report-{images}")
        result = run_tool("gpu_tower", "resnet50", images, "--traffic", env=on_stand_in(report=report))
        assert result.returncode == 0, result.stdout
        moved.append(read_report(report))
    # The difference leaves out what a tower moves once, whatever its size.
    megabytes = {
        name.removeprefix("bytes of ").removesuffix("_bf16"): amount / 1e6
        for name, amount in (moved[1] - moved[0]).items()
        if name.startswith("bytes of ") and amount > 100_000
    }
    assert (
        sum(amount for name, amount in (moved[1] - moved[0]).items() if name.startswith("bytes of ")) <= 200e6
    )
    rows = re.findall(
        r"^\| `(\w+)` \|.*\| ([\d.]+) \|$", (ROOT / "docs" / "gpu.md").read_text(), re.MULTILINE
    )
    assert {name: float(figure) for name, figure in rows} == pytest.approx(megabytes, abs=0.051)


@pytest.mark.parametrize("multiprocessors", [2, 132])
def test_sums_are_right_on_larger_grids(multiprocessors):
    result = run_tool("gpu_ops", "bf16", "norm*", env=on_stand_in(multiprocessors=multiprocessors))
    assert result.returncode == 0, result.stdout
    assert "OK ] norm, many pixels" in result.stdout
