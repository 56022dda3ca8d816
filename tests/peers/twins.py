"""Belfry's models in PyTorch, and the same few steps of training on both sides.

A twin is torchvision's or timm's own model wherever they have one, and otherwise made of their parts.
"""

import copy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from safetensors.torch import load_file, save_file
from timm.layers import pad_same
from torch import nn
from torch.nn import functional
from torchvision.models.resnet import BasicBlock, Bottleneck

from harness import read_metrics, write_png

MEAN = torch.tensor([0.485, 0.456, 0.406], dtype=torch.float64).view(3, 1, 1)
STD = torch.tensor([0.229, 0.224, 0.225], dtype=torch.float64).view(3, 1, 1)

torch.set_num_threads(1)


class PaddedShortcut(nn.Module):
    def forward(self, x):
        half = x.shape[1] // 2
        return functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, half, half))


class SmallResNet(nn.Sequential):
    def __init__(self, depth, padded_shortcuts, classes):
        super().__init__()
        self.conv1, self.bn1, self.relu = (
            nn.Conv2d(3, 16, 3, padding=1, bias=False),
            nn.BatchNorm2d(16),
            nn.ReLU(),
        )
        for stage, width in enumerate((16, 32, 64), 1):
            blocks = [BasicBlock(width, width) for _ in range(depth // 6)]
            if stage > 1:
                projection = nn.Sequential(
                    nn.Conv2d(width // 2, width, 1, 2, bias=False), nn.BatchNorm2d(width)
                )
                blocks[0] = BasicBlock(
                    width // 2, width, 2, PaddedShortcut() if padded_shortcuts else projection
                )
            self.add_module(f"layer{stage}", nn.Sequential(*blocks))
        self.avgpool, self.flatten, self.fc = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, classes)


class MnistConvnet(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.conv1, self.conv2, self.conv3, self.conv4 = (
            nn.Conv2d(n, 32, 3, padding=1) for n in (3, 32, 32, 32)
        )
        self.fc1, self.dropout, self.fc2 = (
            nn.Linear(32 * 7 * 7, 512),
            nn.Dropout(0.5),
            nn.Linear(512, classes),
        )

    def forward(self, x):
        x = functional.max_pool2d(self.conv1(x).relu(), 2)
        x = functional.max_pool2d(self.conv3(self.conv2(x).relu()).relu(), 2)
        return self.fc2(self.dropout(self.fc1(self.conv4(x).relu().flatten(1)).relu()))


def make_twin(name, classes, **timm_options):
    if name == "inception_v3":
        timm_options = {"aux_logits": True} | timm_options
    if timm_options or name.startswith(("mobilenet", "efficientnet", "vgg")):
        unzeroed = {"zero_init_last": False} if "resne" in name else {}
        return timm.create_model(name, num_classes=classes, **unzeroed, **timm_options)
    if name == "mnist_convnet":
        return MnistConvnet(classes)
    if name.endswith("_v1"):
        model = make_twin(name.removesuffix("_v1"), classes)
        for block in model.modules():
            if isinstance(block, Bottleneck):
                block.conv1.stride, block.conv2.stride = block.conv2.stride, block.conv1.stride
        return model
    if name in torchvision.models.list_models():
        return torchvision.models.get_model(name, num_classes=classes)
    if timm.is_model(name):
        return timm.create_model(name, num_classes=classes, zero_init_last=False)
    return SmallResNet(int(name.removeprefix("resnet").removesuffix("_he")), name.endswith("_he"), classes)


def pad_like_tensorflow(model, spare=None):
    """Gives every window but that of `spare` the SAME padding of timm's ports from TensorFlow."""

    def pad(module, inputs):
        fill = -torch.inf if isinstance(module, nn.MaxPool2d) else 0
        size, stride = (np.broadcast_to(n, 2).tolist() for n in (module.kernel_size, module.stride))
        return pad_same(inputs[0], size, stride, value=fill)

    for module in model.modules():
        if isinstance(module, nn.Conv2d | nn.MaxPool2d) and module is not spare:
            module.padding = (0, 0)
            module.register_forward_pre_hook(pad)


def condition(model):
    """Starts each block's last scale at 0.1: from 1, fp32 strays far from fp64 in a deep network."""
    for block in model.modules():
        last = getattr(block, "bn3", None) or getattr(block, "bn2", None)
        if last:
            nn.init.constant_(last.weight, 0.1)
        elif hasattr(block, "norm2"):  # A pre-activation block ends in a convolution.
            getattr(block, "conv3", block.conv2).weight.data.mul_(0.1)
        elif isinstance(block, timm.layers.ConvNormAct):
            # Inception has no such scale. Its rounding errors grow less where ReLU cuts off fewer values.
            nn.init.constant_(block.bn.bias, 2)
    return model


def unsettle(model):
    """Moves every vector off its starting constant, so that none can be mistaken for another."""
    for name, tensor in model.state_dict().items():
        if tensor.dim() == 1:
            tensor.mul_(torch.empty_like(tensor).uniform_(0.8, 1.2))
            if name.endswith(("bias", "running_mean")):
                tensor.add_(0.1 * torch.randn_like(tensor))
    return model


@dataclass
class Images:
    folder: Path
    inputs: torch.Tensor
    labels: torch.Tensor

    @classmethod
    def write(cls, folder, count, side, classes):
        """Smooth random pictures, in the order in which --shuffle false takes them."""
        random = torch.Generator().manual_seed(count)
        coarse = functional.interpolate(torch.rand(count, 3, 5, 5, generator=random), side, mode="bilinear")
        pixels = (200 * coarse + 55 * torch.rand(coarse.shape, generator=random)).to(torch.uint8)
        labels = torch.arange(count) * classes // count
        for index, (image, label) in enumerate(zip(pixels, labels.tolist(), strict=True)):
            write_png(folder / f"class-{label:02}" / f"{index:03}.png", image.permute(1, 2, 0).numpy())
        return cls(folder, (pixels.double() / 255 - MEAN) / STD, labels)


@dataclass
class Outcome:
    losses: list
    tensors: dict


def plain_loss(model, inputs, labels, _step, _tower):
    logits = model(inputs)
    if isinstance(logits, tuple):
        return functional.cross_entropy(logits[0], labels) + 0.4 * functional.cross_entropy(logits[1], labels)
    return functional.cross_entropy(logits, labels)


def train_twin(start, images, steps, batch, towers, loss=plain_loss, dtype=torch.float64, **sgd):
    """Each tower has batch statistics of its own, and the running ones move towards their mean."""
    model = copy.deepcopy(start).to(dtype)
    optimizer = torch.optim.SGD([tensor for tensor in model.parameters() if tensor.requires_grad], **sgd)
    statistics = [tensor for name, tensor in model.named_buffers() if "running" in name]
    inputs = images.inputs.to(dtype).view(steps, towers, batch // towers, *images.inputs.shape[1:])
    labels = images.labels.view(steps, towers, -1)
    losses = [0.0] * steps
    for step in range(steps):
        optimizer.zero_grad()
        before, after = [tensor.clone() for tensor in statistics], []
        for tower in range(towers):
            for tensor, old in zip(statistics, before, strict=True):
                tensor.copy_(old)
            share = loss(model, inputs[step, tower], labels[step, tower], step + 1, tower) / towers
            share.backward()
            losses[step] += share.item()
            after.append([tensor.clone() for tensor in statistics])
        for tensor, *moved in zip(statistics, *after, strict=True):
            tensor.copy_(sum(moved) / towers)
        optimizer.step()
    return Outcome(losses, model.state_dict())


def train_belfry(belfry, name, start, images, dir="run", **options):
    weights = belfry.folder / f"{dir}-start.safetensors"
    save_file(start.state_dict(), weights)
    fixed = {
        "shuffle": False,
        "augment": "none",
        "crop_fraction": 1,
        # A file of Inception's weights would choose others.
        "mean": ",".join(map(str, MEAN.flatten().tolist())),
        "std": ",".join(map(str, STD.flatten().tolist())),
        "schedule": "constant",
        "decay_on": "all",
    }
    side = images.inputs.shape[-1]
    run = belfry.train(
        dir, model=name, weights=weights, data=images.folder, image_size=side, **fixed, **options
    )
    outcome = Outcome(
        [step["loss"] for step in read_metrics(run, "step")], load_file(run / "model.safetensors")
    )
    for large in (weights, *run.glob("checkpoint-*")):
        large.unlink()
    return outcome


def update_errors(start, ours, theirs):
    """For each tensor, how far our update is from theirs, as a share of theirs."""
    errors = {}
    for name, old in start.state_dict().items():
        if old.is_floating_point():
            wanted = theirs.tensors[name]
            distance = (ours.tensors[name] - wanted).norm().item()
            errors[name] = distance and distance / max((wanted - old).norm().item(), 1e-30)
    return errors


def assert_alike(start, ours, theirs):
    """Where one ReLU falls on the other side of zero, a small tensor's update moves by a percent or so: in
    three steps of resnet50, PyTorch's own fp32 is 1.4% from its fp64 at worst, and 0.06% at the median."""
    errors = update_errors(start, ours, theirs)
    worst, median = max(errors, key=errors.get), np.median(list(errors.values()))
    print(
        f"updates differ from PyTorch's by {median:.4%} at the median, and by {errors[worst]:.4%} in {worst}"
    )
    assert all(error < 0.02 for error in errors.values()), f"{worst} is off by {errors[worst]:.2%}"
    assert median < 0.003
    np.testing.assert_allclose(ours.losses, theirs.losses, rtol=1e-4)


def long(*values):
    """A case for `parametrize` that runs only with --long."""
    return pytest.param(*values, marks=pytest.mark.long)
