"""What a newcomer does on a bare Debian: the package, the wheel, or a clone and the README's two commands."""

import re
import shutil

import pytest
from roots import bare_root, inside, output_of, require

from harness import assert_same_tensors, read_metrics
from harness.processes import ROOT

THE_USERS_LINES = """
import torch, torch.nn.functional as F
points = torch.randn(2048, 8)
classes = points[:, :3].argmax(1)
dataset = torch.utils.data.TensorDataset(points, classes)
model = torch.nn.Linear(8, 3)
optimizer = torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.9)
"""
AFTER_THE_README = "assert (model(points).argmax(1) == classes).float().mean() > 0.95\n"


@pytest.fixture
def root(tmp_path):
    output_of("cp", "-a", "--reflink=auto", bare_root(), tmp_path / "root")
    yield tmp_path / "root"
    shutil.rmtree(tmp_path / "root")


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
def test_the_wheel_trains_with_the_readmes_lines(root, wheel):
    """With the newest PyTorch, which is a download of some gigabytes."""
    readme = (ROOT / "README.md").read_text()
    lines = re.search(r"```python\n(from belfry_torch import fit.*?)```", readme, re.S)[1]
    (root / "root/train.py").write_text(lines.replace("...", THE_USERS_LINES) + AFTER_THE_README)
    shutil.copy(wheel, root / "root")
    # An index's mirror may have a private certificate.
    shutil.copy("/etc/ssl/certs/ca-certificates.crt", root / "etc/host.crt")
    inside(
        root, "apt-get update; apt-get install -y --no-install-recommends python3-venv; python3 -m venv env"
    )
    print(inside(root, "env/bin/pip install --cert /etc/host.crt --no-cache-dir --no-compile *.whl")[-1500:])
    assert not (root / "usr/bin/cc").exists()
    assert not list((root / "usr/lib").rglob("libzmq*"))

    inside(root, ". env/bin/activate; python train.py; mv runs/mine alone")
    inside(root, ". env/bin/activate; belfry run --workers 4 -- python train.py")
    assert_same_tensors(root / "root/alone", root / "root/runs/mine")
    inside(root, "env/bin/belfry train --model resnet8 --data synthetic --image-size 8 --batch 8 --steps 2")


@pytest.mark.long
def test_a_clone_trains_and_passes(root):
    """Of the last commit."""
    output_of("git", "clone", "--bare", "--no-hardlinks", ROOT, root / "srv/belfry.git")
    inside(root, "apt-get update; apt-get install -y --no-install-recommends git")
    inside(root, "git clone file:///srv/belfry.git; cd belfry; deploy/quickstart")
    assert_trained(root / "root/belfry/runs/resnet8-fashion-mnist")
    print(inside(root, "cd belfry; tests/run")[-3000:])
