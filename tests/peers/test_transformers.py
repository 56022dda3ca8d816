"""ResNets that Hugging Face's transformers saved, against its own answers."""

import json

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from PIL import Image
from twins import Images, unsettle


def compare(belfry, folder, images):
    """Returns how many predictions agree, and the largest differences in pixels and in logits."""
    process = belfry.run(
        "predict",
        images,
        weights=folder,
        json=True,
        device="cpu",
        dump="input,logits",
        out="d.npz",
        timeout=600,
    )
    assert "guessed" not in process.stderr and "assumed" not in process.stderr
    lines, ours = [json.loads(line) for line in process.stdout.splitlines()], np.load(belfry.folder / "d.npz")
    model = transformers.ResNetForImageClassification.from_pretrained(folder, use_kernels=False).eval()
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    pixels = torch.cat(
        [
            processor(Image.open(line["file"]).convert("RGB"), return_tensors="pt").pixel_values
            for line in lines
        ]
    )
    with torch.no_grad():
        logits = torch.cat([model(part).logits for part in torch.from_numpy(ours["input"]).split(4)])
        classes = torch.cat([model(part).logits.argmax(1) for part in pixels.split(4)]).tolist()
    agreeing = sum(
        line["labels"][0] == model.config.id2label[theirs]
        for line, theirs in zip(lines, classes, strict=True)
    )
    return (
        agreeing,
        np.abs(ours["input"] - pixels.numpy()).max(),
        np.abs(ours["logits"] - logits.numpy()).max(),
    )


@pytest.mark.parametrize(
    "form",
    [
        {"layer_type": "basic", "depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512]},
        {"downsample_in_bottleneck": True},
    ],
    ids=["resnet18", "resnet50_v1"],
)
def test_a_saved_model(belfry, form):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(id2label=dict(enumerate(["cat", "dog", "eel"])), **form)
    model = unsettle(transformers.ResNetForImageClassification(config))
    torch.optim.swa_utils.update_bn([torch.randn(8, 3, 32, 32)], model)
    folder = belfry.folder / "model"
    model.save_pretrained(folder)
    transformers.ConvNextImageProcessor(size={"shortest_edge": 32}, crop_pct=0.8).save_pretrained(folder)
    agreeing, pixels, logits = compare(
        belfry, folder, Images.write(belfry.folder / "images", 3, 40, 1).folder
    )
    assert agreeing == 3 and pixels < 1e-5 and logits < 1e-3


@pytest.mark.long
def test_microsofts_resnet_50_as_downloaded(belfry, real_data):
    folder = snapshot_download("microsoft/resnet-50", allow_patterns=["model.safetensors", "*.json"])
    agreeing, _, logits = compare(belfry, folder, real_data / "imagenet-300")
    print(f"{agreeing} of 300 agree; logits within {logits:.1e}")
    # transformers rounds the crop's corner down, and so may cut one pixel further up or left.
    assert agreeing >= 291 and logits < 1e-3
