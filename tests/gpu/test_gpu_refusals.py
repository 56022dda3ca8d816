"""Which device is taken, where NVIDIA's libraries are found, and what is said when they are not."""

import os
import shutil
from pathlib import Path

import pytest
from stand_in_runs import BUILD, STAND_IN, needs_namespaces, needs_stand_in, on_stand_in

from harness import TINY_JOB

JOB = TINY_JOB | {"steps": 1, "towers": 1, "dir": "run"}
# Hides the toolkit, and any driver, from the dynamic linker.
HIDDEN = [
    "/usr/bin/unshare",
    "-rm",
    "/bin/sh",
    "-c",
    '/bin/mount --bind /dev/null /etc/ld.so.cache && exec "$@"',
    "sh",
]
without_driver = pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="this host has an NVIDIA driver")


def install(folder, *patterns):
    folder.mkdir(parents=True, exist_ok=True)
    for pattern in patterns:
        for library in STAND_IN.glob(pattern):
            shutil.copy(library, folder)
    return folder


def bare_host(tmp_path, *patterns):
    """A host with a driver and the given libraries, and no toolkit or Python."""
    libraries = install(tmp_path / "lib", "libcuda.so.1", *patterns)
    nowhere = dict.fromkeys(
        ("CUDA_HOME", "HOME", "PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH"), tmp_path
    )
    return nowhere | {"LD_LIBRARY_PATH": libraries}


@without_driver
def test_without_a_driver_auto_takes_the_cpu_and_cuda_is_refused(belfry):
    line = belfry.refused("train", **JOB, device="cuda")
    assert "no NVIDIA driver" in line
    assert "--device cpu" in line
    log = belfry.run("train", **JOB).stderr
    assert "CPU" in log
    assert "warning" not in log


@needs_stand_in
def test_auto_takes_the_gpus_and_says_so(belfry):
    assert "Stand-in GPU" in belfry.run("train", **JOB, env=on_stand_in()).stderr


@needs_stand_in
def test_auto_warns_when_it_leaves_a_gpu_unused(belfry):
    log = belfry.run("train", **JOB, env=on_stand_in(driver=12080)).stderr
    assert "using the CPU, though this host has a GPU: the NVIDIA driver is for CUDA 12.8" in log


@needs_stand_in
def test_auto_passes_over_gpus_that_are_too_old(belfry):
    log = belfry.run("train", **JOB | {"towers": 2}, env=on_stand_in(old_gpu=0)).stderr
    assert "using only 1 of 2 GPUs: GPU 0 (Stand-in GPU) has compute capability 6.1" in log
    assert "computing on 1 GPU" in log
    log = belfry.run("train", **JOB | {"dir": "old"}, env=on_stand_in(capability=70)).stderr
    assert "using the CPU, though this host has a GPU: GPU 1 (Stand-in GPU) has compute capability 7.0" in log


@needs_stand_in
def test_a_pass_that_no_engine_runs_is_named_with_its_layer_and_cudnns_words(belfry):
    line = belfry.refused("train", **JOB, env=on_stand_in(failing_result=1), status=1)
    assert "layer conv1: none of cuDNN's engines runs the weight gradient pass" in line
    assert "CUDNN_STATUS_NOT_SUPPORTED (this engine cannot run here)" in line


@needs_stand_in
def test_a_convolution_that_cannot_be_captured_points_to_the_switch_that_helps(belfry):
    line = belfry.refused("train", **JOB, env=on_stand_in(broken_capture=1), status=1)
    assert "in layer conv1 (forward): CUDNN_STATUS_NOT_SUPPORTED (it cannot be captured)" in line
    assert "--no-cuda-graphs" in line
    belfry.run("train", "--no-cuda-graphs", **JOB, device="cuda", env=on_stand_in(broken_capture=1))


@needs_stand_in
@pytest.mark.parametrize(
    ("host", "options", "cause", "remedy"),
    [
        ({"gpus": 0}, {}, "sees no GPU", "CUDA_VISIBLE_DEVICES"),
        ({"driver": 12040}, {}, "is for CUDA 12.4", "version 580"),
        ({"capability": 70}, {}, "compute capability 7.0", "--device cpu"),
        ({"capability": 75}, {"precision": "bf16"}, "bf16", "--precision fp16"),
        ({}, {"device": "cuda:2"}, "no GPU 2", "0 to 1"),
        ({"memory_mib": 16}, {}, "out of memory", "nvidia-smi"),
        ({"memory_mib": 40}, {"batch": 256, "image_size": 32}, "memory", "--towers"),
    ],
)
def test_a_gpu_that_cannot_do_the_job_is_one_line(belfry, host, options, cause, remedy):
    line = belfry.refused("train", **JOB | {"device": "cuda"} | options, env=on_stand_in(**host), status=1)
    assert cause in line
    assert remedy in line


@needs_stand_in
@needs_namespaces
@pytest.mark.parametrize(
    ("missing", "settings", "cause", "remedy"),
    [
        ("libcudart*", {}, "libcudart.so.13 was not found", "nvidia-cuda-runtime"),
        ("libcublasLt*", {}, "libcublasLt.so.13 was not found", "nvidia-cublas"),
        ("libcudnn*", {}, "cuDNN 9 was not found", "nvidia-cudnn-cu13"),
        ("libcudnn_graph*", {}, "cuDNN 9 was not found", "nvidia-cudnn-cu13"),
        ("libcudnn_heuristic*", {}, "is incomplete", "nvidia-cudnn-cu13"),
        ("nothing", {"STAND_IN_CUDNN": 90501}, "version 9.5 for CUDA 13", "9.12 or later"),
        ("nothing", {"STAND_IN_CUDNN_CUDA": 12090}, "for CUDA 12", "nvidia-cudnn-cu13"),
    ],
)
def test_a_missing_or_old_library_is_one_line(belfry, tmp_path, missing, settings, cause, remedy):
    env = bare_host(tmp_path, "lib*") | settings
    for library in env["LD_LIBRARY_PATH"].glob(missing):
        library.unlink()
    line = belfry.refused("train", **JOB, device="cuda", env=env, prefix=HIDDEN, status=1)
    assert cause in line
    assert remedy in line


@needs_stand_in
def test_a_build_without_the_module_says_so(belfry, tmp_path):
    belfry.binary = shutil.copy(belfry.binary, tmp_path)
    line = belfry.refused("train", **JOB, device="cuda", env={"LD_LIBRARY_PATH": STAND_IN})
    assert "this build has no CUDA backend" in line


@needs_stand_in
@needs_namespaces
def test_an_installed_belfry_passes_an_old_cudnn_for_the_wheels_of_a_python_on_the_path(belfry, tmp_path):
    prefix = tmp_path / "a prefix"
    wheels = prefix / "lib" / "python3.12" / "site-packages" / "nvidia"
    install(wheels / "cu13" / "lib", "libcudart*", "libcublas*")
    install(wheels / "cudnn" / "lib", "libcudnn*")
    shutil.copy(BUILD / "libbelfry-cuda.so", install(prefix / "lib" / "belfry"))
    belfry.binary = shutil.copy(belfry.binary, install(prefix / "bin"))
    env = bare_host(tmp_path) | {"PATH": os.pathsep.join(["/nowhere", str(prefix / "bin")])}
    shutil.copy(BUILD / "tests/faults/old_cudnn/libcudnn_graph.so.9", env["LD_LIBRARY_PATH"])
    assert "Stand-in GPU" in belfry.run("train", **JOB, device="cuda", env=env, prefix=HIDDEN).stderr


@needs_stand_in
@without_driver
def test_the_module_links_with_the_real_libraries(belfry, tmp_path):
    """Only the driver is the stand-in's, and the real runtime is the first to notice."""
    env = {"LD_LIBRARY_PATH": install(tmp_path / "lib", "libcuda.so.1")}
    assert "CUDA cannot list the GPUs" in belfry.refused("train", **JOB, device="cuda", env=env, status=1)
