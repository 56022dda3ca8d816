"""Workers that compute finite but wrong values, and sound ones that must never be blamed."""

import re
import shutil

import numpy as np
import pytest

from harness import (
    Cluster,
    assert_same_tensors,
    checkpoints,
    endless_job,
    free_address,
    last_step,
    wait_until,
)
from harness.clients import metrics_page
from harness.image_files import png
from harness.library import Chief, build_program, install

JOB = {"steps": 10**9, "batch": 12, "towers": 12, "lr": 0.1, "schedule": "constant"}


@pytest.fixture(scope="module")
def liar(module_belfry):
    return build_program(install(module_belfry), "liar")


def wait_for_audits(belfry, address, chief, count):
    goal = belfry.status(address)["audits"]["steps"] + count
    wait_until(lambda: belfry.status(address)["audits"]["steps"] >= goal, f"{count} audits", chief)


class Job(Chief):
    def __init__(self, belfry, program, **options):
        self.http = free_address()
        super().__init__(belfry, http=self.http, tensorboard=False, **options)
        self.program, self.workers = program, {}
        self.process.wait_for_log("listening")

    def add(self, *names, from_step=1, **options):
        """A name begins with the program's mode."""
        for name in names:
            mode, env = name.split("-")[0], {"FROM_STEP": str(from_step)}
            self.workers[name] = self.join(self.program, mode, env=env, name=name, **JOB | options)
            self.belfry.wait_until_ready(self.address, name, self.process, self.workers[name])
        return self

    def status(self):
        return self.belfry.status(self.address)

    def faulty(self):
        return [member["name"] for member in self.status()["members"] if member.get("faulty")]

    def metric(self, name):
        return int(re.search(rf"\nbelfry_{name} (\d+)\n", metrics_page(self.http))[1])

    def train_on(self, steps):
        goal = self.metric("step") + steps
        wait_until(
            lambda: self.metric("step") >= goal, f"step {goal}", self.process, timeout=120 + steps / 10
        )

    def assert_undisturbed(self):
        self.belfry.run("stop", self.address)
        self.process.wait()
        step, checkpoint = checkpoints(self.folder).popitem()
        oracle = Chief(self.belfry, "oracle").train(self.program, "sound", **JOB | {"steps": step})
        assert_same_tensors(checkpoint, checkpoints(oracle)[step])


@pytest.mark.parametrize("steps", [300, pytest.param(20_000, marks=pytest.mark.long)])
def test_by_default_a_flipped_bit_is_caught_and_sound_workers_never_are(belfry, liar, steps):
    job = Job(belfry, liar).add("sound-1", "sound-2", "sound-3")
    job.train_on(steps)
    before = job.status()
    assert before["audits"]["steps"] > 0 and before["audits"]["mismatches"] == 0
    job.add("flips")
    since = job.process.wait_for_log(r"flips is faulty: .* (?:since step (\d+), its first|no part in an)")[1]
    assert since is None or int(since) > before["step"]
    job.train_on(100)
    assert job.faulty() == ["flips"] and job.process.stderr.count("is faulty") == 1
    print(job.process.stderr, job.status()["audits"])
    assert "faulty: it has failed an audit" in belfry.run("status", job.address).stdout
    assert "has failed an audit" in job.workers["flips"].stderr
    assert job.metric("faulty_workers") == job.metric("audit_mismatches_total") == 1


def test_an_audited_lie_is_never_committed_and_a_new_chief_keeps_the_liar_idle(belfry, liar):
    job = Job(belfry, liar, audit_steps=1, checkpoint_steps=50).add("sound-1", "sound-2", "flips")
    job.workers["flips"].wait_for_log("this worker has failed an audit")
    job.process.kill()
    job.workers["sound-1"].kill()
    job.workers["sound-2"].kill()
    job.start(audit_steps=0)
    job.process.wait_for_log("flips failed an audit under an earlier chief")
    job.process.wait_for_log("waiting for a worker that has not failed an audit")
    job.add("sound-3").train_on(20)
    job.assert_undisturbed()


@pytest.mark.parametrize("mode", ["slips", "random"])
def test_two_workers_suffice_if_the_faulty_one_contradicts_itself(belfry, liar, mode):
    job = Job(belfry, liar, audit_steps=1).add("sound", mode)
    job.process.wait_for_log(f"{mode} is faulty|They agreed when the step was done again")
    job.train_on(20)
    assert "sound" not in job.faulty() and (mode == "slips" or job.faulty() == [mode])
    job.assert_undisturbed()


def test_two_workers_that_always_differ_go_on_until_a_third_decides(belfry, liar):
    job = Job(belfry, liar, audit_steps=10).add("sound-1")
    job.process.wait_for_log("no audits for now: they need a second worker")
    assert "off: they need a second worker" in belfry.run("status", job.address).stdout
    job.add("flips").process.wait_for_log(
        r"(sound-1 and flips|flips and sound-1) gave different .* may be wrong"
    )
    job.train_on(100)
    assert job.faulty() == [] and job.status()["audits"]["undecided"] > 0
    job.add("sound-2").process.wait_for_log("flips is faulty")
    assert job.faulty() == ["flips"]


@pytest.mark.parametrize("workers", [2, 4])
def test_a_program_that_is_impure_without_saying_so_keeps_its_workers(belfry, liar, workers):
    job = Job(belfry, liar, audit_steps=0).add(*(f"random-{number}" for number in range(workers)))
    job.process.kill()
    job.start(audit_steps=100)
    job.process.wait_for_log("seems to be impure.*--impure")
    job.train_on(2)
    # An audit stays undecided if the workers' shares shift between its attempts. The next one then tells.
    found = job.status()["audits"]
    assert found["mismatches"] == 1 + found["undecided"]
    job.train_on(200)
    assert job.faulty() == [] and job.status()["audits"] == found


def test_a_program_that_says_that_it_is_impure_is_not_audited(belfry, liar):
    job = Job(belfry, liar, audit_steps=1).add("random-1", "random-2", "random-3", impure=True)
    job.train_on(50)
    audits = job.status()["audits"]
    assert (audits["steps"], audits["off_because"]) == (0, "a worker gives up equal bits")
    assert "warning" not in job.process.stderr


@pytest.mark.parametrize(
    "shape",
    [
        {"mixup": 0.4, "wire": "bf16", "freeze": "bn1,layer2.0.conv1"},
        {"recipe": "moco-v2", "queue_size": 48, "batch": 24},
    ],
    ids=["classifier", "moco"],
)
def test_built_in_workers_agree_and_audits_change_no_bit(belfry, tiny_data, shape):
    job = endless_job(tiny_data, batch=12, towers=6) | shape
    cluster = Cluster(belfry, job, shards=2, workers=3, feeders=2, chief={"audit_steps": 1}).start()
    cluster.train_on()
    wait_for_audits(belfry, cluster.address, cluster["chief"], 10)
    assert belfry.status(cluster.address)["audits"]["mismatches"] == 0
    cluster.assert_undisturbed()


def test_a_mixed_cluster_is_not_audited(belfry, tiny_data):
    cluster = Cluster(belfry, endless_job(tiny_data), chief={"audit_steps": 1}).start()
    cluster.train_on()
    older = belfry.start(
        "worker", join=cluster.address, name="old", device="cpu", env={"ONEDNN_MAX_CPU_ISA": "SSE41"}
    )
    belfry.wait_until_ready(cluster.address, "old", older)
    cluster.train_on()
    audits = belfry.status(cluster.address)["audits"]
    assert audits["steps"] == 0 and "mixed" in audits["off_because"]


def test_a_feeder_whose_images_have_changed_gets_no_device_blamed(belfry, tiny_data):
    copy = shutil.copytree(tiny_data, belfry.folder / "copy")
    cluster = Cluster(belfry, endless_job(tiny_data), workers=3, feeders=2, chief={"audit_steps": 1})
    cluster.configure("feeder-2", data=copy, cache=0)
    cluster.start().train_on()
    belfry.wait_until_ready(cluster.address, "feeder-2", cluster["chief"])
    for path in copy.glob("train/*/*.png"):  # A feeder would notice another size.
        (belfry.folder / "grey").write_bytes(png(np.full((8, 8, 3), 99, np.uint8)).ljust(path.stat().st_size))
        (belfry.folder / "grey").replace(path)
    cluster["chief"].wait_for_log("were given different batches .* no device is blamed")
    cluster.train_until(last_step(cluster.run) + 10)
    assert not re.search("is faulty|gave different", cluster["chief"].stderr)
