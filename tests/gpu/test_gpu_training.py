"""The real cluster on stand-in GPUs."""

import json
import re

import numpy as np
import pytest
from stand_in_runs import losses, needs_stand_in, on_stand_in, train, update_error

from harness import assert_same_tensors, checkpoints, read_metrics, read_safetensors
from harness.datasets import make_label_tables
from harness.runs import write_safetensors

pytestmark = needs_stand_in
JOB = {"model": "resnet8", "batch": 24, "towers": 6, "steps": 3, "lr": 0.02, "augment": "none"}


@pytest.fixture(scope="module")
def job(tiny_data):
    return JOB | {"data": tiny_data}


@pytest.fixture(scope="module")
def on_cpu(module_belfry, job):
    """The CPU's run, and one that stays at its initial weights."""
    return module_belfry.train("cpu", **job), module_belfry.train("start", **job | {"lr": 1e-30})


# Rounding flips ReLUs next to zero, so the updates part by about the root of the precision.
@pytest.mark.parametrize(
    ("precision", "tolerance"), [("fp32", 1e-3), ("tf32", 0.07), ("bf16", 0.17), ("fp16", 0.07)]
)
def test_two_gpus_train_like_the_cpu_and_exactly_like_one(belfry, job, on_cpu, precision, tolerance):
    two, counters = train(belfry, "two", **job, precision=precision, ps=2)
    one, _ = train(belfry, "one", **job, precision=precision, device="cuda:1")
    assert_same_tensors(two, one)
    assert counters["bytes between GPUs"] > 0
    assert update_error(two, *on_cpu) < tolerance
    assert losses(two) == pytest.approx(losses(on_cpu[0]), rel=tolerance / 40)
    evaluation, expected = read_metrics(two, "eval")[-1], read_metrics(on_cpu[0], "eval")[-1]
    assert evaluation["samples"] == expected["samples"] == 28
    assert evaluation["balanced_accuracy"] == evaluation["top1"]  # The classes are of one size.
    assert evaluation["loss"] == pytest.approx(expected["loss"], rel=tolerance / 40)


def test_several_labels_with_class_weights_are_like_the_cpus(belfry):
    make_label_tables(belfry.folder / "data")
    job = JOB | {"data": "data/lists.csv", "val_split": 0.3, "precision": "fp32", "batch": 12, "towers": 3}
    job |= {"mixup": 0.4, "label_smoothing": 0.1, "class_weights": "balanced", "recompute_bn": 12}
    on_cpu = belfry.train("cpu", **job), belfry.train("start", **job | {"lr": 1e-30})
    run, _ = train(belfry, "gpus", **job)
    assert update_error(run, *on_cpu) < 1e-3
    evaluation, expected = read_metrics(run, "eval")[-1], read_metrics(on_cpu[0], "eval")[-1]
    for name in ("loss", "accuracy", "mean_average_precision"):
        assert evaluation[name] == pytest.approx(expected[name], rel=1e-4)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("bf16", 0.17)])
def test_moco_on_two_gpus_is_like_the_cpus_and_exactly_like_one_gpus(belfry, job, precision, tolerance):
    job = job | {"recipe": "moco-v2", "towers": 3, "queue_size": 48, "lr": 0.0002, "augment": "resized-crop"}
    on_cpu = belfry.train("cpu", **job), belfry.train("start", **job | {"lr": 0})
    two, _ = train(belfry, "two", **job, precision=precision, ps=2)
    one, _ = train(belfry, "one", **job, precision=precision, device="cuda:1")
    assert_same_tensors(checkpoints(two)[3], checkpoints(one)[3])
    assert update_error(two, *on_cpu) < tolerance
    assert losses(two) == pytest.approx(losses(on_cpu[0]), rel=tolerance / 10)
    queue, expected = (read_safetensors(checkpoints(run)[3])[0]["moco.queue"] for run in (two, on_cpu[0]))
    assert np.linalg.norm(queue - expected, axis=1).max() < tolerance / 4


@pytest.mark.parametrize("options", [{}, {"wire": "bf16", "audit_steps": 2}], ids=str)
def test_workers_and_gpus_may_be_grouped_in_any_way(belfry, job, options):
    job = job | {"precision": "bf16", "mixup": 0.4, "label_smoothing": 0.1} | options
    # The first worker to be ready does not wait, and may finish a short job alone.
    for steps in (3, 12, 48):
        two_workers, _ = train(belfry, f"two-workers-{steps}", **job | {"steps": steps}, workers=2, ps=3)
        audits = json.loads((two_workers / "status.json").read_text())["audits"]
        shared = any(record["workers"] == 2 for record in read_metrics(two_workers, "step"))
        if shared and (audits["steps"] or not options):
            break
    assert shared and (audits["steps"] or not options) and audits["mismatches"] == 0
    three_gpus, _ = train(belfry, "three-gpus", {"gpus": 3}, **job | {"steps": steps})
    assert_same_tensors(three_gpus, two_workers)


@pytest.mark.parametrize(
    "options",
    [
        {"model": "mnist_convnet", "image_size": 12},
        {"model": "resnet20_he", "freeze": "conv1,bn1,layer1", "padding": "same", "background_class": True},
        {"model": "resnet18", "image_size": 34, "mixup": 0.5, "freeze": "layer3.0.downsample,layer4.1"},
    ],
    ids=lambda options: options["model"],
)
def test_other_kinds_of_layer_train_like_the_cpu(belfry, job, options):
    job = job | options | {"towers": 2, "batch": 8, "steps": 2, "lr": 0.002, "val": "none"}
    run, _ = train(belfry, "gpu", **job, precision="fp32")
    cpu, start = belfry.train("cpu", **job), belfry.train("start", **job | {"lr": 1e-30})
    assert update_error(run, cpu, start) < 1e-3


def test_cutmix_an_evaluation_size_and_recomputed_statistics_are_like_the_cpus(belfry, job):
    job = job | {"cutmix": 1, "mixup": 0.4, "eval_size": 20, "recompute_bn": 48, "eval_steps": 2}
    two, _ = train(belfry, "two", **job, precision="fp32")
    one, _ = train(belfry, "one", **job, precision="fp32", device="cuda:1")
    assert_same_tensors(two, one)
    cpu, start = belfry.train("cpu", **job), belfry.train("start", **job | {"lr": 1e-30})
    assert update_error(two, cpu, start) < 1e-3
    ours, expected = ([record["loss"] for record in read_metrics(run, "eval")] for run in (two, cpu))
    assert len(ours) == 2
    assert ours == pytest.approx(expected, rel=1e-4)


def calm_weights(belfry, job):
    """The job's first weights, with each norm's bias at 3, so that few values lie where a ReLU bends.

    From the usual 0, a change in the weights' last bit moves a deep network's update by 1 to 3%.
    """
    tensors, _ = read_safetensors(belfry.train("drawn", **job | {"lr": 1e-30}))
    for name in [name for name in tensors if name.endswith("running_mean")]:
        tensors[name.replace("running_mean", "bias")] = np.full_like(tensors[name], 3)
    write_safetensors(belfry.folder / "calm.safetensors", tensors)
    return "calm.safetensors"


@pytest.mark.long
@pytest.mark.parametrize(
    "options",
    [
        {"model": "resnet18d", "image_size": 40, "drop_path": 0.3, "loss": "bce", "bce_sum": True},
        {"model": "mobilenetv2_100", "image_size": 64},
        {"model": "mobilenetv3_small_100", "image_size": 64, "dropout": 0.2},
        {"model": "efficientnet_b0", "image_size": 64, "drop_path": 0.3},
        {"model": "vgg11_bn", "image_size": 32, "freeze": "pre_logits"},
        {"model": "inception_v3", "image_size": 107, "aux_weight": 0},
    ],
    ids=lambda options: options["model"],
)
def test_the_other_families_train_like_the_cpu(belfry, job, options):
    job = job | options | {"towers": 1, "batch": 4, "steps": 1, "val": "none"}
    job["weights"] = calm_weights(belfry, job)
    run, _ = train(belfry, "gpu", {"gpus": 1}, **job, precision="fp32")
    cpu, start = belfry.train("cpu", **job), belfry.train("start", **job | {"lr": 1e-30})
    assert update_error(run, cpu, start) < 1e-3


def streams_with_graphs(counters):
    return sum(name.startswith("graphs on stream") for name in counters)


@pytest.mark.parametrize("precision", ["tf32", "bf16"])
def test_towers_at_once_on_a_gpu_and_no_graphs_give_the_same_bits(belfry, job, precision):
    job = job | {"precision": precision, "device": "cuda:0"}
    alone, counters = train(belfry, "alone", **job, gpu_towers=1)
    assert streams_with_graphs(counters) == 2
    for name, towers, options in (("two", 2, {"gpu_towers": 2}), ("usual", 4, {})):
        run, together = train(belfry, name, **job, **options)
        assert f"1 GPU, {towers} towers at once" in belfry.processes[-1].stderr
        assert streams_with_graphs(together) == 2 * towers
        assert together["bytes uploaded"] < 1.2 * counters["bytes uploaded"]
        assert_same_tensors(run, alone)
    run, counters = train(belfry, "plain", **job, cuda_graphs=False)
    assert "graph launches" not in counters
    assert_same_tensors(run, alone)


def test_a_gpu_takes_no_more_towers_than_fit_its_memory(belfry, job):
    job = job | {"steps": 1, "device": "cuda:0", "val": "none"}
    roomy, _ = train(belfry, "roomy", **job)
    # Nearly all that a tower of this job takes is cuBLAS's workspace of 32 MiB.
    tight, counters = train(belfry, "tight", {"memory_mib": 90}, **job)
    assert streams_with_graphs(counters) == 4
    assert_same_tensors(tight, roomy)


def test_a_turing_gpu_and_a_cpu_compute_the_default_precision_as_fp32(belfry, job, on_cpu):
    assert json.loads(read_safetensors(on_cpu[0])[1]["job"])["precision"] == "tf32"
    assert_same_tensors(belfry.train("cpu", **job, precision="fp32"), on_cpu[0])
    usual, counters = train(belfry, "usual", {"capability": 75}, **job)
    assert "engine with tensor cores" not in counters
    assert_same_tensors(usual, train(belfry, "strict", {"capability": 75}, **job, precision="fp32")[0])


def test_a_step_only_replays_graphs_and_moves_the_model_once_each_way(belfry, job):
    job = job | {"precision": "bf16", "towers": 2, "batch": 4, "val": "none", "device": "cuda:0"}
    run, short = train(belfry, "short", **job | {"steps": 2})
    _, long = train(belfry, "long", **job | {"steps": 12})
    step = {name: amount / 10 for name, amount in (long - short).items()}
    model_bytes = sum(tensor.nbytes for tensor in read_safetensors(run)[0].values())
    assert step["graph launches"] > 10
    assert (
        not {"graphs made", "stream synchronisations", "plain engine", "engine with tensor cores"}
        & step.keys()
    )
    assert "pageable copies" not in long
    assert step.get("allocations", 0) < 0.5
    assert step["bytes downloaded"] == pytest.approx(model_bytes, rel=0.02)
    assert step["bytes uploaded"] == pytest.approx(model_bytes / 2, rel=0.1)


def test_an_fp16_overflow_skips_the_step_on_all_shards_and_lowers_a_dynamic_scale(belfry, job):
    # With so large a head only the gradients below it overflow: its own shard sees nothing wrong.
    job = job | {"towers": 2, "batch": 4, "val": "none", "head_init_std": 3, "ps": 3, "lr": 0.001, "steps": 7}
    run, _ = train(
        belfry, "run", **job, precision="fp16", loss_scale="dynamic", checkpoint_steps=1, keep_last=0
    )
    records = [record for record in read_metrics(run) if record["event"] in ("skip", "step")]
    skips = next(number for number, record in enumerate(records) if record["event"] == "step")
    assert skips >= 2
    assert [record["loss_scale"] for record in records[: skips + 1]] == [65536 >> n for n in range(skips + 1)]

    start = read_safetensors(belfry.train("start", **job | {"lr": 1e-30, "bn_momentum": 1e-30}))[0]
    skipped, moved = (read_safetensors(checkpoints(run)[step])[0] for step in (skips, skips + 1))
    for name in (name for name, tensor in start.items() if tensor.dtype == np.float32):
        np.testing.assert_allclose(skipped[name], start[name], rtol=0, atol=1e-20, err_msg=name)
        assert not np.array_equal(moved[name], skipped[name]), name


def test_a_static_scale_stays_and_ends_a_job_that_always_overflows(belfry, job):
    job = job | {"towers": 2, "batch": 4, "steps": 7, "max_skipped_steps": 2, "dir": "run", "device": "cuda"}
    assert "not finite" in belfry.refused(
        "train", **job, precision="fp16", loss_scale=1 << 24, env=on_stand_in()
    )
    assert {record["loss_scale"] for record in read_metrics(belfry.folder / "run", "skip")} == {1 << 24}


def test_a_failing_gpu_ends_its_worker_with_one_line(belfry, job):
    run = belfry.start(
        "train", **job, device="cuda:0", dir="run", verbose=True, env=on_stand_in(failing_graph=3)
    )
    run.wait_for_log("GPU 0 failed while computing: unspecified launch failure; check the GPU")


def on_gpu_and_cpu(belfry, run, *arguments):
    """A local command's lines of JSON on each."""
    options = {"weights": run / "model.safetensors", "json": True, "precision": "fp32", "env": on_stand_in()}
    texts = [belfry.run(*arguments, **options, device=device).stdout for device in ("cuda", "cpu")]
    return [[json.loads(line) for line in text.splitlines()] for text in texts]


def test_eval_agrees_with_the_cpu(belfry, tiny_data, on_cpu):
    (gpu,), (cpu,) = on_gpu_and_cpu(belfry, on_cpu[0], "eval", f"--data={tiny_data / 'val'}")
    assert (gpu["samples"], gpu["correct1"]) == (28, cpu["correct1"])
    assert gpu["loss"] == pytest.approx(cpu["loss"], rel=1e-4)


def test_predict_agrees_with_the_cpu(belfry, tiny_data, on_cpu):
    gpu, cpu = on_gpu_and_cpu(belfry, on_cpu[0], "predict", tiny_data / "val")
    assert len(gpu) == 28
    for actual, expected in zip(gpu, cpu, strict=True):
        assert actual["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-4)


def test_a_runs_report_is_computed_on_its_gpu(belfry, job):
    options = job | {"steps": 1, "towers": 2, "device": "cuda:1", "precision": "bf16", "report": True}
    stderr = belfry.run("train", dir="run", verbose=True, env=on_stand_in(), **options).stderr
    assert re.search(r"report: .*cuDNN", stderr) and stderr.endswith("the report is run/report.html\n")
    loss = read_metrics(belfry.folder / "run", "eval")[-1]["loss"]
    assert f"<dt>Loss</dt><dd><b>{loss:#.3g}</b>" in (belfry.folder / "run/report.html").read_text()
