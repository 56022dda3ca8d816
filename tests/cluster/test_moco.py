"""Pre-training without labels: the bit promise, what travels, and what becomes of the result."""

import json
import re
import shutil
import signal
import struct
import sys

import numpy as np
import pytest

from harness import (
    Cluster,
    assert_same_tensors,
    checkpoints,
    endless_job,
    figures,
    forwarder,
    free_address,
    read_metrics,
    read_safetensors,
    wait_until,
)
from harness.data_tools import grey_png, put, shades
from harness.formats import tar, tf_record

MOCO = {"recipe": "moco-v2", "model": "resnet8", "batch": 24, "towers": 6, "queue_size": 72}


@pytest.fixture(scope="module")
def flat(tiny_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("flat")
    for image in tiny_data.glob("train/*/*.png"):
        shutil.copy(image, folder)
    return folder


@pytest.fixture(scope="module")
def job(flat):
    return MOCO | {"data": flat, "steps": 40, "key_momentum": 0.9}


@pytest.fixture(scope="module")
def pretrained(module_belfry, job):
    return module_belfry.train(**job, threads=1)


def last_checkpoint(run):
    return checkpoints(run).popitem()[1]


@pytest.mark.parametrize(("workers", "ps"), [(1, 2), (3, 1), (3, 2)])
def test_any_cluster_gives_the_same_encoders_and_queue(belfry, job, pretrained, workers, ps):
    run = belfry.train(**job, workers=workers, ps=ps)
    assert_same_tensors(last_checkpoint(run), last_checkpoint(pretrained))
    assert figures(run) == figures(pretrained)


def test_killing_a_worker_and_a_server_changes_nothing(belfry, flat):
    job = endless_job(flat, **MOCO)
    cluster = Cluster(belfry, job, shards=2, workers=3, chief={"checkpoint_steps": 4}).start()
    cluster.train_on(6)
    for name in ("worker-1", "ps-2", "worker-2", "chief"):
        cluster.restart(name)
        cluster.train_on(10)
    cluster.assert_undisturbed()


def test_the_key_encoder_starts_as_the_other_and_the_queue_as_unit_vectors(belfry, job):
    tensors, _ = read_safetensors(last_checkpoint(belfry.train(**job | {"steps": 1, "lr": 0})))
    for name in ("conv1.weight", "layer3.0.bn2.weight", "moco.projection.2.weight"):
        assert np.array_equal(tensors["moco.key." + name.removeprefix("moco.")], tensors[name])
    queue = tensors["moco.queue"]
    np.testing.assert_allclose(np.linalg.norm(queue, axis=1), 1, rtol=1e-6)
    assert np.abs(queue[24:] @ queue[24:].T - np.eye(48)).max() < 0.5


def test_only_new_keys_travel(belfry, job):
    def traffic(queue_size):
        chief, forwarded = (free_address() for _ in range(2))
        relay = belfry.start_program([sys.executable, forwarder.__file__, f"{forwarded}={chief}"], "relay")
        roles = [
            belfry.start("ps", **job | {"queue_size": queue_size}, dir=f"run-{queue_size}", listen=chief),
            belfry.start("feeder", join=chief, listen="127.0.0.1:0"),
            belfry.start("worker", join=forwarded, device="cpu", local_sockets=False),
        ]
        for role in roles:
            role.wait(0)
        relay.signal(signal.SIGUSR2)
        return int(wait_until(lambda: relay.stdout, "the count", relay))

    more_keys = 24 * 400
    queue_bytes = more_keys * 128 * 4
    assert traffic(72 + more_keys) - traffic(72) == pytest.approx(queue_bytes, rel=0.25)


@pytest.mark.parametrize("recipe", ["linear-probe", "finetune"])
@pytest.mark.parametrize("source", ["model", "checkpoint"])
def test_the_result_goes_straight_into_a_classifier(belfry, pretrained, tiny_data, recipe, source):
    weights = pretrained if source == "model" else last_checkpoint(pretrained)
    run = belfry.train(
        recipe=recipe, weights=weights, data=tiny_data, batch=16, steps=40, lr=0.1, augment="none"
    )
    evaluation = read_metrics(run, "eval")[-1]
    assert evaluation["correct1"] > 0.6 * evaluation["samples"]
    kept = np.array_equal(*(read_safetensors(path)[0]["conv1.weight"] for path in (run, pretrained)))
    assert kept == (recipe == "linear-probe")


def test_the_model_is_a_backbone_alone(belfry, pretrained, tiny_data):
    assert not [name for name in read_safetensors(pretrained)[0] if name.startswith(("moco.", "fc."))]
    assert "has no classifier" in belfry.refused("eval", weights=pretrained, data=tiny_data, status=1)


def test_a_backbone_gives_the_features_that_its_probe_sees(belfry, pretrained, tiny_data, flat):
    probe = belfry.train(recipe="linear-probe", weights=pretrained, data=tiny_data, batch=8, steps=1)
    belfry.run("predict", flat, weights=probe, dump="features", out="probe.npz")
    assert not belfry.run("predict", flat, weights=pretrained, dump="features", out="own.npz").stdout
    own, probes = (np.load(belfry.folder / name)["features"] for name in ("own.npz", "probe.npz"))
    assert own.std() > 0
    assert np.array_equal(own, probes)
    assert "layer3.0.conv2.weight" in belfry.run("inspect", pretrained).stdout


def test_a_checkpoint_is_exported_as_the_same_backbone(belfry, pretrained):
    belfry.run("export", last_checkpoint(pretrained), out="backbone.safetensors")
    ours, final = (read_safetensors(path)[0] for path in (belfry.folder / "backbone.safetensors", pretrained))
    assert ours.keys() == final.keys()
    assert all(np.array_equal(ours[name], final[name]) for name in final if "num_batches" not in name)
    assert "has no classifier" in belfry.refused("export", pretrained, out="backbone.onnx", status=1)


def test_it_goes_on_from_a_classifier_without_a_warning(belfry, job, tiny_data):
    start = belfry.train("classifier", model="resnet8", data=tiny_data, batch=8, steps=1)
    run = belfry.train(**job | {"steps": 1, "lr": 0}, weights=start, freeze="layer1")
    assert "warning" not in belfry.processes[-1].stderr
    keys = read_safetensors(last_checkpoint(run))[0]["moco.key.conv1.weight"]
    assert np.array_equal(keys, read_safetensors(start)[0]["conv1.weight"])


def test_inspect_shows_both_encoders_and_the_queue(belfry):
    tensors = json.loads(belfry.run("inspect", recipe="moco-v2", json=True, device="cpu").stdout)["tensors"]
    shapes = {tensor["name"]: tensor["shape"] for tensor in tensors}
    assert shapes["moco.queue"] == [65536, 128]
    assert shapes["moco.projection.0.weight"] == shapes["moco.key.projection.0.weight"] == [2048, 2048]


def test_every_format_does_without_labels(belfry):
    images = {f"pictures/my {shade}.png": grey_png(shade) for shade in (10, 20, 30)}
    put(belfry, images | {"paths.txt": "\ufeff" + "\r\n".join(images) + "\r\n\r\n"})
    put(belfry, {"train-images-idx3-ubyte": struct.pack(">IIII3B", 0x803, 3, 1, 1, 10, 20, 30)})
    records = b"".join(tf_record({"image": image}) for image in images.values())
    put(belfry, {"shard.tar": tar(images.items()), "shard.tfrecord": records})
    for data in ("pictures", "paths.txt", "train-images-idx3-ubyte", "shard.tar", "shard.tfrecord"):
        assert shades(belfry, data, objective="moco") == [(10, 0), (20, 0), (30, 0)]
        assert "label" in belfry.refused("data", "check", data=data)


def test_labels_and_validation_images_are_ignored(belfry, job, tiny_data):
    run = belfry.train(**job | {"data": tiny_data, "steps": 4, "queue_size": 100_000}, mixup=0.2)
    process = belfry.processes[-1]
    assert re.search(r"96 images, .* a queue of 99984 keys", process.stdout)
    assert "longer than the data" in process.stderr
    assert "--mixup has no effect" in process.stderr
    assert not read_metrics(run, "eval")


@pytest.mark.parametrize(
    ("change", "remedy"),
    [
        ({"queue_size": 23}, "raise --queue-size"),
        ({"sub_batches": 3}, "give --sub-batches 2"),
        ({"towers": 8}, "give --batch 32 --towers 8"),
        ({"batch": 24, "queue_size": 1 << 20}, "--queue-size 393216 or less"),
    ],
)
def test_settings_that_cannot_work_are_refused(belfry, job, change, remedy):
    assert remedy in belfry.refused("train", **job | change, status=2)


def test_a_run_cannot_go_on_with_another_queue(belfry, job, pretrained):
    shutil.copytree(pretrained, belfry.folder / "run")
    message = belfry.refused("train", **job | {"queue_size": 96}, dir="run", allow_changes=True, status=2)
    assert "a queue of 72" in message
