"""MoCo in PyTorch, with batch norm over the sub-batches that docs/moco.md describes."""

import copy

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from twins import MEAN, STD, make_twin

KEY_FLOATS = 128


def dump_views(belfry, **options):
    """uint8 pixels by image, then view: one pass over the data, as a job with these options sees it."""
    belfry.run(
        "data", "dump", out="views.npz", overwrite=True, shuffle=True, augment="resized-crop", **options
    )
    with np.load(belfry.folder / "views.npz") as arrays:
        return torch.from_numpy(arrays["images"]).permute(0, 1, 4, 2, 3)


class SubBatchNorm(nn.BatchNorm2d):
    """Normalises runs of `images` apart. The running statistics move towards the mean of theirs."""

    images = None

    def forward(self, x):
        parts = x.split(self.images)
        means, variances = (
            [tensor.clone() for _ in parts] for tensor in (self.running_mean, self.running_var)
        )
        outputs = [
            functional.batch_norm(part, mean, variance, self.weight, self.bias, training=True)
            for part, mean, variance in zip(parts, means, variances, strict=True)
        ]
        self.running_mean.copy_(sum(means) / len(parts))
        self.running_var.copy_(sum(variances) / len(parts))
        return torch.cat(outputs)


def make_encoder(model, projection, sub_batch_images):
    encoder = make_twin(model, KEY_FLOATS)
    if projection == "mlp":
        width = encoder.fc.in_features
        encoder.fc = nn.Sequential(nn.Linear(width, width), nn.ReLU(), encoder.fc)
    for module in encoder.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.__class__, module.images = SubBatchNorm, sub_batch_images
    return encoder


def _floats(module):
    return {name: tensor for name, tensor in module.state_dict().items() if tensor.is_floating_point()}


class Moco:
    """Towers need no loop of their own: every sub-batch lies within one."""

    def __init__(self, encoder, towers, sub_batches, queue_size, temperature, key_momentum, **sgd):
        self.query, self.key = encoder, copy.deepcopy(encoder).requires_grad_(False)
        self.towers, self.sub_batches = towers, sub_batches
        self.temperature, self.key_momentum = temperature, key_momentum
        self.dtype = next(encoder.parameters()).dtype
        self.queue = functional.normalize(torch.randn(queue_size, KEY_FLOATS, dtype=self.dtype))
        self.optimizer = torch.optim.SGD(encoder.parameters(), nesterov=True, momentum=0.9, **sgd)
        self.steps = 0

    def tensors(self):
        """Under the names that a checkpoint gives them."""
        query = {name.replace("fc.", "moco.projection."): t for name, t in _floats(self.query).items()}
        key = {"moco.key." + name.replace("fc.", "projection."): t for name, t in _floats(self.key).items()}
        return query | key | {"moco.queue": self.queue}

    def resume(self, checkpoint, steps):
        self.steps = steps
        for name, tensor in self.tensors().items():
            tensor.copy_(checkpoint[name])
        for name, parameter in self.query.named_parameters():
            buffer = checkpoint["optimizer.momentum_buffer." + name.replace("fc.", "moco.projection.")]
            self.optimizer.state[parameter]["momentum_buffer"] = buffer.to(self.dtype)

    def key_order(self, batch):
        return torch.arange(batch).view(self.towers, -1, self.sub_batches).transpose(1, 2).flatten()

    @torch.no_grad()
    def make_keys(self, images):
        statistics = [buffer.clone() for buffer in self.key.buffers()]
        order = self.key_order(len(images))
        keys = functional.normalize(self.key(images[order]))[order.argsort()]
        for buffer, before in zip(self.key.buffers(), statistics, strict=True):
            buffer.copy_(before)
        return keys

    def step(self, views):
        """Returns the loss, and the share of queries whose own key is the nearest."""
        images = (views.to(self.dtype) / 255 - MEAN.to(self.dtype)) / STD.to(self.dtype)
        keys = self.make_keys(images[:, 1])
        queries = functional.normalize(self.query(images[:, 0]))
        logits = torch.cat([(queries * keys).sum(1, keepdim=True), queries @ self.queue.T], 1)
        loss = functional.cross_entropy(logits / self.temperature, torch.zeros(len(keys), dtype=torch.long))
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        for average, weight in zip(_floats(self.key).values(), _floats(self.query).values(), strict=True):
            average.copy_(self.key_momentum * average + (1 - self.key_momentum) * weight)
        first = self.steps * len(keys) % len(self.queue)
        self.queue[first : first + len(keys)] = keys
        self.steps += 1
        return loss.item(), (logits.argmax(1) == 0).double().mean().item()
