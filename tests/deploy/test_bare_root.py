"""What a newcomer does on a bare Debian: the package, or a clone and the README's two commands."""

import shutil

import pytest
from roots import bare_root, output_of, require

from harness import read_metrics
from harness.processes import ROOT


@pytest.fixture
def root(tmp_path):
    output_of("cp", "-a", "--reflink=auto", bare_root(), tmp_path / "root")
    yield tmp_path / "root"
    shutil.rmtree(tmp_path / "root")


def inside(root, script):
    """Its mounts and processes end with it."""
    enter = (
        'mount --bind "$0" "$0" && mount --rbind /dev "$0/dev" && mount -t proc none "$0/proc" && exec "$@"'
    )
    env = ["env", "-i", "HOME=/root", "PATH=/usr/sbin:/usr/bin", "DEBIAN_FRONTEND=noninteractive"]
    isolated = ["unshare", "--mount", "--pid", "--kill-child", "sh", "-c", enter, root]
    return output_of(*isolated, "chroot", root, *env, "bash", "-ec", f"cd\n{script}")


def assert_trained(run):
    last = read_metrics(run, "eval")[-1]
    assert last["samples"] == 10000
    assert last["correct1"] > 8500
    assert (run / "model.safetensors").exists()


def test_the_package_trains_the_demo(root, belfry):
    require("dpkg-shlibdeps", "file")
    output_of("cpack", "--config", belfry.build / "CPackConfig.cmake", "-B", root / "tmp")
    inside(root, "apt-get update; apt-get install -y /tmp/belfry_*.deb; belfry train --recipe fashion-mnist")
    assert_trained(root / "root/runs/resnet8-fashion-mnist")
    assert not (root / "usr/bin/cc").exists()
    assert (root / "usr/share/man/man1/belfry-train.1.gz").exists()
    inside(root, "apt-get purge -y belfry")
    assert not list((root / "usr").rglob("*belfry*"))


@pytest.mark.long
def test_a_clone_trains_and_passes(root):
    """Of the last commit."""
    output_of("git", "clone", "--bare", "--no-hardlinks", ROOT, root / "srv/belfry.git")
    inside(root, "apt-get update; apt-get install -y --no-install-recommends git")
    inside(root, "git clone file:///srv/belfry.git; cd belfry; deploy/quickstart")
    assert_trained(root / "root/belfry/runs/resnet8-fashion-mnist")
    print(inside(root, "cd belfry; tests/run")[-3000:])
