"""examples/pytorch/: a few steps of each in CI, and with --long what they reach."""

import re
import runpy
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch.utils.data import DataLoader

from harness import make_class_folders, read_metrics
from harness.processes import ROOT

EXAMPLES = ROOT / "examples/pytorch"
FASHION = Path("/usr/share/datasets/fashion-mnist")


@pytest.fixture
def run_example(monkeypatch):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments), "--dir=run"])
        return runpy.run_path(str(EXAMPLES / name), run_name="__main__")

    return run


def losses():
    return [record["loss"] for record in read_metrics("run", "step")]


def test_finetune(run_example, tmp_path):
    pytest.importorskip("timm")
    photos = make_class_folders(tmp_path / "photos") / "train"
    arguments = ["--model=test_resnet", "--no-pretrained", "--image-size=32", "--epochs=8"]
    script = run_example("finetune.py", photos, *arguments)
    script["model"].load_state_dict(load_file("run/model.safetensors"), strict=True)
    assert losses()[-1] < losses()[0] and 0 <= read_metrics("run", "eval")[-1]["accuracy"] <= 1


def test_characters(run_example, tmp_path, capsys):
    (tmp_path / "text").write_text("the bell rings. " * 100)
    run_example("characters.py", tmp_path / "text", "--steps=3")
    saved = load_file("run/model.safetensors")
    assert torch.equal(saved["head.weight"], saved["embedding.weight"]) and losses()[-1] < losses()[0]
    assert re.search("[the blrings.]{201}", capsys.readouterr().out)


def test_cartpole(run_example, capsys):
    pytest.importorskip("gymnasium")
    script = run_example("cartpole.py", "--steps=100")
    assert torch.equal(script["target"][0].weight, script["model"][0].weight)
    assert "The pole stands for" in capsys.readouterr().out


def test_binary(run_example):
    run_example("binary.py", "--steps=70")
    assert read_metrics("run", "eval")[-1]["accuracy"] > 0.75
    assert load_file("run/model.safetensors")["0.latent"].abs().max() <= 1


def on_two_workers(cluster, name):
    run = [cluster.belfry.binary, "run", "--workers", "2", "--"]
    return cluster.python(EXAMPLES / name, "--dir=run", prefix=run).wait(timeout=1800)


@pytest.mark.long
def test_the_pole_stands_for_195_steps(cluster):
    steps = float(re.search(r"stands for ([\d.]+)", on_two_workers(cluster, "cartpole.py").stdout)[1])
    print(f"CartPole: {steps} steps")
    assert steps >= 195


@pytest.mark.long
def test_the_binary_network_comes_within_a_point_of_plain_pytorch(cluster):
    on_two_workers(cluster, "binary.py")
    example = runpy.run_path(str(EXAMPLES / "binary.py"))
    model, folder = example["network"](), FASHION
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 1500)
    batches = DataLoader(example["read"](folder, "train"), example["BATCH"], shuffle=True)
    for _ in range(5):
        for images, labels in batches:
            optimizer.zero_grad()
            F.cross_entropy(model(images), labels).backward()
            optimizer.step()
            scheduler.step()
            for layer in model[::3]:
                layer.latent.data.clamp_(-1, 1)
    images, labels = example["read"](folder, "t10k").tensors
    plain = (model.eval()(images).argmax(1) == labels).float().mean().item()
    ours = read_metrics("run", "eval")[-1]["accuracy"]
    print(f"binary network: {ours:.2%}, and {plain:.2%} in plain PyTorch")
    assert ours >= plain - 0.01 > 0.8
