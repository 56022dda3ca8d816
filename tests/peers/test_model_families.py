"""Every family of models, and every loss, forward and backward against a twin in PyTorch."""

import copy
import json
import math

import numpy as np
import pytest
import timm
import timm.loss
import torch
from draws import CUTMIX, DROPOUT, MIXUP, SEED, Stream, mix_up
from safetensors.numpy import load_file
from torch.nn import functional
from twins import (
    Images,
    assert_alike,
    condition,
    long,
    make_twin,
    pad_like_tensorflow,
    train_belfry,
    train_twin,
    unsettle,
)

CLASSES = 4


def twin_of(name, classes=CLASSES, **timm_options):
    torch.manual_seed(0)
    return unsettle(condition(make_twin(name, classes, **timm_options)))


def compare(belfry, name, start, side=16, steps=2, towers=2, twin_options=None, **options):
    """Returns Belfry's tensors."""
    job = {
        "steps": steps,
        "batch": 4 * towers,
        "towers": towers,
        "lr": 0.05,
        "momentum": 0,
        "weight_decay": 0.01,
    }
    images = Images.write(belfry.folder / "images", steps * job["batch"], side, CLASSES)
    ours = train_belfry(belfry, name, start, images, seed=SEED, **job, **options)
    assert_alike(start, ours, train_twin(start, images, **job, **twin_options or {}))
    return ours.tensors


# Plain resnet18 and resnet50 are in test_three_steps.py. From 40 pixels, sides are both even and odd.
@pytest.mark.parametrize(
    "name", ["resnet50_v1", "resnetv2_18", "seresnet18", "seresnext50_32x4d", "resnet20_he"]
)
def test_a_family_matches_its_twin(belfry, name):
    compare(belfry, name, twin_of(name), side=40, steps=1, towers=1)


@pytest.mark.long
@pytest.mark.parametrize(
    "name", ["resnetv2_50", "resnext50_32x4d", "wide_resnet50_2", "seresnet50", "resnet34"]
)
def test_a_further_member_matches_its_twin(belfry, name):
    compare(belfry, name, twin_of(name), side=40, steps=1, towers=1)


@pytest.mark.parametrize(
    ("name", "side"),
    [
        ("resnet18d", 40),
        ("mobilenetv3_small_100", 72),
        long("resnet26d", 40),
        long("seresnext26d_32x4d", 40),
        long("mobilenetv2_100", 72),
        long("mobilenetv3_large_100", 72),
        long("efficientnet_b0", 72),
        long("efficientnet_b3", 72),
        long("vgg11", 40),
        long("vgg16_bn", 64),
        long("inception_v3", 299),
    ],
)
def test_a_family_of_timms_matches_its_twin(belfry, name, side):
    compare(belfry, name, twin_of(name), side=side, steps=1, towers=1)


def layer_names(belfry, name, **options):
    return [
        layer["name"]
        for layer in json.loads(belfry.run("inspect", name, json=True, **options).stdout)["layers"]
    ]


def drop_as_belfry(module, index, rate, each_image=False):
    """Gives one of timm's dropouts the draws of Belfry's layer `index`, in the first step's first tower."""

    def replace(_, before, __):
        x = before[0]
        shape = (len(x), 1, 1, 1) if each_image else x.shape
        key = Stream(DROPOUT, 1, 0).key + index
        kept = [Stream.at(key, i) >> 40 >= rate * 2**24 for i in range(math.prod(shape))]
        return x * torch.tensor(kept).view(shape) / (1 - rate)

    module.register_forward_hook(replace)


@pytest.mark.parametrize(
    "name",
    [
        "efficientnet_b0",
        *map(long, ["resnet18", "seresnet18", "resnetv2_18", "mobilenetv3_large_100", "vgg11"]),
    ],
)
def test_stochastic_depth_and_dropout_have_timms_places_and_rates(belfry, monkeypatch, name):
    drop_path, side = (0 if name == "vgg11" else 0.4), 72
    start = twin_of(name, drop_rate=0.3, **{"drop_path_rate": drop_path} if drop_path else {})
    options = {"dropout": 0.3, "drop_path": drop_path}
    layers = layer_names(belfry, name, image_size=side, **options)
    for path, module in start.named_modules():
        if isinstance(module, timm.layers.DropPath) and path in layers:
            drop_as_belfry(module, layers.index(path), module.drop_prob, each_image=True)
    if name == "vgg11":
        drop_as_belfry(start.pre_logits.drop, layers.index("pre_logits.drop"), 0.3)
    # Some of timm's heads call the function, and have no module to hook.
    head_dropout = torch.nn.Identity()
    drop_as_belfry(head_dropout, layers.index("dropout"), 0.3)
    monkeypatch.setattr(functional, "dropout", lambda x, *_, **__: head_dropout(x))
    compare(belfry, name, start, side=side, steps=1, towers=1, **options)


@pytest.mark.parametrize("options", [{"bce_threshold": 0.2, "bce_sum": True}, long({})])
def test_binary_cross_entropy_is_timms(belfry, options):
    theirs = timm.loss.BinaryCrossEntropy(
        target_threshold=options.get("bce_threshold"), sum_classes=options.get("bce_sum", False)
    )

    def loss(model, inputs, labels, step, tower):
        mixed, share = mix_up(inputs, 2, step, tower)
        return theirs(model(mixed), timm.data.mixup.mixup_target(labels, CLASSES, share, 0.1))

    options = options | {"loss": "bce", "mixup": 2, "label_smoothing": 0.1}
    compare(belfry, "resnet8", twin_of("resnet8"), steps=1, towers=1, twin_options={"loss": loss}, **options)


def test_every_model_has_its_twins_tensors(belfry):
    for line in belfry.run("inspect", json=True).stdout.splitlines():
        listed = json.loads(line)
        with torch.device("meta"):
            twin = make_twin(listed["model"], listed["classes"])
        assert listed["parameters"] == sum(tensor.numel() for tensor in twin.parameters()), listed["model"]
        assert listed["trainable_tensors"] == len(list(twin.parameters())), listed["model"]


@pytest.mark.parametrize("padding", ["same", "same-after-stem"])
def test_tensorflows_padding(belfry, padding):
    start = twin_of("resnet18")
    pad_like_tensorflow(start, spare=start.conv1 if padding == "same-after-stem" else None)
    compare(belfry, "resnet18", start, side=40, steps=1, towers=1, padding=padding)


def test_the_mnist_convnet_with_its_dropout(belfry):
    index = layer_names(belfry, "mnist_convnet").index("dropout")

    def loss(model, inputs, labels, step, tower):
        key = Stream(DROPOUT, step, tower).key + index
        kept = torch.tensor([Stream.at(key, i) >> 63 for i in range(len(labels) * 512)]).view(-1, 512)
        with model.dropout.register_forward_hook(lambda _, before, __: before[0] * kept * 2):
            return functional.cross_entropy(model(inputs), labels)

    compare(belfry, "mnist_convnet", twin_of("mnist_convnet"), side=28, twin_options={"loss": loss})


@pytest.mark.parametrize("per", ["image", "tower"])
def test_cutmix_switched_with_mixup(belfry, per):
    side, methods = 16, set()

    def loss(model, inputs, labels, step, tower):
        count, mixed, shares = len(labels), inputs.clone(), []
        for i in range(count):
            own, pair = (tower * count + j * (per == "image") for j in (i, min(i, count - 1 - i)))
            draws = Stream(CUTMIX, step, pair)
            method = "none" if draws.uniform() >= 0.9 else "cutmix" if draws.uniform() < 0.5 else "mixup"
            methods.add(method)
            share = Stream(MIXUP, step, own).beta(0.4) if method == "mixup" else 1.0
            mixed[i] = torch.lerp(inputs[-1 - i], inputs[i], share)
            if method == "cutmix":
                reach = int(side * math.sqrt(1 - Stream(MIXUP, step, pair).beta(1)) / 2)
                x, y = (
                    slice(max(at - reach, 0), at + reach) for at in (draws.below(side), draws.below(side))
                )
                mixed[i, :, y, x] = inputs[-1 - i, :, y, x]
                share = 1 - mixed[i, 0, y, x].numel() / side**2
            shares.append(share)
        targets = functional.one_hot(labels, CLASSES).to(inputs.dtype)
        targets = torch.lerp(targets.flip(0), targets, inputs.new_tensor(shares).view(-1, 1))
        return functional.cross_entropy(model(mixed), targets)

    options = {"mixup": 0.4, "cutmix": 1, "mix_probability": 0.9, "mix_per": per}
    # With 3 towers of 4 images and 4 classes, partners differ in their labels.
    compare(belfry, "resnet8", twin_of("resnet8"), side, 1, 3, twin_options={"loss": loss}, **options)
    assert methods >= {"cutmix", "mixup"}


@pytest.mark.parametrize(("ema", "freeze"), [(None, None), (0.5, "conv1,bn1")])
def test_recomputed_statistics_are_those_of_update_bn(belfry, ema, freeze):
    start, images = twin_of("resnet8"), Images.write(belfry.folder / "images", 32, 16, CLASSES)
    job = {"steps": 4, "batch": 8, "towers": 2, "lr": 0.05, "recompute_bn": 20, "ema": ema, "freeze": freeze}
    train_belfry(belfry, "resnet8", start, images, **job)
    ours = load_file(belfry.folder / "run" / ("model-ema.safetensors" if ema else "model.safetensors"))
    twin = copy.deepcopy(start).double()
    twin.load_state_dict({name: torch.tensor(values) for name, values in ours.items()})
    if freeze:  # update_bn passes over a module that is no batch norm.
        frozen = copy.deepcopy(start.bn1).double().eval()
        twin.bn1 = torch.nn.Identity()
        twin.bn1.register_forward_hook(lambda _, inputs, __: frozen(inputs[0]))
        np.testing.assert_array_equal(ours["bn1.running_var"], start.bn1.running_var)
    torch.optim.swa_utils.update_bn(images.inputs[:24].split(4), twin)
    for name, values in twin.state_dict().items():
        if "running" in name:
            np.testing.assert_allclose(ours[name], values, rtol=1e-4, atol=1e-6, err_msg=name)


def test_label_smoothing_and_mixup(belfry):
    def loss(model, inputs, labels, step, tower):
        mixed, share = mix_up(inputs, 0.4, step, tower)
        targets = functional.one_hot(labels, CLASSES).to(inputs.dtype)
        targets = torch.lerp(targets.flip(0), targets, share)
        return functional.cross_entropy(model(mixed), targets, label_smoothing=0.1)

    compare(
        belfry,
        "resnet8",
        twin_of("resnet8"),
        steps=1,
        twin_options={"loss": loss},
        mixup=0.4,
        label_smoothing=0.1,
    )


def test_a_background_class_comes_before_the_others(belfry):
    def loss(model, inputs, labels, _step, _tower):
        return functional.cross_entropy(model(inputs), labels + 1)

    compare(
        belfry, "resnet8", twin_of("resnet8", CLASSES + 1), twin_options={"loss": loss}, background_class=True
    )


@pytest.mark.parametrize(
    ("patterns", "modules"),
    [
        ("backbone", ["conv1", "bn1", "layer1", "layer2", "layer3"]),
        ("layer2", ["layer2"]),
        (
            "backbone,!layer2.0.conv2",
            [
                "conv1",
                "bn1",
                "layer1",
                "layer3",
                "layer2.0.conv1",
                "layer2.0.bn1",
                "layer2.0.bn2",
                "layer2.0.downsample",
            ],
        ),
    ],
)
def test_frozen_modules_keep_their_weights_and_statistics(belfry, patterns, modules):
    start = twin_of("resnet8")
    for module in modules:
        start.get_submodule(module).requires_grad_(False).eval()
    tensors = compare(belfry, "resnet8", start, freeze=patterns)
    for name, before in start.state_dict().items():
        if before.is_floating_point():
            assert torch.equal(tensors[name], before) == name.startswith(tuple(f"{m}." for m in modules)), (
                name
            )


@pytest.mark.parametrize(
    ("name", "side"),
    [
        ("resnet18", 8),
        ("seresnet18", 8),
        long("mobilenetv3_small_100", 8),
        long("efficientnet_b0", 8),
        long("vgg11_bn", 32),
        long("inception_v3", 299),
    ],
)
def test_weights_start_as_the_twins_do(belfry, name, side):
    run = belfry.train(
        model=name, data="synthetic", image_size=side, num_classes=1000, batch=2, steps=1, lr=0
    )
    ours = load_file(run / "model.safetensors")
    torch.manual_seed(0)
    for key, theirs in make_twin(name, 1000).named_parameters():
        # Five standard errors of the difference between two samples.
        spread = 5 * math.sqrt(2 / theirs.numel()) * theirs.std().item()
        assert np.abs(ours[key].mean() - theirs.mean().item()) <= spread, key
        assert np.abs(ours[key].std(ddof=1) - theirs.std().item()) <= spread, key
