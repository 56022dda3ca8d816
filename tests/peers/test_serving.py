"""predict and export against timm and ONNX Runtime."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import timm
import torch
from huggingface_hub import snapshot_download
from onnx_files import open_onnx
from PIL import Image, ImageOps
from safetensors.torch import save_file
from torchvision import transforms
from twins import Images, condition, make_twin, unsettle


def predict(belfry, weights, *images, **options):
    lines = belfry.run("predict", *images, weights=weights, json=True, device="cpu", **options).stdout
    return [json.loads(line) for line in lines.splitlines()]


def read_images(predictions, transform):
    return torch.stack([transform(Image.open(line["file"]).convert("RGB")) for line in predictions])


def timm_transform(model):
    return timm.data.create_transform(**timm.data.resolve_data_config(model=model))


def onnx_transform(metadata):
    side = int(metadata["image-size"])
    interpolation = transforms.InterpolationMode(metadata["interpolation"])
    mean, std = ([float(value) for value in metadata[key].split(",")] for key in ("mean", "std"))
    resize = transforms.Resize(int(side / float(metadata["crop-fraction"])), interpolation)
    return transforms.Compose(
        [resize, transforms.CenterCrop(side), transforms.ToTensor(), transforms.Normalize(mean, std)]
    )


def assert_predicts(predictions, probabilities, tolerance):
    for line, theirs in zip(predictions, np.asarray(probabilities), strict=True):
        assert line["indices"][0] == theirs.argmax(), line["file"]
        np.testing.assert_allclose(line["probabilities"], theirs[line["indices"]], atol=tolerance)


def check_pretrained(belfry, name, images, least_agreeing):
    folder = Path(snapshot_download(f"timm/{name}", allow_patterns=["model.safetensors", "config.json"]))
    dump = belfry.folder / "dump.npz"
    predictions = predict(
        belfry, folder / "model.safetensors", *images, dump="input,features,logits", out=dump, timeout=600
    )
    arrays = np.load(dump)
    assert arrays["files"].tolist() == [line["file"] for line in predictions]

    model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    with torch.no_grad():
        classes = torch.cat(
            [model(part).argmax(1) for part in read_images(predictions, timm_transform(model)).split(4)]
        )
        parts = torch.from_numpy(arrays["input"]).split(4)
        features = torch.cat(
            [model.forward_head(model.forward_features(part), pre_logits=True) for part in parts]
        )
        logits = model.fc(features).numpy()
    agreeing = sum(
        line["indices"][0] == theirs for line, theirs in zip(predictions, classes.tolist(), strict=True)
    )
    distance = np.abs(arrays["logits"] - logits).max()
    print(f"{name}: {agreeing} of {len(predictions)} agree; logits within {distance:.1e}")
    assert agreeing >= least_agreeing
    np.testing.assert_allclose(arrays["logits"], logits, atol=1e-3, rtol=0)
    np.testing.assert_allclose(arrays["features"], features, atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "resnet50.a1_in1k"])
def test_pretrained_weights_give_timms_answers(belfry, real_data, name):
    check_pretrained(belfry, name, sorted((real_data / "imagenet-300").iterdir())[::50], 6)


@pytest.mark.long
@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "resnet50.a1_in1k"])
def test_pretrained_weights_give_timms_answers_on_all_300(belfry, real_data, name):
    check_pretrained(belfry, name, [real_data / "imagenet-300"], 297)


def test_an_export_is_all_that_timm_and_onnx_runtime_need(belfry):
    images = Images.write(belfry.folder / "images", 8, 50, 4).folder
    unusual = {
        "image_size": 36,
        "crop_fraction": 0.8,
        "interpolation": "bicubic",
        "mean": "0.3,0.4,0.5",
        "std": "0.5,0.4,0.3",
    }
    run = belfry.train(
        model="resnet18", data=images, batch=8, steps=2, lr=1e-3, background_class=True, **unusual
    )
    predictions = predict(belfry, run, images)

    belfry.run("export", run, out="served")
    model = timm.create_model(f"local-dir:{belfry.folder / 'served'}", pretrained=True).eval()
    with torch.no_grad():
        assert_predicts(predictions, model(read_images(predictions, timm_transform(model))).softmax(1), 1e-3)
    names = model.pretrained_cfg["label_names"]
    assert [names[index] for index in predictions[0]["indices"]] == predictions[0]["labels"]

    belfry.run("export", run, out="served.onnx")
    session = open_onnx(belfry.folder / "served.onnx")
    metadata = session.get_modelmeta().custom_metadata_map
    inputs = read_images(predictions, onnx_transform(metadata)).numpy()
    classes, probabilities = session.run(["classes", "probabilities"], {"input": inputs})
    assert_predicts(predictions, probabilities, 1e-3)
    assert [json.loads(metadata["classes"])[index] for index in classes] == [
        line["labels"][0] for line in predictions
    ]


@pytest.mark.parametrize(
    ("name", "side", "padding"),
    [
        ("seresnext50_32x4d", 40, "symmetric"),
        ("resnetv2_18", 40, "same"),
        ("resnet20_he", 18, "same"),
        ("mnist_convnet", 28, "symmetric"),
    ],
)
def test_onnx_holds_every_kind_of_layer(belfry, name, side, padding):
    torch.manual_seed(0)
    save_file(unsettle(condition(make_twin(name, 5))).state_dict(), belfry.folder / "twin.safetensors")
    images = Images.write(belfry.folder / "images", 3, side, 1).folder
    choices = {"model": name, "image_size": side, "padding": padding}
    predict(belfry, "twin.safetensors", images, dump="input,logits", out="dump.npz", **choices)
    belfry.run("export", "twin.safetensors", out="twin.onnx", **choices)
    arrays = np.load(belfry.folder / "dump.npz")
    (logits,) = open_onnx(belfry.folder / "twin.onnx").run(["logits"], {"input": arrays["input"]})
    np.testing.assert_allclose(logits, arrays["logits"], atol=1e-4 * np.abs(logits).max(), rtol=0)


def test_exports_tell_their_caller_how_to_decode(belfry, tiny_data):
    run = belfry.train(model="resnet18", data=tiny_data, image_size=32, batch=8, towers=1, steps=1)
    printed = belfry.run("export", run, out="model.onnx").stderr
    belfry.run("export", run, out="timm")
    exported = open_onnx(belfry.folder / "model.onnx").get_modelmeta()
    metadata, words = exported.custom_metadata_map, exported.description
    in_timm = timm.create_model(f"local-dir:{belfry.folder}/timm", pretrained=True).pretrained_cfg[
        "description"
    ]
    assert words == in_timm == metadata["preparation"] and words in printed
    assert all(step in words for step in ("upright", "(128, 128, 128)", "16-bit", "32 x 32"))
    assert [metadata[key] for key in ("exif-orientation", "transparency", "bit-depth")] == [
        "true",
        "grey",
        "auto",
    ]

    # A caller who does as told gets the input that Belfry gives the network.
    exif, drawing = Image.Exif(), belfry.folder / "drawing.png"
    exif[0x0112] = 6
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (32, 40, 4), dtype=np.uint8)).save(
        drawing, exif=exif
    )
    upright = ImageOps.exif_transpose(Image.open(drawing))
    flat = Image.alpha_composite(Image.new("RGBA", upright.size, (128, 128, 128)), upright).convert("RGB")
    predict(belfry, run, drawing, dump="input", out="input.npz")
    ours = np.load(belfry.folder / "input.npz")["input"][0]
    np.testing.assert_allclose(ours, onnx_transform(metadata)(flat), atol=1e-5)

    belfry.run("export", run, out="plain.onnx", exif_orientation=False, transparency="ignore", bit_depth=12)
    words = onnx.load(belfry.folder / "plain.onnx").doc_string
    assert all(step in words for step in ("Ignore the image's EXIF", "Drop any alpha", "by 4 bits"))
