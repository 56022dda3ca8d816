"""Times torchvision's model in PyTorch, with the batch already on the device, and prints JSON."""

import argparse
import json
import time

import torch
import torchvision

WARM_UP_STEPS = 10


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="resnet50")
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--defaults", action="store_true", help="in place of bf16, channels_last and tuning")
    options = parser.parse_args()

    tuned = not options.defaults
    layout = torch.channels_last if tuned else torch.contiguous_format
    torch.backends.cudnn.benchmark = tuned
    model = torchvision.models.get_model(options.model).to(options.device, memory_format=layout)
    optimizer = torch.optim.SGD(
        model.parameters(), lr=0.01, momentum=0.9, weight_decay=1e-4, fused=tuned or None
    )
    forward = torch.compile(model) if options.compile else model
    images = torch.randn(options.batch, 3, options.image_size, options.image_size, device=options.device)
    images = images.contiguous(memory_format=layout)
    labels = torch.randint(1000, (options.batch,), device=options.device)

    def train(steps):
        for _ in range(steps):
            optimizer.zero_grad()
            with torch.autocast(options.device, dtype=torch.bfloat16, enabled=tuned):
                loss = torch.nn.functional.cross_entropy(forward(images), labels)
            loss.backward()
            optimizer.step()
        loss.item()  # Waits for the device.

    train(min(WARM_UP_STEPS, options.steps))
    start = time.perf_counter()
    train(options.steps)
    speed = options.steps * options.batch / (time.perf_counter() - start)
    print(json.dumps({"images_per_second": speed, "version": torch.__version__}))


main()
