"""PyTorch's side of training.py, in channels_last. Prints its results as one line of JSON."""

import argparse
import gzip
import json
import math
import os
import time
from pathlib import Path

import torch
import torchvision
from torch import distributed, nn
from torchvision.models.resnet import BasicBlock
from torchvision.transforms import v2

FASHION = Path("/usr/share/datasets/fashion-mnist")
MEAN, STD = (torch.tensor(x).view(1, 3, 1, 1) * 255 for x in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))


def normalized(pixels):
    return ((pixels - MEAN) / STD).contiguous(memory_format=torch.channels_last)


def resnet8():
    def block(inputs, outputs, stride):
        shortcut = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))
        return BasicBlock(inputs, outputs, stride, shortcut if stride > 1 else None)

    stem = nn.Conv2d(3, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU(inplace=True)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)
    model = nn.Sequential(*stem, block(16, 16, 1), block(16, 32, 2), block(32, 64, 2), *head)
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return model


class Trainer:
    def __init__(self, model, mode, **sgd):
        self.model = self.fast_model = model.to(memory_format=torch.channels_last)
        self.share = slice(None)
        self.autocasts = mode == "bf16"
        if mode == "compile":
            self.fast_model = torch.compile(model)
        if mode == "ddp":
            self.fast_model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
            self.share = slice(distributed.get_rank(), None, distributed.get_world_size())
        self.optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, foreach=True, **sgd)

    def step(self, images, labels):
        self.optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=self.autocasts):
            loss = nn.functional.cross_entropy(self.fast_model(images), labels)
        loss.backward()
        self.optimizer.step()

    def fit(self, fetch, labels, batch, epochs, lr, warmup_epochs=0):
        epoch_steps = len(labels) // batch
        warmup, total = warmup_epochs * epoch_steps, epochs * epoch_steps
        for step in range(total):
            if step % epoch_steps == 0:
                order = torch.randperm(len(labels))
            cosine = (1 + math.cos(math.pi * (step - warmup) / (total - warmup))) / 2
            self.optimizer.param_groups[0]["lr"] = lr * ((step + 1) / warmup if step < warmup else cosine)
            chosen = order[step % epoch_steps * batch :][:batch][self.share]
            self.step(normalized(fetch(chosen)), labels[chosen])

    @torch.inference_mode()
    def accuracy(self, pixels, labels):
        self.model.eval()
        guesses = torch.cat([self.model(normalized(part)).argmax(1) for part in pixels.split(128)])
        return {"accuracy": (guesses == labels).float().mean().item()}


def synthetic(arguments):
    if arguments.model.startswith("resnet"):
        model = torchvision.models.get_model(arguments.model, num_classes=300)
    else:
        import timm  # Its import would count against the other works' time from start to finish.

        model = timm.create_model(arguments.model, num_classes=300)
    trainer = Trainer(model, arguments.mode)
    images = normalized(torch.randint(256, (arguments.batch, 3, 224, 224))[trainer.share])
    labels = torch.randint(300, (len(images),))
    times = []
    for _ in range(arguments.steps):
        trainer.step(images, labels)
        times.append(time.time())
    return {"step_times": times}


def read_fashion(split):
    def read(name, header_bytes):
        content = gzip.decompress((FASHION / f"{split}-{name}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(content[header_bytes:]), dtype=torch.uint8)

    return read("images-idx3", 16).view(-1, 1, 28, 28), read("labels-idx1", 8).long()


def fashion_mnist(arguments):
    pixels, labels = read_fashion("train")
    trainer = Trainer(resnet8(), arguments.mode, nesterov=True, weight_decay=5e-4)
    trainer.fit(lambda chosen: pixels[chosen], labels, batch=128, epochs=2, lr=0.1)
    return trainer.accuracy(*read_fashion("t10k"))


def imagenette(arguments):
    def read(split):
        folder = torchvision.datasets.ImageFolder(arguments.data / split)
        images = [torchvision.io.decode_image(path, mode="RGB") for path, _ in folder.samples]
        return images, torch.tensor(folder.targets)

    images, labels = read("train")
    augment = v2.Compose([v2.RandomResizedCrop(64), v2.RandomHorizontalFlip()])
    model = torchvision.models.resnet18(num_classes=10, zero_init_residual=True)
    trainer = Trainer(model, arguments.mode, weight_decay=1e-4)
    trainer.fit(
        lambda chosen: torch.stack([augment(images[i]) for i in chosen]),
        labels,
        batch=64,
        epochs=8,
        lr=0.05,
        warmup_epochs=1,
    )
    images, labels = read("val")
    crop = v2.Compose([v2.Resize(73), v2.CenterCrop(64)])
    return trainer.accuracy(torch.stack([crop(image) for image in images]), labels)


WORKS = {"synthetic": synthetic, "fashion-mnist": fashion_mnist, "imagenette": imagenette}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=WORKS)
    parser.add_argument("--mode", choices=["eager", "compile", "ddp", "bf16"], required=True)
    parser.add_argument("--model")
    parser.add_argument("--data", type=Path)
    for name in ("port", "batch", "steps", "seed"):
        parser.add_argument(f"--{name}", type=int, default=0)
    arguments = parser.parse_args()

    ranks = 2 if arguments.mode == "ddp" else 1
    rank = int(ranks == 2 and os.fork() == 0)
    torch.set_num_threads(max(len(os.sched_getaffinity(0)) // ranks, 1))
    torch.manual_seed(arguments.seed)
    if ranks == 2:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        distributed.init_process_group("gloo", f"tcp://127.0.0.1:{arguments.port}", world_size=2, rank=rank)
    results = WORKS[arguments.work](arguments)
    if ranks == 2:
        distributed.barrier()
        distributed.destroy_process_group()
    if rank == 0:
        print(json.dumps(results))
        if ranks == 2:
            os.wait()


if __name__ == "__main__":
    main()
