"""An image that the weights were trained on never counts as held out."""

import json
import random
import shutil
import struct
from pathlib import Path

import pytest

from harness import Cluster, assert_same_tensors, checkpoints, read_metrics, read_safetensors
from harness.data_tools import check, put
from harness.judged import read_csv
from harness.runs import FIRST_DEFAULTS, as_first_released

JOB = {"model": "resnet8", "image_size": 8, "batch": 4, "threads": 1, "lr": 0.01, "schedule": "constant"}
CLASSES = ("cat", "dog")


def photo(number, side=4):
    """A BMP file whose middle pixels spell its number. All have one size."""
    pixels = bytearray([number % 251] * 3 * side * side if side == 4 else 3 * side * side)
    pixels[len(pixels) // 2 : len(pixels) // 2 + 4] = struct.pack("<I", number)
    header = struct.pack("<2sI4xIIiiHH24x", b"BM", 54 + len(pixels), 54, 40, side, side, 1, 24)
    return header + pixels


def photos(folder, numbers):
    return {f"{folder}/{CLASSES[number % 2]}/{number:03}.bmp": photo(number) for number in numbers}


def evaluate(belfry, weights, data, **options):
    """The JSON record, and the rows of the table."""
    process = belfry.run(
        "eval", weights=weights, data=data, json=True, out="rows.csv", overwrite=True, threads=1, **options
    )
    return json.loads(process.stdout), read_csv(belfry.folder / "rows.csv")


def scored(belfry, weights, data, **options):
    """The numbers of the photos that eval scores."""
    return {int(Path(row["file"]).stem) for row in evaluate(belfry, weights, data, **options)[1]}


def assert_eval_repeats_the_run(belfry, run, data, weights=None):
    result, rows = evaluate(belfry, weights or run, data)
    logged = read_metrics(run, "eval")[-1]
    assert (result["samples"], result["trained_on"]) == (logged["samples"], 0)
    assert result["loss"] == pytest.approx(logged["loss"], rel=1e-4)
    return rows


def change_files(chance, root, fresh):
    """Adds, removes, copies, renames and relabels files."""
    for _ in range(chance.randint(1, 12)):
        files = sorted(root.rglob("*.bmp"))
        file, action = chance.choice(files), chance.choice(["add", "add", "remove", "copy", "move"])
        target = chance.choice(sorted({path.parent for path in files})) / f"{chance.getrandbits(40)}.bmp"
        if action == "add":
            target.write_bytes(photo(next(fresh)))
        elif action == "copy":
            shutil.copy(file, target)
        elif len(list(file.parent.iterdir())) > 4:
            file.unlink() if action == "remove" else file.rename(target)


def continue_at_random(belfry, seed, runs):
    """What was trained on is worked out from the files alone: all that a run could use and did not score."""
    chance, fresh = random.Random(seed), iter(range(1000, 10**6))
    own_split = seed % 3 == 2
    put(belfry, photos("data-0/train", range(40)) | photos("data-0/val", range(40, 56) if own_split else []))
    trained, start, run, steps = set(), {}, "run-0", 0
    for turn in range(runs):
        root = belfry.folder / f"data-{turn}"
        steps += 1
        fraction = None if own_split else chance.choice([0.15, 0.3, 0.5])
        job = JOB | start | {"data": root.name, "steps": steps, "val_split": fraction}
        folder = belfry.train(run, **job, seed=chance.randrange(3), allow_changes=True)
        rows = assert_eval_repeats_the_run(belfry, folder, root.name)
        held = {belfry.folder / row["file"] for row in rows}
        trained |= {file.read_bytes() for file in set((root / "train").rglob("*.bmp")) - held}
        assert held
        assert not [file for file in held if file.read_bytes() in trained]

        root = root.rename(belfry.folder / f"data-{turn + 1}")
        change_files(chance, root, fresh)
        (root / ("val" if own_split else "train") / "cat" / f"new-{turn}.bmp").write_bytes(photo(next(fresh)))
        way = ["resume", "run", "model.safetensors", "model.npz"][(seed + turn) % 4]
        if "." in way:
            belfry.run("export", folder, out=f"{turn}-{way}")
        if way != "resume":
            start, run, steps = {"weights": run if way == "run" else f"{turn}-{way}"}, f"run-{turn + 1}", 0


@pytest.mark.parametrize("seed", [0, 2])
def test_no_trained_image_is_held_out_as_files_change_between_runs(belfry, seed):
    continue_at_random(belfry, seed, runs=5)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(100, 130))
def test_no_trained_image_is_held_out_in_long_chains_of_runs(belfry, seed):
    continue_at_random(belfry, seed, runs=10)


def test_a_hold_out_stays_as_photos_are_added_and_eval_finds_it(belfry):
    put(belfry, photos("data", range(40)) | {"data/cat/copy.bmp": photo(0)})
    job = JOB | {"data": "data", "val_split_fallback": 0.25}
    run = belfry.train(**job, steps=1)
    (belfry.folder / "data/cat/copy.bmp").unlink()
    before = scored(belfry, run, "data")
    assert len(before) == 10
    assert scored(belfry, run, "data", split="val") == before
    assert scored(belfry, run, "data", split="train") == set(range(40)) - before
    assert scored(belfry, run, "data", score_trained=True) == set(range(40))

    put(belfry, photos("data", range(40, 48)))
    assert scored(belfry, run, "data") == before
    belfry.train(**job, steps=2, allow_changes=True)
    after = scored(belfry, run, "data")
    assert len(after) == 12
    assert before < after <= before | set(range(40, 48))

    # Other data that shares a few images with the run loses only the trained ones.
    shared = [min(after), min(set(range(40)) - after)]
    put(belfry, photos("other", [*shared, *range(100, 106)]))
    assert scored(belfry, run, "other") == {shared[0], *range(100, 106)}


def test_eval_takes_the_hold_out_though_the_data_has_a_split_of_its_own(belfry):
    put(belfry, photos("data/train", range(20)) | photos("data/test", range(20, 26)))
    run = belfry.train(**JOB, data="data", val_split=0.2, steps=1)
    assert len(assert_eval_repeats_the_run(belfry, run, "data")) == 4
    assert scored(belfry, run, "data", split="test") == set(range(20, 26))
    assert "no split called extra" in belfry.refused("eval", weights=run, data="data", split="extra")


def test_weights_that_have_seen_everything_leave_nothing_to_hold_out(belfry):
    put(belfry, photos("data", range(20)))
    run = belfry.train(**JOB, data="data", steps=1)
    result = evaluate(belfry, run, "data")[0]
    assert (result["split"], result["trained_on"]) == ("train", 20)
    job = JOB | {"data": "data", "weights": run, "steps": 1}
    assert "have not been trained on" in belfry.refused("train", **job, dir="asked", val_split=0.2)
    assert not read_metrics(belfry.train("fallback", **job, val_split_fallback=0.2), "eval")
    assert read_metrics(belfry.train("forced", **job, val_split=0.2, score_trained=True), "eval")


def test_copies_in_both_splits_are_reported_and_not_evaluated(belfry):
    files = photos("data/train", range(12)) | photos("data/val", range(12, 18))
    put(belfry, files | {"data/val/cat/leak.bmp": photo(2), "data/train/dog/wrong.bmp": photo(4)})
    report = check(belfry, "data")
    assert [[(copy["file"], copy["split"]) for copy in entry] for entry in report["in_both_splits"]] == [
        [("data/train/cat/002.bmp", "train"), ("data/val/cat/leak.bmp", "val")]
    ]
    assert [[copy["label"] for copy in entry] for entry in report["two_labels"]] == [["cat", "dog"]]
    plain = belfry.run("data", "check", data="data").stdout
    assert "in both splits: data/train/cat/002.bmp (train, cat) = data/val/cat/leak.bmp (val, cat)" in plain
    run = belfry.train(**JOB, data="data", steps=1)
    assert len(assert_eval_repeats_the_run(belfry, run, "data")) == 6


def test_a_test_split_has_its_name_and_picks_no_best_unless_asked(belfry):
    put(belfry, photos("data/train", range(12)) | photos("data/test", range(12, 18)))
    job = JOB | {"data": "data", "steps": 2, "eval_steps": 1, "device": "cpu"}
    assert "on 6 test images" in belfry.run("train", **job, dir="run").stdout
    assert [record["split"] for record in read_metrics(belfry.folder / "run", "eval")] == ["test"] * 2
    assert evaluate(belfry, "run", "data")[0]["split"] == "test"
    assert "test split" in belfry.refused("export", "run", best=True, out="best.npz")
    belfry.run("export", belfry.train("asked", **job, keep_best=True), best=True, out="best.npz")
    named = belfry.train("by-path", **job | {"data": "data/train", "val": "data/test/"})
    assert read_safetensors(named)[1]["best-step"] == "0"


def test_eval_samples_are_spread_over_the_classes(belfry):
    put(belfry, photos("data/train", range(8)) | photos("data/val", [*range(10, 70, 2), *range(11, 31, 2)]))
    run = belfry.train(**JOB, data="data", steps=1, eval_samples=8)
    result, rows = evaluate(belfry, run, "data", eval_samples=8)
    assert [row["label"] for row in rows] == ["cat"] * 6 + ["dog"] * 2
    assert result["loss"] == pytest.approx(read_metrics(run, "eval")[-1]["loss"], rel=1e-4)


def test_the_best_is_forgotten_when_other_images_are_evaluated(belfry):
    """Nothing is learned, so every score on the same images ties and the first stays the best."""
    put(belfry, photos("data/train", range(8)) | photos("data/val", range(10, 30)))
    job = JOB | {"data": "data", "lr": 1e-12, "bn_momentum": 1e-12}
    for steps, samples, best in [(1, 1, 1), (2, 1, 1), (3, 4, 3), (4, None, 4), (5, 20, 4)]:
        run = belfry.train(**job, steps=steps, eval_samples=samples)
        assert read_safetensors(run)[1]["best-step"] == str(best)


def test_the_fingerprint_covers_every_byte(belfry):
    put(belfry, photos("data", range(200)) | {"data/cat/001.bmp": photo(1, side=400)})
    before = check(belfry, "data")["fingerprint"]
    put(belfry, {"data/cat/001.bmp": photo(2, side=400)})
    assert check(belfry, "data")["fingerprint"] != before


@pytest.mark.long
def test_data_that_grows_too_large_to_read_keeps_its_trained_images_apart(belfry):
    """The first run knows images by all their bytes, and the second by excerpts."""
    large = {f"data/{CLASSES[n % 2]}/{n:03}.bmp": photo(n) + bytes(100_000) for n in range(20)}
    put(belfry, large)
    job = JOB | {"data": "data", "steps": 1, "shuffle": False}
    first = belfry.train("first", **job, val_split=0.2)
    held = scored(belfry, first, "data")
    for name in large:
        path = belfry.folder / name
        path.rename(path.with_name(f"0{path.name}"))
    for copy in range(5):
        with (belfry.folder / f"data/dog/90{copy}.bmp").open("wb") as file:
            file.truncate(2**30 - 1)  # Sparse, so it takes no room.
    second = belfry.train("second", **job, weights=first, val_split=0.5)
    for copy in range(5):
        (belfry.folder / f"data/dog/90{copy}.bmp").unlink()
    assert scored(belfry, second, "data") == held


def test_feeders_agree_on_a_split_that_depends_on_the_weights(belfry):
    put(belfry, photos("data", range(30)))
    job = JOB | {"data": "data", "val_split": 0.3, "towers": 2}
    job["weights"] = belfry.train("first", **job, steps=1)
    put(belfry, photos("data", range(30, 40)))
    whole = belfry.train("whole", **job, steps=6)
    belfry.train("parts", **job, steps=3, feeders=2)
    assert_same_tensors(belfry.train("parts", **job, steps=6, feeders=3, workers=2), whole)


def test_a_chief_that_has_lost_its_disk_learns_the_hold_out_from_a_copy(belfry):
    """The seed has changed on the way, so the job alone would give another hold-out."""
    put(belfry, photos("data", range(30)))
    job = JOB | {"data": belfry.folder / "data", "val_split": 0.3}
    del job["threads"]
    held = scored(belfry, belfry.train(**job, steps=1), "data")
    cluster = Cluster(belfry, job | {"steps": 100_000, "seed": 7}, shards=2, chief={"allow_changes": True})
    cluster.configure("ps-2", dir=belfry.folder / "copies")
    cluster.start().train_until(3)
    cluster.stop_chief()
    cluster.kill_all()
    step = max(checkpoints(belfry.folder / "copies"))
    cluster.configure("chief", dir=belfry.folder / "new-disk", allow_changes=False)
    assert "nothing is lost" in cluster.start()["chief"].wait(1).error_line()
    cluster.kill_all()
    cluster.start()["chief"].wait_for_log(f"resuming after step {step}")
    cluster.stop_chief()
    assert scored(belfry, "new-disk", "data") == held


def test_images_without_labels_count_as_trained_on(belfry):
    put(belfry, photos("data", range(20)))
    job = JOB | {"data": "data", "steps": 1}
    backbone = belfry.train("backbone", **job | {"batch": 8}, recipe="moco-v2", towers=2, queue_size=8)
    put(belfry, photos("data", range(20, 24)))
    probe = belfry.train(**job, weights=backbone, val_split=0.5)
    assert scored(belfry, probe, "data") == set(range(20, 24))


# What 0.1.0 made of photos("data", range(20)) with --val-split 0.3 --seed 5.
FIRST_FINGERPRINT = "3488409503674300829"
FIRST_HOLD_OUT = {0, 3, 4, 11, 12, 17}


def first_released_run(belfry):
    put(belfry, photos("data", range(20)))
    job = JOB | {"data": "data", "val_split": 0.3, "seed": 5}
    run = belfry.train(**job, **FIRST_DEFAULTS, steps=1)
    for path in run.glob("*.safetensors"):
        as_first_released(path)
    assert read_safetensors(run)[1]["data-fingerprint"] == FIRST_FINGERPRINT
    return run, job


def test_a_run_of_the_first_release_keeps_its_split(belfry):
    run, job = first_released_run(belfry)
    assert scored(belfry, run, "data") == FIRST_HOLD_OUT
    tuned = belfry.train("tuned", **job | {"seed": 6}, weights=run, steps=1)
    assert scored(belfry, tuned, "data") == FIRST_HOLD_OUT
    for steps in (2, 3):
        belfry.train(**job, steps=steps)
    assert_eval_repeats_the_run(belfry, run, "data")
    assert scored(belfry, run, "data") == FIRST_HOLD_OUT
    put(belfry, photos("data", range(20, 28)))
    belfry.train(**job, steps=4, allow_changes=True)
    assert FIRST_HOLD_OUT < scored(belfry, run, "data") <= FIRST_HOLD_OUT | set(range(20, 28))


def test_changed_data_is_not_split_for_weights_of_the_first_release(belfry):
    run, job = first_released_run(belfry)
    put(belfry, photos("data", range(20, 28)))
    for options in ({"dir": run, "allow_changes": True}, {"dir": "tuned", "weights": run}):
        assert "may have been trained on" in belfry.refused("train", **job, **options, steps=2)
    put(belfry, {f"birds/{'ab'[number % 2]}/{number}.bmp": photo(number) for number in range(50, 70)})
    assert read_metrics(belfry.train("tuned", **job | {"data": "birds"}, weights=run, steps=1), "eval")
