"""One job with every ingredient of today's recipes keeps the promise of equal bits."""

import pytest

from harness import (
    Cluster,
    assert_same_tensors,
    checkpoints,
    endless_job,
    figures,
    read_safetensors,
    wait_until,
)

INGREDIENTS = {
    "augment": "resized-crop",
    "interpolation": "bicubic",
    "image_size": 16,
    "eval_size": 20,
    "auto_augment": "rand-m7-mstd0.5-inc1",
    "repeats": 3,
    "erase_probability": 0.5,
    "erase_fill": "noise",
    "mixup": 0.2,
    "cutmix": 1,
    "label_smoothing": 0.1,
    "loss": "bce",
    "drop_path": 0.2,
    "optimizer": "lamb",
    "lr": 0.01,
    "clip_norm": 0.5,
    "ema": 0.9,
    "recompute_bn": 24,
}


@pytest.mark.parametrize(
    "changes",
    [{}, pytest.param({"auto_augment": "ta_wide", "model": "mobilenetv3_small_100"}, marks=pytest.mark.long)],
)
def test_one_worker_and_three_that_are_killed_give_the_same_bits(belfry, tiny_data, changes):
    job = endless_job(tiny_data, batch=12, towers=3, **INGREDIENTS | changes)
    # Most of the time then goes into evaluations, so kills are likely to hit those too.
    job |= {"eval_steps": 2, "checkpoint_steps": 2, "keep_last": 0}
    cluster = Cluster(belfry, job, shards=2, workers=3).start()
    for victim in ("worker-2", "ps-2", "chief"):
        cluster.train_on(3)
        cluster.restart(victim)
    cluster.train_on(6)
    cluster.kill_all()
    step = max(checkpoints(cluster.run))

    alone = belfry.folder / "alone"
    train = belfry.start("train", **job, dir=alone, device="cpu", workers=1)
    wait_until(lambda: step + 2 in checkpoints(alone), f"step {step} on one worker", train)
    train.kill()
    assert_same_tensors(checkpoints(cluster.run)[step], checkpoints(alone)[step])
    histories = [[row for row in figures(run) if row[0] <= step] for run in (cluster.run, alone)]
    assert histories[0] == histories[1]
    assert len(histories[0]) == step + step // 2


@pytest.mark.long
def test_each_of_those_ingredients_changes_the_result(belfry, tiny_data):
    def result(left_out):
        options = {name: value for name, value in INGREDIENTS.items() if name != left_out}
        job = endless_job(tiny_data, batch=12, towers=3, steps=4, eval_steps=2, **options)
        run = belfry.train(**job, dir=belfry.folder / f"without-{left_out}")
        return figures(run), {name: values.tobytes() for name, values in read_safetensors(run)[0].items()}

    whole = result("nothing")
    assert [name for name in INGREDIENTS if name != "augment" and result(name) == whole] == []


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        ("original", "give none, ta_wide, or RandAugment"),
        ("rand-m7-tweights", "unknown part 'tweights'"),
        ("rand-", "unknown part ''"),
        ("rand-m", "after m give a whole number"),
        ("rand-m7.5", "after m give a whole number"),
        ("rand-n17", "from 0 to 16"),
        ("rand-p2", "from 0 to 1"),
    ],
)
def test_a_policy_that_is_not_understood_is_refused(belfry, policy, words):
    assert words in belfry.refused("train", **endless_job("synthetic"), auto_augment=policy, status=2)
