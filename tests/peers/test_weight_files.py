"""--weights on files that other tools wrote. The driver loads them as a chief does, and saves what it got."""

import json
import re

import numpy as np
import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file

from harness import read_safetensors
from harness.driver import drive

CLASSES = 4


def randomised(model):
    torch.manual_seed(0)
    return {k: torch.rand(v.shape) if v.is_floating_point() else v for k, v in model.state_dict().items()}


@pytest.fixture(scope="module")
def resnet18():
    return randomised(torchvision.models.resnet18(num_classes=CLASSES))


@pytest.fixture
def load(belfry):
    """Returns the first state's tensors and metadata, and the log."""

    def run(path, flags=""):
        result = drive(belfry, "update", 80, f"--batch 8 --steps 1 --weights {path} {flags}")
        assert result.returncode == 0, result.stderr
        return *read_safetensors(belfry.folder / "weights-0.safetensors"), result.stderr

    yield run
    for path in belfry.folder.iterdir():
        if path.is_file():
            path.unlink()


@pytest.fixture
def refusal(belfry, load):
    def run(path, flags=""):
        result = drive(belfry, "update", 80, f"--batch 8 --steps 1 --weights {path} {flags}")
        assert result.returncode in (1, 2)
        (line,) = result.stderr.splitlines()
        return line

    return run


def assert_loaded(tensors, expected):
    assert tensors.keys() == expected.keys()
    for name, tensor in expected.items():
        assert not tensor.is_floating_point() or np.array_equal(tensors[name], tensor.float()), name


@pytest.mark.parametrize(
    ("prefix", "dtype"),
    [("", torch.float32), ("module.", torch.float16), ("model._orig_mod.", torch.bfloat16)],
)
def test_torchvision(belfry, load, resnet18, prefix, dtype):
    state = {k: v.to(dtype) if v.is_floating_point() else v for k, v in resnet18.items()}
    save_file({prefix + k: v for k, v in state.items()}, belfry.folder / "w")
    tensors, metadata, log = load("w")
    assert_loaded(tensors, state)
    assert metadata["model"] == "resnet18"
    assert "all 102 tensors matched" in log


@pytest.mark.parametrize("name", ["resnet34", "seresnet18", "resnetv2_18", "resnext50_32x4d"])
def test_shapes_settle_timms_models(belfry, load, name):
    state = randomised(timm.create_model(name, num_classes=CLASSES))
    save_file(state, belfry.folder / "w")
    tensors, metadata, _ = load("w")
    assert_loaded(tensors, state)
    assert metadata["model"] == name


def test_timms_config_gives_the_preprocessing_unless_the_user_does(belfry, load):
    model = timm.create_model("resnet18.a1_in1k", pretrained_cfg_overlay={"mean": (0.1, 0.2, 0.3)})
    timm.models._hub.save_for_hf(model, belfry.folder, safe_serialization=True)
    config = belfry.folder / "config.json"
    config.write_bytes(b"\xef\xbb\xbf" + config.read_bytes().replace(b"\n", b"\r\n"))
    tensors, metadata, log = load(".", "--image-size 96")
    stated = [metadata[key] for key in ("image-size", "crop-fraction", "interpolation", "mean")]
    assert stated == ["96", "0.95", "bicubic", "0.1,0.2,0.3"]
    assert "the head fc is new, with 4 outputs where the file has 1000" in log
    assert tensors["fc.weight"].shape == (CLASSES, 512)
    assert np.array_equal(tensors["conv1.weight"], model.conv1.weight.detach())

    config.write_text(json.dumps({"architecture": "resnet50", "pretrained_cfg": {"crop_pct": 0.5}}))
    _, metadata, log = load("model.safetensors")
    assert metadata["crop-fraction"] == "0.875"
    assert "config.json is ignored" in log


def tensorpack_name(name):
    module, leaf = name.rsplit(".", 1)
    leaves = {"weight": "W", "bias": "b"}
    if re.search(r"bn\d|downsample.1", module):
        leaves = {
            "weight": "gamma",
            "bias": "beta",
            "running_mean": "mean/EMA",
            "running_var": "variance/EMA",
        }
    module = {"conv1": "conv0", "bn1": "conv0/bn", "fc": "linear"}.get(module, module)
    module = re.sub(r"layer(\d)\.(\d+)\.", lambda m: f"group{int(m[1]) - 1}/block{m[2]}/", module)
    module = re.sub(r"bn(\d)", r"conv\1/bn", module).replace("se.", "")
    module = module.replace("downsample.0", "convshortcut").replace("downsample.1", "convshortcut/bn")
    return f"{module}/{leaves[leaf]}:0"


def test_tensorpack(belfry, load):
    state = randomised(timm.create_model("seresnet18", num_classes=CLASSES))
    arrays = {"global_step:0": np.int64(7), "conv0/W/Momentum:0": np.zeros((7, 7, 3, 64), np.float32)}
    for name, tensor in state.items():
        array = (tensor.flip(1) if name == "conv1.weight" else tensor).numpy()
        if "fc" in name and array.ndim > 1:
            array = array.reshape(array.shape[:2]).T  # NumPy saves this in Fortran's order.
        if array.ndim > 0:
            arrays[tensorpack_name(name)] = array.transpose(2, 3, 1, 0) if array.ndim == 4 else array
    np.savez(belfry.folder / "w.npz", **arrays)
    tensors, metadata, _ = load("w.npz")
    assert_loaded(tensors, state)
    assert [metadata[key] for key in ("model", "padding", "interpolation")] == [
        "seresnet18",
        "same",
        "bicubic",
    ]


def test_any_gap_but_the_head_is_an_error(belfry, load, refusal, resnet18):
    cases = {
        "lacks layer2.1.bn1.running_var": {"layer2.1.bn1.running_var": None},
        "lacks fc.bias": {"fc.bias": None},
        "no place for its layer1.2.conv1.weight": {"layer1.2.conv1.weight": torch.zeros(1)},
        "conv1.weight has the shape 64x1x7x7, not 64x3x7x7": {"conv1.weight": torch.zeros(64, 1, 7, 7)},
        "bn1.bias holds values that are not finite": {"bn1.bias": torch.full((64,), torch.nan)},
        "bn1.bias is not fp32, fp16 or bf16": {"bn1.bias": torch.zeros(64, dtype=torch.int8)},
    }
    for message, changes in cases.items():
        save_file({k: v for k, v in (resnet18 | changes).items() if v is not None}, belfry.folder / "w")
        assert message in refusal("w", "--model resnet18")
    assert "those of no built-in model" in refusal("w")

    save_file({k: v for k, v in resnet18.items() if not k.startswith("fc.")}, belfry.folder / "w")
    assert "the head fc is new" in load("w")[2]
    assert "give --model resnet18" in refusal("w", "--model resnet34")


def test_damaged_files(belfry, refusal):
    save_file({"conv1.weight": torch.zeros(99)}, belfry.folder / "whole")
    np.savez_compressed(belfry.folder / "whole.npz", a=np.arange(999.0))
    whole, zipped = ((belfry.folder / name).read_bytes() for name in ("whole", "whole.npz"))
    cases = [
        (b"", "empty"),
        (whole[:20], "cut short"),
        (whole[:-1], "cut short"),
        (whole.replace(b"[99]", b"[98]"), "malformed"),
        (zipped[:-30], "damaged or cut short"),
        (zipped[:500] + bytes(9) + zipped[509:], "a.npy is damaged"),
        (b"<!DOCTYPE html><title>404</title>", "neither safetensors nor .npz"),
        (b"version https://git-lfs", "git lfs pull"),
    ]
    for content, message in cases:
        (belfry.folder / "w").write_bytes(content)
        assert message in refusal("w")
