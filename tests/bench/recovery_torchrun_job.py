"""The peer of recovery.py and launch.py: DDP on noise under torchrun, resuming from its last checkpoint."""

import argparse
import itertools
import json
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torchvision


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--dir", type=Path)
    parser.add_argument("--model")
    for name in ("image-size", "num-classes", "batch", "checkpoint-steps"):
        parser.add_argument(f"--{name}", type=int)
    job = parser.parse_args()

    # The store outlives the workers, so each attempt needs keys of its own.
    store, rank, world = next(dist.rendezvous("env://"))
    store = dist.PrefixStore(os.environ["TORCHELASTIC_RESTART_COUNT"], store)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=world)
    (job.dir / f"rank-{rank}.pid").write_text(str(os.getpid()))

    model = torchvision.models.get_model(job.model, num_classes=job.num_classes)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    checkpoint, done = job.dir / "checkpoint.pt", 0
    if checkpoint.exists():
        weights, momenta, done = torch.load(checkpoint)
        model.load_state_dict(weights)
        optimizer.load_state_dict(momenta)
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    images = torch.randn(job.batch // world, 3, job.image_size, job.image_size)
    labels = torch.randint(job.num_classes, (len(images),))

    for step in itertools.count(done + 1):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(parallel(images), labels).backward()
        optimizer.step()
        if rank == 0:
            with (job.dir / "metrics.jsonl").open("a") as log:
                print(json.dumps({"event": "step", "step": step, "time": time.time()}), file=log)
            if step % job.checkpoint_steps == 0:
                torch.save((model.state_dict(), optimizer.state_dict(), step), f"{checkpoint}.part")
                os.replace(f"{checkpoint}.part", checkpoint)


if __name__ == "__main__":
    main()
