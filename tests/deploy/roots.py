"""Bare Debian roots, and images on top of one, without an engine or a registry. Both are kept for reuse."""

import functools
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from harness import assert_same_tensors, checkpoints, wait_until
from harness.processes import ROOT

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "belfry/deploy")
DEBIAN_12, DEBIAN_13 = "bookworm", "trixie"
BASE_IMAGE = "localhost/bare-debian"
TORCH_BASE_IMAGE = "localhost/old-torch"
TORCH_DEMO = ROOT / "deploy/kubernetes/torch/train.py"


def require(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"{', '.join(missing)} not found; tests/deploy/run installs the tools")


def output_of(*command, status=0, timeout=3600, **options):
    """Standard output and error together. Asserts the status, unless that is None."""
    words = [str(word) for word in command]
    result = subprocess.run(
        words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=timeout, **options
    )
    assert status in (None, result.returncode), f"{words} gave {result.returncode}:\n{result.stdout[-6000:]}"
    return result.stdout


def poll(condition, what, *processes):
    """wait_until, for conditions that start a program."""
    return wait_until(lambda: condition() or time.sleep(1), what, *processes, timeout=600)


def bare_root(release=DEBIAN_12):
    """From the mirror that this host uses. Copy it before changing it."""
    require("debootstrap")
    root = CACHE / release
    if not root.exists():
        query = ["--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian"]
        mirrors = output_of("apt-get", "indextargets", *query).split()
        partial = CACHE / "partial"
        shutil.rmtree(partial, ignore_errors=True)
        CACHE.mkdir(parents=True, exist_ok=True)
        output_of("debootstrap", "--variant=minbase", release, partial, *mirrors[:1])
        output_of("chroot", partial, "apt-get", "clean")
        # Nothing in a root has to outlast a power cut, so dpkg need not wait for the disk.
        (partial / "etc/dpkg/dpkg.cfg.d/unsafe-io").write_text("force-unsafe-io\n")
        partial.rename(root)
    return root


def kept_root(name, release):
    """A copy of a bare root that keeps its packages and builds for the next time, and sees this tree."""
    root = CACHE / name
    if not (root / "belfry").exists():
        output_of("cp", "-aT", "--reflink=auto", bare_root(release), root)
        (root / "belfry").mkdir()
    return root


def container_environment():
    """Keeps podman and buildah away from the host's own images, networks and settings."""
    CACHE.mkdir(parents=True, exist_ok=True)
    (CACHE / "storage.conf").write_text(f"""
        [storage]
        driver = "overlay"
        graphroot = "{CACHE}/images"
        runroot = "/run/belfry-test-containers"
    """)
    # crun refuses hybrid control groups, and the default limits can exceed the host's.
    (CACHE / "containers.conf").write_text("""
        [containers]
        default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
        [engine]
        runtime = "runc"
        cgroup_manager = "cgroupfs"
        events_logger = "file"
        [network]
        network_backend = "netavark"
        network_config_dir = "/run/belfry-test-networks"
    """)
    return os.environ | {
        "CONTAINERS_STORAGE_CONF": str(CACHE / "storage.conf"),
        "CONTAINERS_CONF": str(CACHE / "containers.conf"),
    }


def buildah(*words):
    require("buildah")
    return output_of("buildah", *words, cwd=ROOT, env=container_environment())


def old_torch():
    """A Python environment with the oldest PyTorch that belfry-torch takes."""
    folder = Path(os.environ.get("BELFRY_TEST_OLD_TORCH", CACHE / "torch-2.4"))
    if not (folder / "bin/pytest").exists():
        require("micromamba")
        packages = "python=3.11 pip pytorch-cpu=2.4 torchvision=0.19=cpu* safetensors pytest pytest-xdist"
        output_of("micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", *packages.split())
    return folder


def add_torch_base():
    """Stands for an image with PyTorch. Containers must mount old_torch(), which saves copying gigabytes."""
    container = buildah("from", "--pull-never", BASE_IMAGE).split()[-1]
    mount, python = f"--volume={old_torch()}:{old_torch()}:ro", old_torch() / "bin/python"
    buildah(
        "run", "--isolation=chroot", mount, container, python, "-mvenv", "--system-site-packages", "/venv"
    )
    # The image's user must reach that mount, though it may lie in root's home.
    buildah("run", "--isolation=chroot", container, "install", "-d", "-m755", *old_torch().parents)
    buildah("config", "--env=PATH=/venv/bin:/usr/local/bin:/usr/sbin:/usr/bin", container)
    buildah("commit", "--rm", container, TORCH_BASE_IMAGE)
    return [mount, f"--build-arg=TORCH_BASE={TORCH_BASE_IMAGE}"]


@functools.cache
def build_image(target):
    """Returns the image's name, belfry:TARGET."""
    if BASE_IMAGE not in buildah("images"):
        container = buildah("from", "scratch").split()[-1]
        buildah("add", container, bare_root(), "/")
        # pip is to trust whom this host trusts, since an index's mirror may have a private certificate.
        buildah("add", container, "/etc/ssl/certs/ca-certificates.crt", "/etc/host.crt")
        buildah("config", "--env=PIP_CERT=/etc/host.crt", container)
        buildah("commit", "--rm", container, BASE_IMAGE)
    options = ["--isolation=chroot", "--layers", "--pull-never", f"--build-arg=BASE={BASE_IMAGE}"]
    options += ["--file=docker/Dockerfile", "--ignorefile=docker/Dockerfile.dockerignore"]
    options += add_torch_base() if target == "torch" else []
    buildah("build", *options, f"--target={target}", f"--tag=belfry:{target}", ".")
    return f"belfry:{target}"


def in_image(image, *command):
    """Runs a command as the image's user, with no network."""
    require("podman")
    options = ["--rm", "--network=none", f"--entrypoint={command[0]}"]
    return output_of("podman", "run", *options, image, *command[1:], env=container_environment())


def inside(root, script, runs_aarch64=False):
    """Its mounts and processes end with it. If the root has a folder /belfry, this tree is mounted there.

    With `runs_aarch64`, the kernel hands Arm programs to the root's qemu-user. That setting stays within a
    user namespace, which needs Linux 6.7, and in which no package can be installed.
    """
    enter = """
        mount --bind "$0" "$0"
        mount --rbind /dev "$0/dev"
        mount -t proc none "$0/proc"
        [ ! -d "$0/belfry" ] || mount --bind "$1" "$0/belfry"
        shift
        exec "$@"
    """
    env = ["env", "-i", "HOME=/root", "PATH=/usr/sbin:/usr/bin", "DEBIAN_FRONTEND=noninteractive"]
    namespaces = ["--mount", "--pid", "--kill-child"]
    if runs_aarch64:
        namespaces.append("--map-root-user")
        script = f"""
            mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
            cat /usr/share/qemu/binfmt.d/qemu-aarch64.conf >/proc/sys/fs/binfmt_misc/register
            {script}
        """
    isolated = ["unshare", *namespaces, "sh", "-ec", enter, root, ROOT]
    return output_of(*isolated, "chroot", root, *env, "bash", "-ec", f"cd\n{script}")


def torch_variables(belfry):
    """With these, `python` has belfry_torch from this tree, and the PyTorch of the test's image."""
    path = f"{old_torch()}/bin:{belfry.build}:{os.environ['PATH']}"
    return {"PATH": path, "PYTHONPATH": str(ROOT / "python"), "BELFRY_BUILD": str(belfry.build)}


def assert_torch_demo_undisturbed(belfry, run):
    """Compares the run's newest checkpoint with that of one process which trains as many steps."""
    step = max(checkpoints(run))
    env = belfry.environment() | torch_variables(belfry)
    output_of("python", TORCH_DEMO, step, env=env, cwd=belfry.folder)
    assert_same_tensors(checkpoints(run)[step], checkpoints(belfry.folder / "runs/demo")[step])
