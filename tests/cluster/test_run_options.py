"""The options that shape a run without changing its weights, through the real binary."""

import pytest

from harness import assert_same_tensors, checkpoints, read_metrics, read_safetensors


@pytest.fixture
def job(tiny_data):
    return {
        "model": "resnet8",
        "data": tiny_data,
        "batch": 8,
        "towers": 2,
        "lr": 0.05,
        "schedule": "constant",
    }


def test_evaluation_follows_its_cadence_and_limit(belfry, job):
    run = belfry.train(**job, epochs=6, epoch_steps=2, eval_epochs=2, eval_offset=1, eval_samples=11)
    assert [(record["step"], record["samples"]) for record in read_metrics(run, "eval")] == [
        (step, 11) for step in (2, 6, 10, 12)
    ]


def test_a_run_ends_at_its_target_and_stays_ended(belfry, job):
    run = belfry.train(**job, epochs=50, target_accuracy=0.9)
    accuracies = [record["top1"] for record in read_metrics(run, "eval")]
    assert accuracies[-1] >= 0.9 > max(accuracies[:-1], default=0)
    history = read_metrics(run)
    assert int(read_safetensors(run)[1]["step"]) == history[-1]["step"] < 600
    assert read_metrics(belfry.train(**job, epochs=50, target_accuracy=0.9)) == history


def test_the_last_and_the_best_checkpoints_stay(belfry, job):
    run = belfry.train(**job, epochs=6, checkpoint_epochs=1, keep_last=1)
    best = max(read_metrics(run, "eval"), key=lambda record: record["correct1"])
    assert set(checkpoints(run)) == {best["step"], 72}


def test_more_epochs_continue_a_finished_run(belfry, job):
    job |= {"optimizer": "adamw", "lr": 0.01}
    belfry.train(**job, epochs=1)
    longer = belfry.train(**job, epochs=2)
    assert_same_tensors(longer, belfry.train(**job, epochs=2, dir="at-once"))
    assert [record["step"] for record in read_metrics(longer, "step")] == list(range(1, 25))


def test_a_diverging_job_stops_and_keeps_its_checkpoints(belfry, job):
    run = belfry.train(**job, steps=3)
    good = checkpoints(run)[3].read_bytes()
    wild = job | {"lr": 1e6, "weight_decay": 1000, "steps": 200, "allow_changes": True}
    belfry.refused("train", **wild, dir=run, device="cpu", max_skipped_steps=4, status=1)
    assert [record["event"] for record in read_metrics(run) if record["event"] != "eval"][-4:] == ["skip"] * 4
    assert checkpoints(run)[3].read_bytes() == good


def test_other_weights_make_another_job(belfry, job):
    first, second = (belfry.train(**job, steps=1, seed=seed, dir=f"start-{seed}") for seed in (1, 2))
    belfry.train(**job, steps=1, weights=first)
    assert "weights-digest" in belfry.refused(
        "train", **job, steps=2, weights=second, dir="run", device="cpu"
    )
    belfry.train(**job, steps=2, weights=first.rename(belfry.folder / "moved"))


def test_an_option_without_effect_is_pointed_out_and_changes_no_job(belfry, job):
    train = belfry.run("train", **job, steps=1, lr_drops=30, dir="run", device="cpu")
    assert train.stderr.count("--lr-drops has no effect with --schedule constant") == 1
    belfry.train(**job, steps=2)
