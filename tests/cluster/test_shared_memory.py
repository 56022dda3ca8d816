"""Payloads within one host go through shared memory, or through the socket where that cannot be reached."""

import subprocess
from pathlib import Path

import pytest

from harness import Cluster, endless_job, wait_until

# As in a pod, whose containers share files and a network but do not see each other's processes.
OWN_PROCESSES = ["unshare", "--pid", "--kill-child", "--mount-proc"]


def shared_links(process):
    return Path(f"/proc/{process.pid}/maps").read_text().count("belfry-pools")


def test_a_worker_whose_memory_is_out_of_reach_trains_all_the_same(belfry, tiny_data):
    if subprocess.run([*OWN_PROCESSES, "true"], capture_output=True, check=False).returncode != 0:
        pytest.skip("this user may not make namespaces")
    cluster = Cluster(belfry, endless_job(tiny_data), shards=2).start()
    cluster.train_on()
    assert shared_links(cluster["ps-2"]) > 0
    cluster.kill("worker-1")
    cluster.configure("worker-1", prefix=OWN_PROCESSES)
    cluster.start("worker-1")
    cluster.train_on(10)
    wait_until(lambda: shared_links(cluster["ps-2"]) == 0, "the end of the first worker's link")
    cluster.assert_undisturbed()


@pytest.mark.parametrize("limited", ["worker-1", "ps-2"])
def test_limited_address_space_is_left_to_the_job(belfry, tiny_data, limited):
    cluster = Cluster(belfry, endless_job(tiny_data), shards=2)
    cluster.configure(limited, prefix=["prlimit", f"--as={1 << 46}"])
    cluster.start().train_on(10)
    assert shared_links(cluster[limited]) == 0
    cluster.assert_undisturbed()
