"""eval's table and page, the report that ends a run, --best, and compare. tests/peers checks the figures."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket

import pytest

from harness import checkpoints, free_address, read_metrics, wait_for_step, wait_until
from harness.judged import JOB, make_many_classes, make_noisy_folders
from harness.runs import FIRST_DEFAULTS, as_first_released

# A rate that rises steeply at the end spoils the last weights, so they are not the best.
SPOILED = JOB | {"lr": None, "lr_points": "0:0.05,3:0.05,3.01:300,4:300", "epochs": 4, "device": "cpu"}


@pytest.fixture(scope="module")
def data(module_belfry):
    return make_noisy_folders(module_belfry.folder / "photos", ["cat", "dog", "eel"])


@pytest.fixture(scope="module")
def trained(module_belfry, data):
    """The process. Its run is in "run"."""
    return module_belfry.run("train", dir="run", data=data, report=True, **SPOILED)


@pytest.fixture
def run(belfry, module_belfry, trained):
    """A copy in the test's own folder."""
    return shutil.copytree(module_belfry.folder / "run", belfry.folder / "run")


def evaluated(belfry, **options):
    return json.loads(belfry.run("eval", json=True, **{"device": "cpu"} | options).stdout)


def test_the_table_has_the_weakest_class_first_and_the_most_confused_pairs(belfry, run):
    result = evaluated(belfry, weights=run, best=True)
    headline, classes, pairs = belfry.run("eval", weights=run, best=True).stdout.split("\n\n")
    assert headline.splitlines()[1] == f"balanced accuracy {result['balanced_accuracy']:.2%}"
    assert [line.split() for line in classes.splitlines()[1:]] == [
        [f"{row['recall']:.2%}", f"{row['precision']:.2%}", str(row["samples"]), row["name"]]
        for row in sorted(result["classes"], key=lambda row: (row["recall"], -row["samples"]))
    ]
    worst = next(cell for cell in result["confusion"] if cell["label"] != cell["prediction"])
    label, prediction = (result["classes"][worst[key]] for key in ("label", "prediction"))
    expected = (
        f"{worst['count']} {worst['count'] / label['samples']:.2%} {label['name']} -> {prediction['name']}"
    )
    assert pairs.splitlines()[1].split() == expected.split()


def test_twenty_thousand_classes_fit_a_screen_and_a_small_page(belfry, run):
    flags = make_many_classes(run, belfry.folder / "many", classes=20000, images=60)
    printed = belfry.run("eval", out="page.html", **flags).stdout
    assert len(printed.splitlines()) < 40 and "weakest 20 of 60" in printed and "19940" in printed
    assert (belfry.folder / "page.html").stat().st_size < 200_000
    result = evaluated(belfry, **flags)
    assert len(result["classes"]) == 20000 and sum(cell["count"] for cell in result["confusion"]) == 60


def test_the_best_model_is_named_and_can_be_taken(belfry, trained, run, data):
    records = read_metrics(run, "eval")
    best = max(records, key=lambda record: record["top1"])
    path = f"run/checkpoint-{best['step']}.safetensors"
    assert best["top1"] > records[-1]["top1"]
    assert f"run/model.safetensors; the best, from epoch {best['epoch']}, is {path}" in trained.stderr
    assert f"best        epoch {best['epoch']}, in {path}" in belfry.run("status", "run").stdout
    result = evaluated(belfry, weights=run, data=data, best=True)
    assert (result["step"], result["correct1"]) == (best["step"], best["correct1"])
    predicted = [
        belfry.run("predict", data / "val/cat", json=True, **weights).stdout
        for weights in ({"weights": run, "best": True}, {"weights": path}, {"weights": run})
    ]
    assert predicted[0] == predicted[1] != predicted[2]


def test_status_names_a_moved_folder_and_its_best_checkpoint(belfry, run):
    before = json.loads(belfry.run("status", "run", json=True).stdout)["best"]
    run.rename(run.with_name("moved"))
    status = json.loads(belfry.run("status", "moved", json=True).stdout)
    assert status["run"] == "moved"
    assert status["best"] == before | {"path": f"moved/checkpoint-{before['step']}.safetensors"}


def test_a_run_ends_with_a_page_that_names_no_folder_above_its_files(module_belfry, trained, data):
    assert trained.stderr.splitlines()[-1] == "belfry: the report is run/report.html"
    assert "balanced accuracy " not in trained.stdout.splitlines()[-1] and "recall" not in trained.stdout
    page = (module_belfry.folder / "run/report.html").read_text()
    text = re.sub(r'base64,[^"]*', "", page)
    assert re.search(r'title="val/(cat|dog|eel)/\d+.png"', text) and "photos" in text
    assert data.parent.name not in text and "/tmp" not in text and socket.gethostname() not in text.split()
    last = read_metrics(module_belfry.folder / "run", "eval")[-1]
    assert f"<dt>Accuracy</dt><dd><b>{last['top1']:.1%}</b>" in page


def test_the_report_follows_its_model_and_spares_other_files(belfry, run, data):
    page, job = run / "report.html", JOB | {"data": data, "schedule": "constant", "report": True}
    first, written = page.read_bytes(), page.stat().st_mtime_ns
    again = belfry.run("train", dir="run", data=data, report=True, **SPOILED).stderr
    assert "the report is" in again and "; the best, from epoch" in again
    assert page.stat().st_mtime_ns == written
    assert "--overwrite" in belfry.refused("eval", weights=run, best=True, out=page)
    assert page.read_bytes() == first

    belfry.train(overwrite=True, epochs=1, **job | {"report": False})
    assert not page.exists()
    belfry.train(epochs=1, **job)
    assert "after step 3," in page.read_text()
    belfry.train(epochs=2, **job | {"report": False})
    assert not page.exists()

    page.write_text("my notes")
    stderr = belfry.run("train", dir="run", epochs=3, device="cpu", **job).stderr
    assert "the run is complete, but its report could not be written: run/report.html exists" in stderr
    assert page.read_text() == "my notes" and stderr.count("--overwrite") == 1
    belfry.run(*stderr.split("belfry ")[-1].split())
    assert "after step 9," in page.read_text()


def test_a_report_that_is_interrupted_or_killed_costs_the_run_nothing(belfry, data):
    """The finished run names a classes file that has since become a pipe, at which eval waits."""
    job, first = JOB | {"data": data, "epochs": 1, "device": "cpu"}, belfry.folder / "first.txt"
    first.write_text("cat\ndog\neel\n")
    run = belfry.train(classes=first, **job)
    first.rename(belfry.folder / "moved.txt")
    os.mkfifo(first)

    def open_pipe():
        with contextlib.suppress(OSError):
            return open(os.open(first, os.O_WRONLY | os.O_NONBLOCK), "wb")

    for by_user in (True, False):
        train = belfry.start("train", dir="run", classes="moved.txt", report=True, **job)
        with wait_until(open_pipe, "a reader of the pipe", train):
            (child,) = train.children().values()
            os.kill(*((train.pid, signal.SIGINT) if by_user else (child, signal.SIGKILL)))
            assert train.wait().stderr.endswith("belfry eval --weights run --out run/report.html\n")
            wait_until(lambda train=train: not train.children(), "the end of eval")
        assert ("died of SIGKILL" in train.stderr) != by_user
        assert not list(run.glob("report*"))


def test_a_bare_chief_names_the_command_and_a_host_runs_it(belfry, data):
    job, address = JOB | {"data": data, "epochs": 1}, free_address()
    chief = belfry.start("ps", dir="run", listen=address, **job)
    belfry.start("feeder", join=address)
    belfry.start("worker", join=address, device="cpu", threads=1)
    belfry.run(*chief.wait().stderr.split("belfry ")[-1].split())
    belfry.run("host", dir="hosted", listen=free_address(), device="cpu", report=True, **job)
    assert all(
        "after step 3," in (belfry.folder / run / "report.html").read_text() for run in ("run", "hosted")
    )


@pytest.mark.parametrize(
    "options",
    [
        {"val_split": 0.25, "eval_samples": 7},
        {"val": "own/val/"},
        {"val_split": 0.25, "precision": "bf16"},
        FIRST_DEFAULTS | {"val_split": 0.25},
    ],
)
def test_without_data_eval_takes_the_runs_own_images(belfry, data, options):
    shutil.copytree(data, belfry.folder / "own")
    run = belfry.train(data="own/train", epochs=1, **JOB, **options)
    logged, result = read_metrics(run, "eval")[-1], evaluated(belfry, weights=run)
    assert (result["samples"], result["correct1"]) == (logged["samples"], logged["correct1"])
    assert result["loss"] == pytest.approx(logged["loss"], rel=1e-5)
    assert "give --data" in belfry.refused("eval", weights=run, label_column="kind")
    (belfry.folder / "own/train/cat/0.png").unlink()
    assert "own/train has changed" in belfry.refused("eval", weights=run)


def test_a_page_replaces_nothing_unasked(belfry, run):
    (belfry.folder / "page.html").write_text("mine")
    assert "--overwrite" in belfry.refused("eval", weights=run, out="page.html")
    assert ".csv or .html" in belfry.refused("eval", weights=run, out="page.pdf")
    assert "cannot write" in belfry.refused("eval", weights=run, out="nowhere/page.html")
    belfry.run("eval", weights=run, out="page.html", overwrite=True)
    belfry.run("eval", weights=run, out="page.html")  # The same bytes.
    assert "--overwrite" in belfry.refused("eval", weights=run, best=True, out="page.html")


def test_compare_lists_finished_stopped_and_earlier_runs(belfry, data):
    job = JOB | FIRST_DEFAULTS | {"data": data, "schedule": "constant"}
    runs = [belfry.train(dir=f"runs/{lr}", epochs=2, **job | {"lr": lr}) for lr in (0.05, 0.001)]
    for path in runs[1].glob("*.safetensors"):
        as_first_released(path)
    endless = belfry.start("train", dir="runs/long", epochs=1e6, device="cpu", **job)
    wait_for_step(belfry.folder / "runs/long", 4, endless)
    assert json.loads(belfry.run("compare", "runs/long", json=True).stdout)["state"] == "running"
    endless.signal(signal.SIGINT)
    endless.wait(130)
    runs.append(belfry.folder / "runs/long")

    rows = [json.loads(line) for line in belfry.run("compare", *runs, json=True).stdout.splitlines()]
    assert [row["state"] for row in rows] == ["done", "done", "stopped"]
    assert [row["options"]["lr"] for row in rows] == ["0.05", "0.001", "0.05"]
    assert all(set(row["options"]) == {"lr", "epochs"} for row in rows)
    for row, run in zip(rows, runs, strict=True):
        records, steps = read_metrics(run, "eval"), read_metrics(run, "step")
        for key, record in (("best", max(records, key=lambda record: record["top1"])), ("last", records[-1])):
            assert row[key] == {"value": record["top1"], "step": record["step"], "epoch": record["epoch"]}
        assert row["step"] == max(checkpoints(run))
        assert row["seconds"] > sum(step["seconds"] for step in steps)

    process = belfry.run("compare", "runs/0.05", data, "runs/0.001", status=1)
    assert "holds no run" in process.error_line()
    table = [re.split("  +", line) for line in process.stdout.split("\n\n")[0].splitlines()]
    assert table[0] == ["run", "lr", "metric", "best", "at epoch", "last", "epochs", "time", "state"]
    assert (
        table[2][:4] == ["runs/0.001", "0.001", "top1", f"{rows[1]['best']['value']:.2%}"] and len(table) == 3
    )


def test_compare_turns_many_options_into_rows_and_warns_of_other_data(belfry, run, data):
    belfry.train(dir="other", data=data, val_split=0.25, epochs=1, seed=3, momentum=0.5, **JOB)
    (belfry.folder / "young").mkdir()  # Before its first checkpoint, and in the middle of a line.
    (belfry.folder / "young/metrics.jsonl").write_text((run / "metrics.jsonl").read_text()[:500])
    results, options, warning = belfry.run("compare", "run", "other", "young").stdout.split("\n\n")
    assert results.splitlines()[3].split()[:5] == ["young", "-", "-", "-", "-"]
    assert ["seed", "0", "3", "-"] in [line.split() for line in options.splitlines()]
    assert "different images" in warning
    assert "no run is named" in belfry.refused("compare", status=2)


def test_compare_knows_patience_and_test_splits_and_eval_finds_the_latter(belfry, data):
    shutil.copytree(data / "train", belfry.folder / "own/train")
    shutil.copytree(data / "val", belfry.folder / "own/test")
    job = JOB | {"data": "own", "lr": 0}
    patient = belfry.train(dir="patient", val_split=0.25, epochs=50, patience=1, **job)
    tested = belfry.train(dir="tested", epochs=1, **job)
    rows = [
        json.loads(line) for line in belfry.run("compare", patient, tested, json=True).stdout.splitlines()
    ]
    assert rows[0]["state"] == "done" and rows[0]["step"] < rows[0]["total_steps"] and rows[0]["best"]
    assert rows[1]["best"] is None and rows[1]["last"]
    result = evaluated(belfry, weights=patient, split="test")
    assert result["confusion"] == evaluated(belfry, weights=patient, split="test", data="own")["confusion"]
    assert (result["split"], result["samples"]) == ("test", rows[1]["samples"])


def test_a_page_says_what_its_curves_are_of(belfry, data):
    shutil.copytree(data / "val", belfry.folder / "other")
    first, second = (next((belfry.folder / "other" / name).iterdir()) for name in ("cat", "dog"))
    first.rename(second.with_name("moved.png"))
    job = JOB | {"data": data / "train", "schedule": "constant", "loss": "bce", "ema": 0.5}
    belfry.train(val=data / "val", epochs=2, **job)
    run = belfry.train(val="other", epochs=3, allow_changes=True, **job)
    stderr = belfry.run("eval", weights=run / "model.safetensors", out="page.html").stderr
    page = (belfry.folder / "page.html").read_text()
    assert "the run logged binary cross-entropy" in stderr and "<h3>Binary cross-entropy</h3>" in page
    assert "which are left out: 2." in page and set(re.findall(r"epoch (\d+): ", page)) == {"3"}
    assert "is on the plain weights" in page and "Best epoch" not in page
