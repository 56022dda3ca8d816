"""exchange_gloo_job.py WORKERS PORT: prints the median milliseconds of an all-reduce and a fused SGD step."""

import os
import statistics
import sys
import time

import torch
import torch.distributed as dist

PARAMETERS, STEPS, WARM_UP_STEPS = 25_557_032, 20, 5


def work(rank, workers, port):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"tcp://127.0.0.1:{port}", rank=rank, world_size=workers)
    weights = torch.nn.Parameter(torch.ones(PARAMETERS))
    weights.grad = torch.full_like(weights, 1e-12)
    optimizer = torch.optim.SGD([weights], lr=0.1, momentum=0.9, weight_decay=1e-4, fused=True)
    seconds = []
    for _ in range(STEPS):
        began = time.perf_counter()
        dist.all_reduce(weights.grad)
        optimizer.step()
        seconds.append(time.perf_counter() - began)
    if rank == 0:
        print(1000 * statistics.median(seconds[WARM_UP_STEPS:]))
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    count = int(sys.argv[1])
    torch.multiprocessing.spawn(work, (count, sys.argv[2]), nprocs=count)
