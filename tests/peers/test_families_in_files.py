"""The families beyond the ResNets: read from timm's and torchvision's files, and exported again."""

import json
import shutil

import numpy as np
import pytest
import timm
import torch
import torchvision
from onnx_files import open_onnx
from safetensors.torch import load_file, save_file
from twins import Images, long, make_twin, unsettle

from harness import read_metrics

CLASSES = 5


def calibrated(model, side):
    """Random weights answer the same for every image, unless the running statistics fit them."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
    with torch.no_grad():
        unsettle(model).train()(torch.randn(4, 3, side, side))
    return model.eval()


def assert_same_logits(ours, theirs):
    np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(ours).max(), rtol=0)


def assert_computes(belfry, weights, model, side):
    """Returns Belfry's input and logits, and its log."""
    images = Images.write(belfry.folder / "images", 2, side, 1).folder
    options = {"weights": weights, "image_size": side, "dump": "input,logits", "out": "dump.npz"}
    log = belfry.run("predict", images, device="cpu", tower_images=2, **options).stderr
    arrays = np.load(belfry.folder / "dump.npz")
    with torch.no_grad():
        assert_same_logits(arrays["logits"], model(torch.from_numpy(arrays["input"])))
    return arrays["input"], arrays["logits"], log


def assert_exports(belfry, weights, inputs, logits):
    side = inputs.shape[-1]
    belfry.run("export", weights, out="served.onnx", image_size=side)
    assert_same_logits(logits, open_onnx(belfry.folder / "served.onnx").run(["logits"], {"input": inputs})[0])
    (belfry.folder / "served.onnx").unlink()
    belfry.run("export", weights, out="served", image_size=side)
    model = timm.create_model(f"local-dir:{belfry.folder / 'served'}", pretrained=True).eval()
    with torch.no_grad():
        assert_same_logits(logits, model(torch.from_numpy(inputs)))
    assert_computes(belfry, "served", model, side)
    shutil.rmtree(belfry.folder / "served")


@pytest.mark.parametrize(
    ("name", "side"),
    [
        ("mobilenetv2_100", 40),
        long("resnet26d", 40),
        long("mobilenetv3_large_100", 40),
        long("efficientnet_b1", 72),  # At 40, PyTorch's own fp32 strays from fp64 by the tolerance.
        long("vgg11_bn", 96),
        long("vgg13", 256),
        long("inception_v3", 107),
    ],
)
def test_timms_tensors(belfry, name, side):
    torch.manual_seed(0)
    model = calibrated(timm.create_model(name, num_classes=CLASSES), side)
    save_file(model.state_dict(), belfry.folder / "w")
    inputs, logits, log = assert_computes(belfry, "w", model, side)
    assert f"{name} is guessed" in log
    assert ("--padding symmetric --bn-epsilon 1e-5" in log) == name.startswith(("mobile", "efficient"))
    assert_exports(belfry, "w", inputs, logits)
    (belfry.folder / "w").unlink()


@pytest.mark.parametrize(
    ("name", "side"),
    [
        ("mobilenet_v3_small", 40),
        long("mobilenet_v3_large", 40),
        long("mobilenet_v2", 40),
        long("efficientnet_b0", 40),
        long("efficientnet_b3", 40),
        long("vgg11", 224),
        long("vgg16_bn", 32),
    ],
)
def test_torchvisions_tensors(belfry, name, side):
    torch.manual_seed(0)
    model = calibrated(torchvision.models.get_model(name, num_classes=CLASSES), side)
    torch.save({f"module.{key}": value for key, value in model.state_dict().items()}, belfry.folder / "w.pth")
    inputs, logits, _ = assert_computes(belfry, "w.pth", model, side)
    assert_exports(belfry, "w.pth", inputs, logits)
    (belfry.folder / "w.pth").unlink()


@pytest.mark.long
@pytest.mark.parametrize("name", ["mobilenet_v3_large", *(f"efficientnet_b{i}" for i in range(4))])
def test_torchvisions_preprocessing_is_that_of_its_first_weights(belfry, name):
    save_file(torchvision.models.get_model(name).state_dict(), belfry.folder / "w")
    belfry.run("export", "w", out="served")
    ours = json.loads((belfry.folder / "served/config.json").read_text())["pretrained_cfg"]
    theirs = torchvision.models.get_model_weights(name).IMAGENET1K_V1.transforms()
    side = ours["input_size"][1]
    assert ([side], [int(side / ours["crop_pct"])]) == (theirs.crop_size, theirs.resize_size)
    assert ours["interpolation"] == theirs.interpolation.value


@pytest.mark.long
def test_torchvisions_inception_gets_the_pixels_that_it_makes_for_itself(belfry):
    torch.manual_seed(0)
    model = torchvision.models.inception_v3(num_classes=CLASSES, init_weights=False, transform_input=True)
    save_file(calibrated(model, 299).state_dict(), belfry.folder / "w")
    images = Images.write(belfry.folder / "images", 2, 107, 1)
    options = {"image_size": 107, "crop_fraction": 1, "dump": "logits", "out": "dump.npz"}
    belfry.run("predict", images.folder, weights="w", device="cpu", tower_images=2, **options)
    with torch.no_grad():
        assert_same_logits(np.load(belfry.folder / "dump.npz")["logits"], model(images.inputs.float()))


@pytest.mark.long
def test_timms_ports_from_tensorflow(belfry):
    torch.manual_seed(0)
    model = calibrated(timm.create_model("tf_efficientnet_b0", num_classes=CLASSES), 40)
    timm.models._hub.save_for_hf(model, belfry.folder / "port", safe_serialization=True)
    assert_computes(belfry, "port", model, 40)


@pytest.mark.long
@pytest.mark.parametrize(
    ("in_file", "given", "in_run"), [(True, {}, True), (False, {}, False), (False, {"aux_weight": 0.3}, True)]
)
def test_fine_tuning_inception_keeps_or_adds_its_side_head(belfry, in_file, given, in_run):
    start = make_twin("inception_v3", CLASSES, aux_logits=in_file).state_dict()
    save_file(start, belfry.folder / "w")
    images = Images.write(belfry.folder / "images", 2, 16, 2).folder
    run = belfry.train(weights="w", data=images, batch=2, steps=1, image_size=299, freeze="backbone", **given)
    tensors = load_file(run / "model.safetensors")
    assert len(tensors["fc.bias"]) == 2
    assert len(tensors.get("AuxLogits.fc.bias", [])) == 2 * in_run
    for name, before in start.items():
        if before.is_floating_point() and "fc." not in name:
            assert torch.equal(tensors[name], before), name
    belfry.run("predict", images, weights=run, image_size=75, device="cpu", tower_images=2)


def test_a_ports_name_is_answered_with_its_flags(belfry):
    refusal = belfry.refused("inspect", model="tf_efficientnet_b0", status=2)
    assert "--model efficientnet_b0 --padding same --bn-epsilon 0.001" in refusal


@pytest.mark.parametrize(
    ("name", "padding"), [("mobilenetv3_small_100", "same"), long("tf_mobilenetv3_small_100", "")]
)
def test_timms_pad_type(belfry, name, padding):
    torch.manual_seed(0)
    model = calibrated(timm.create_model(name, num_classes=CLASSES, pad_type=padding), 40)
    folder = belfry.folder / "w"
    timm.models._hub.save_for_hf(model, folder, model_args={"pad_type": padding}, safe_serialization=True)
    assert_computes(belfry, "w", model, 40)


def test_a_head_that_is_not_used_is_not_dumped(belfry):
    model = torchvision.models.mobilenet_v2()
    model.classifier = torch.nn.Sequential(torch.nn.Linear(1280, 8), torch.nn.Linear(8, CLASSES))
    save_file(model.state_dict(), belfry.folder / "w")
    images = Images.write(belfry.folder / "images", 2, 32, 1).folder
    options = {"weights": "w", "image_size": 32, "out": "dump.npz", "device": "cpu", "tower_images": 2}
    for name in ("logits", "classifier"):
        assert "only one linear layer" in belfry.refused("predict", images, dump=name, **options)
    assert not (belfry.folder / "dump.npz").exists()
    belfry.run("predict", images, dump="features", **options)


@pytest.mark.parametrize(
    ("name", "widths", "hidden", "stem"),
    [
        ("mobilenet_v3_small", [576], "conv_head", "conv_stem.weight"),
        long("mobilenet_v3_large", [960, 16], "conv_head", "conv_stem.weight"),
        long("vgg11", [25088, 16], "pre_logits", "features.0.weight"),
    ],
)
def test_a_classifier_that_replaced_the_hidden_layers_leaves_a_backbone(belfry, name, widths, hidden, stem):
    model = torchvision.models.get_model(name, **({"init_weights": False} if "vgg" in name else {}))
    layers = [torch.nn.Linear(*sides) for sides in zip(widths, [*widths[1:], CLASSES], strict=True)]
    model.classifier = torch.nn.Sequential(*layers) if layers[1:] else layers[0]
    save_file(model.state_dict(), belfry.folder / "w")
    images = Images.write(belfry.folder / "images", 2, 32, 2).folder
    refusal = belfry.refused("predict", images, weights="w", dump="features", out="dump.npz", device="cpu")
    assert f"hidden layers ({hidden})" in refusal
    job = {"weights": "w", "data": images, "batch": 2, "steps": 1, "image_size": 32}
    assert "would keep random" in belfry.refused("train", **job, freeze="backbone", device="cpu", status=2)
    run = belfry.train(**job, freeze=f"backbone,!{hidden}", optimizer="sgd", momentum=0)
    assert torch.equal(load_file(run / "model.safetensors")[stem], next(model.parameters()))
    shutil.rmtree(run)


@pytest.mark.long
def test_inceptions_side_head_does_not_limit_the_eval_size(belfry):
    images = Images.write(belfry.folder / "images", 4, 16, 2).folder
    job = {
        "model": "inception_v3",
        "data": images,
        "val_split": 0.5,
        "batch": 2,
        "steps": 1,
        "image_size": 299,
    }
    assert "raise --eval-size" in belfry.refused("train", **job, eval_size=40, device="cpu", status=2)
    run = belfry.train(**job, eval_size=80, freeze="backbone")
    alone = json.loads(belfry.run("eval", weights=run, json=True, device="cpu").stdout)
    assert read_metrics(run, "eval")[-1]["loss"] == pytest.approx(alone["loss"], rel=1e-4)
