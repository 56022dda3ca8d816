"""A job that a program brings goes on under an heir, which has it only from the first chief."""

import os
from pathlib import Path

import pytest
from safetensors.torch import load_file

from belfry_torch import fit
from harness import assert_same_tensors, figures, read_metrics, wait_for_step, wait_until
from harness.succession import Relay, Succession
from torch_cluster import gated
from torch_jobs import assert_equal, transformer

SCRIPT = """
import os, sys, time, torch
from belfry_torch import fit

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(64, 512), torch.nn.BatchNorm1d(512), torch.nn.Linear(512, 64))

def loss(batch, tower):
    if not os.path.exists("hurry"):
        time.sleep(0.4)
    x = torch.randn(8, 64)
    return (model(x) - x.flip(1)).square().mean()

fit(model, loss, None, torch.optim.AdamW(model.parameters()), batch=32, towers=4, steps=400, clip_norm=0.5,
    dir=sys.argv[1] if sys.argv[1:] else None)
"""


def test_the_heir_finishes_a_programs_job_and_hands_out_the_result(cluster):
    def job():
        return transformer(random=True, steps=24)

    alone = job()
    fit(**alone | {"dir": "alone"})
    servers = Succession(cluster.belfry, {}, shards=3, workers=0, feeders=0).start()
    cluster.address = servers.address
    Path("gate").write_text("8")
    worker = cluster.worker(lambda: gated(job()))
    wait_for_step(servers.run, 8, worker)
    heir = wait_until(lambda: (status := servers.status())["copies"] == 2 and status["heir"], "an heir")
    before = read_metrics(servers.run)[:-1]
    servers.kill("chief")
    Path("gate").write_text("99")
    assert_equal(worker.model(), alone["model"].state_dict())
    servers.wait_until_done()
    run = servers.folders[heir]
    assert_equal(load_file(run / "model.safetensors"), alone["model"].state_dict())
    assert read_metrics(run)[: len(before)] == before
    assert [record["step"] for record in read_metrics(run, "step")] == list(range(1, 25))


@pytest.mark.long
def test_every_host_of_a_programs_job_is_killed_for_good_and_replaced(cluster):
    folder = cluster.belfry.folder
    (folder / "train.py").write_text(SCRIPT)
    relay, programs = Relay(cluster.belfry, {}, roles=()).start(), {}

    def start_program(server):
        options = {"BELFRY_JOIN": relay.join, "BELFRY_KEY": os.fspath(folder / "key")}
        programs[server] = cluster.python("train.py", prefix=relay.hosts[server].prefix, **options)

        def workers():
            return sum(member["role"] == "worker" and member["ready"] for member in relay.status()["members"])

        wait_until(lambda: workers() == len(programs), "the program", *programs.values())

    for server in relay.hosts:
        start_program(server)
    relay.replace_all_hosts(start_program, lambda server: programs.pop(server).kill())
    (folder / "hurry").touch()
    for process in [*relay.processes.values(), *programs.values()]:
        process.wait(0)
    cluster.python("train.py", "alone").wait(0)
    assert_same_tensors(relay.run, folder / "alone")
    assert figures(relay.run) == figures(folder / "alone")
