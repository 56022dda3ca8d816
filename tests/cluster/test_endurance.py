"""Memory and descriptors stay bounded, however long a job runs and whoever stops listening."""

import signal
import time

import pytest

from harness import Cluster, endless_job, last_step

pytestmark = pytest.mark.long

MIB = 1 << 20


def descriptors(process):
    """The fewest of several looks, since a checkpoint or an image may be open just then."""
    counts = []
    for _ in range(10):
        counts.append(process.descriptor_count())
        time.sleep(0.03)
    return min(counts)


@pytest.mark.parametrize("victim", ["worker-2", "ps-2", "chief"])
@pytest.mark.parametrize("silence", [5, 600], ids=["counted-as-gone", "still-a-member"])
def test_a_frozen_consumer_makes_nobody_grow(belfry, tiny_data, victim, silence):
    """Were each step's weights queued for the frozen process, a server would grow by a model every step."""
    model_bytes = 0.27e6 * 4
    job = endless_job(tiny_data, model="resnet20")
    cluster = Cluster(
        belfry,
        job,
        shards=2,
        workers=2,
        chief={"checkpoint_steps": 20},
        silence_seconds=silence,
        connections=1,
    )
    cluster.start().train_on(100)
    before = {name: process.memory_bytes("VmHWM") for name, process in cluster.processes.items()}
    first_step = last_step(cluster.run)
    cluster[victim].signal(signal.SIGSTOP)
    time.sleep(60)
    steps = last_step(cluster.run) - first_step
    cluster[victim].signal(signal.SIGCONT)
    cluster.train_on(30)
    growth = {
        name: process.memory_bytes("VmHWM") - before[name] for name, process in cluster.processes.items()
    }
    print(
        f"\n{victim} frozen, {steps} steps meanwhile; growth in MiB:",
        {n: round(b / MIB, 1) for n, b in growth.items()},
    )
    assert max(growth.values()) < 16 * MIB + 4 * model_bytes
    cluster.assert_undisturbed()


def test_memory_and_descriptors_stay_flat_over_many_steps_and_restarts(belfry, tiny_data):
    steps, restarts, settled_after = 20_000, 100, 20
    job = endless_job(tiny_data, batch=4, towers=2, eval_steps=500)
    cluster = Cluster(belfry, job, shards=2, workers=2, chief={"checkpoint_steps": 100}).start()
    samples = []
    for restart in range(1, restarts + 1):
        cluster.restart("worker-2")
        cluster.train_until(restart * steps // restarts)
        if restart in (settled_after, restarts):
            survivors = {name: process for name, process in cluster.processes.items() if name != "worker-2"}
            samples.append({name: (p.memory_bytes("VmRSS"), descriptors(p)) for name, p in survivors.items()})
    early, late = samples
    for name in early:
        print(
            f"\n{name}: {early[name][0] / MIB:.1f} -> {late[name][0] / MIB:.1f} MiB,",
            f"{early[name][1]} -> {late[name][1]} descriptors",
            end="",
        )
    for name in early:
        assert late[name][0] - early[name][0] < 4 * MIB
        assert late[name][1] <= early[name][1] + 2
    cluster.assert_undisturbed()
