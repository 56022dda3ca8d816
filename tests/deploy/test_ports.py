"""Systems that CI lacks: Debian 13, and 64-bit Arm under emulation. Each builds this tree as it stands."""

import json
import shutil

import pytest
from roots import DEBIAN_13, inside, kept_root

from harness import assert_same_tensors, flags, read_metrics

pytestmark = pytest.mark.long

# qemu's cores, by the vectors that decide oneDNN's kernels. Pointer authentication is slow to emulate.
CORES = {
    "neon": "neoverse-n1",  # Graviton 2
    "sve-256": "neoverse-v1,pauth=off",  # Graviton 3
    "sve-128": "neoverse-n2,pauth=off",  # The nearest to Grace and Graviton 4
}


def test_debian_13_builds_without_warnings_and_passes():
    script = "BELFRY_BUILD=/root/build /belfry/tests/run -DBELFRY_WERROR=ON"
    print(inside(kept_root("debian-13", DEBIAN_13), script)[-3000:])


@pytest.fixture(scope="module")
def arm_root():
    root = kept_root("aarch64", DEBIAN_13)
    script = """
        dpkg --add-architecture arm64
        /belfry/deploy/install-packages aarch64
        cmake -S /belfry -B build --toolchain cmake/aarch64.cmake -DBELFRY_TESTS=ON -DBELFRY_WERROR=ON
        cmake --build build --parallel $(nproc)
    """
    inside(root, script)
    return root


def emulate(root, core, script):
    return inside(root, f"export QEMU_CPU={CORES[core]}\n{script}", runs_aarch64=True)


@pytest.mark.parametrize("core", CORES)
def test_aarch64_passes_the_operation_suite(arm_root, core):
    emulate(arm_root, core, "build/tests/test_cpu_ops")


def test_aarch64_passes_the_other_c_tests(arm_root):
    script = """
        build/tests/simulate --seeds 50
        ctest --test-dir build --parallel $(nproc) --output-on-failure -E 'simulate|test_cpu_ops'
    """
    print(emulate(arm_root, "sve-128", script)[-5000:])


def losses(run):
    return [record["loss"] for record in read_metrics(run, "step")]


def probabilities(answers):
    return {
        (number, label): probability
        for number, answer in enumerate(map(json.loads, answers.splitlines()))
        for label, probability in zip(answer["labels"], answer["probabilities"], strict=True)
    }


def test_aarch64_trains_alike_on_two_clusters_and_agrees_with_this_host(arm_root, belfry, tiny_data):
    folder = arm_root / "root/job"
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(tiny_data, folder / "data")
    job = {"model": "resnet8", "batch": 12, "towers": 4, "steps": 4}
    train = " ".join(["../build/belfry train --data data", *flags(**job)])
    script = f"""
        cd job
        {train} --dir small --threads 1
        {train} --dir large --threads 2 --workers 2 --ps 2 --feeders 2
        ../build/belfry predict --weights small --json --top-k 4 data/val >answers
    """
    assert " with 128-bit SVE" in emulate(arm_root, "sve-128", "build/belfry --version")
    emulate(arm_root, "sve-128", script)
    assert_same_tensors(folder / "small", folder / "large")

    assert losses(folder / "small") == pytest.approx(losses(belfry.train(**job, data=tiny_data)), rel=1e-4)
    native = belfry.run("predict", folder / "data/val", weights=folder / "small", json=True, top_k=4)
    emulated = probabilities((folder / "answers").read_text())
    assert len(emulated) == 28 * 4
    assert emulated == pytest.approx(probabilities(native.stdout), abs=2e-4)
