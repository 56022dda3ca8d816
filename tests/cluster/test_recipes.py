"""The built-in recipes: each runs, and at full size each has the rates that its source publishes."""

import json
import math

import pytest

from harness import checkpoints, read_metrics, read_safetensors
from harness.driver import IMAGENET_IMAGES, rates
from harness.processes import ROOT

RECIPES = sorted(path.stem for path in (ROOT / "deploy/recipes").glob("*.yaml"))
# They share their network with mlperf, which keeps it.
SHRUNK = ("goyal", "imgclsmob", "nvidia-90", "nvidia-250", "tensorpack", "torchvision-v2")
SHRUNK += ("rsb-a1", "rsb-a2", "rsb-a3")
NEED_WEIGHTS = ("finetune", "linear-probe", "moco-probe")


# Each formula takes the steps done so far (t), the steps in an epoch (e) and in all (total), and the batch.
def nvidia(t, e, total, batch):
    peak = 0.256 * batch / 256
    return peak * t / (8 * e) if t < 8 * e else peak * (1 + math.cos(math.pi * t / total)) / 2


def mlperf(t, e, total, _):
    warmup = 5 * e
    span = total - warmup + 1
    return 10 * t / warmup if t <= warmup else (10 - 1e-4) * (1 - min(t - warmup, span) / span) ** 2 + 1e-4


def timm_cosine(peak):
    def formula(t, e, total, _):
        epoch = t // e
        if epoch < 5:
            return 1e-4 + (peak - 1e-4) * epoch / 5
        return 1e-6 + (peak - 1e-6) * (1 + math.cos(math.pi * epoch * e / total)) / 2

    return formula


def torchvision_v2(t, e, *_):
    epoch = t // e
    if epoch < 5:
        return 0.5 * (0.01 + 0.99 * epoch / 5)
    return 0.25 * (1 + math.cos(math.pi * (epoch - 5) / 595))


def stepwise(per_256, drops, warmup=0, start=0.0, whole_epochs=False):
    def formula(t, e, _, batch):
        peak = per_256 * batch / 256
        epoch = t // e if whole_epochs else t / e
        if epoch < warmup:
            return start + (peak - start) * epoch / warmup
        return peak / 10 ** sum(epoch >= drop for drop in drops)

    return formula


# Recipe, flags, training images, batch, epochs, formula.
PUBLISHED = [
    ("nvidia-90", "", IMAGENET_IMAGES, 2048, 90, nvidia),
    ("nvidia-250", "", IMAGENET_IMAGES, 2048, 250, nvidia),
    ("nvidia-90", "--batch 256", IMAGENET_IMAGES, 256, 90, nvidia),
    ("mlperf", "", IMAGENET_IMAGES, 4096, 42, mlperf),
    ("rsb-a1", "", IMAGENET_IMAGES, 2048, 600, timm_cosine(0.005)),
    ("rsb-a2", "", IMAGENET_IMAGES, 2048, 300, timm_cosine(0.005)),
    ("rsb-a3", "", IMAGENET_IMAGES, 2048, 100, timm_cosine(0.008)),
    ("torchvision-v2", "", IMAGENET_IMAGES, 1024, 600, torchvision_v2),
    ("tensorpack", "", IMAGENET_IMAGES, 256, 105, stepwise(0.1, (30, 60, 90, 100))),
    (
        "tensorpack",
        "--batch 1024",
        IMAGENET_IMAGES,
        1024,
        105,
        stepwise(0.1, (30, 60, 90, 100), 5, 0.1, True),
    ),
    ("goyal", "", IMAGENET_IMAGES, 8192, 90, stepwise(0.1, (30, 60, 80), 5, 0.1)),
    ("tf-cnn-benchmarks", "", IMAGENET_IMAGES, 256, 90, stepwise(0.128, (30, 60, 80, 90), 5)),
    ("tpu-v2", "", IMAGENET_IMAGES, 64, 90, lambda t, e, *_: max(0.02 * 0.98 ** (t // e // 30), 1e-4)),
    ("imgclsmob", "", IMAGENET_IMAGES, 512, 120, lambda t, e, total, _: max(0.5 * (1 - t / (total - e)), 0)),
    ("moco-probe", "--model resnet50", IMAGENET_IMAGES, 256, 100, stepwise(30, (60, 70, 80, 90))),
    ("moco-v1", "", IMAGENET_IMAGES, 256, 200, stepwise(0.03, (120, 160))),
    ("moco-v1", "--batch 512", IMAGENET_IMAGES, 512, 200, stepwise(0.03, (120, 160), 5, 0.03)),
    (
        "moco-v2",
        "",
        IMAGENET_IMAGES,
        256,
        200,
        lambda t, _, total, __: 0.015 * (1 + math.cos(math.pi * t / total)),
    ),
    ("cifar10", "", 50_000, 128, 64_000 / 390, lambda t, *_: 0.1 / 10 ** ((t >= 32_000) + (t >= 48_000))),
    ("mnist", "", 60_000, 128, 10, lambda *_: 1e-3),
    ("fashion-mnist", "", 60_000, 128, 2, lambda t, _, total, __: 0.05 * (1 + math.cos(math.pi * t / total))),
]


@pytest.mark.parametrize("case", PUBLISHED, ids=[f"{case[0]}{case[1]}" for case in PUBLISHED])
def test_rates_at_full_size(belfry, case):
    recipe, flags, images, batch, epochs, formula = case
    epoch = images // batch
    total = round(epochs * epoch)
    borders = [*range(0, total, epoch), total, 32_000, 48_000]
    done = sorted({t for border in borders for t in (border - 1, border, border + 1) if 0 <= t < total})
    steps, actual = rates(belfry, images, f"--recipe {recipe} {flags}", [t + 1 for t in done])
    assert steps == total
    assert actual == pytest.approx([formula(t, epoch, total, batch) for t in done], rel=1e-9, abs=1e-15)


def test_every_published_recipe_has_a_formula_and_a_source():
    assert {case[0] for case in PUBLISHED} == set(RECIPES) - {"finetune", "linear-probe"}
    for name in set(RECIPES) - {"finetune", "linear-probe", "fashion-mnist"}:
        text = (ROOT / f"deploy/recipes/{name}.yaml").read_text()
        mark = "# Reproduced " if name == "cifar10" else "Not reproduced here"
        assert all(words in text for words in ("# Published: ", "# Source: ", mark))


def test_recipes_are_listed_and_printed(belfry):
    assert [line.split()[0] for line in belfry.run("recipes").stdout.splitlines()] == RECIPES
    assert belfry.run("recipes", "goyal").stdout == (ROOT / "deploy/recipes/goyal.yaml").read_text()
    assert "did you mean goyal?" in belfry.refused("recipes", "goyle", status=2)


@pytest.fixture(scope="module")
def photos(real_data, tmp_path_factory):
    """A few of Imagenette's, in three classes."""
    root = tmp_path_factory.mktemp("photos")
    for split, count in (("train", 8), ("val", 2)):
        for folder in sorted((real_data / "imagenette" / split).iterdir())[:3]:
            (root / split / folder.name).mkdir(parents=True)
            for image in sorted(folder.iterdir())[:count]:
                (root / split / folder.name / image.name).symlink_to(image)
    return root


@pytest.fixture(scope="module")
def backbone(module_belfry, tiny_data):
    return module_belfry.train(model="resnet8", data=tiny_data, batch=8, steps=1)


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_few_steps_on_photographs(belfry, photos, backbone, recipe):
    start = {
        "weights": backbone if recipe in NEED_WEIGHTS else None,
        "model": "resnet8" if recipe in SHRUNK else None,
    }
    run = belfry.train(recipe=recipe, data=photos, **start, batch=8, image_size=32, steps=2, keep_best=False)
    assert [math.isfinite(record["loss"]) for record in read_metrics(run, "step")] == [True, True]
    assert [record["samples"] for record in read_metrics(run, "eval")][-1:] == (
        [] if "moco-v" in recipe else [6]
    )
    assert read_safetensors(run)[1]["step"] == "2"
    for path in run.glob("*.safetensors"):
        path.unlink()  # A ResNet-50 leaves 300 MB.


def test_little_data_gets_more_epochs_unless_the_user_gives_them(belfry, tiny_data, backbone):
    job = {"recipe": "finetune", "weights": backbone, "data": tiny_data, "recompute_bn": 0}
    run = belfry.train(**job)  # Five epochs would be 30 steps.
    assert [record["step"] for record in read_metrics(run, "eval")] == [24, 48, 72, 96, 120]
    run = belfry.train("short", **job, epochs=2)
    assert [record["step"] for record in read_metrics(run, "eval")] == [6, 12]


def small_job(tiny_data, recipe, **changes):
    job = {"recipe": recipe, "model": "resnet8", "data": tiny_data, "batch": 8, "image_size": 8, "steps": 1}
    return job | {"dir": "run", "device": "cpu"} | changes


def recorded_job(belfry):
    return json.loads(read_safetensors(belfry.folder / "run")[1]["job"])


@pytest.mark.parametrize(("given", "size"), [({}, "0"), ({"eval_size": 12}, "12")])
def test_an_image_size_replaces_both_sizes_of_a_recipe(belfry, tiny_data, given, size):
    belfry.run("train", **small_job(tiny_data, "rsb-a3", **given))
    assert recorded_job(belfry)["eval-size"] == size


def test_a_recipes_average_suits_the_run_and_stays_when_that_is_made_longer(belfry, tiny_data):
    job = small_job(tiny_data, "torchvision-v2", schedule="constant", lr=0.01, eval_epochs=100)
    log = belfry.run("train", **job | {"steps": 80}).stderr
    assert "--ema 0.75 --ema-every 1" in log
    assert "the first weights" not in log
    belfry.run("train", **job | {"steps": 100})
    assert [recorded_job(belfry)[name] for name in ("steps", "ema", "ema-every")] == ["100", "0.75", "1"]


@pytest.mark.parametrize(("given", "left"), [({"ema": 0.9}, 100), ({"ema_every": 1}, 99)])
def test_the_users_own_average_stays_and_is_warned_of(belfry, tiny_data, given, left):
    log = belfry.run("train", **small_job(tiny_data, "torchvision-v2", steps=10, **given)).stderr
    assert f"still be {left}% the first weights" in log
    assert all(recorded_job(belfry)[name.replace("_", "-")] == str(value) for name, value in given.items())


@pytest.mark.parametrize(
    ("given", "warnings"),
    [
        (
            {"mix_per": "tower", "mix_probability": 0.5, "erase_fill": "noise"},
            [
                "--erase-fill has no effect without --erase-probability",
                "--mix-probability has no effect without --mixup or --cutmix",
                "--mix-per has no effect without --mixup or --cutmix",
            ],
        ),
        (
            {"mixup": 1, "mix_per": "tower", "cutmix_share": 0.3, "towers": 8},
            ["--cutmix-share has no effect without --cutmix", "no effect with towers of one image"],
        ),
        ({"recipe": "rsb-a3", "mixup": 0, "cutmix": 0}, []),
    ],
)
def test_mixing_and_erasing_options_without_effect_are_warned_of(belfry, tiny_data, given, warnings):
    log = belfry.run("train", **small_job(tiny_data, None) | given).stderr
    assert [words for words in warnings if words not in log] == []
    assert log.count("no effect") == len(warnings)


def test_a_checkpoint_between_evaluations_is_said_to_lack_recomputed_statistics(belfry, tiny_data):
    job = small_job(tiny_data, "fashion-mnist", steps=3, eval_steps=2, checkpoint_steps=1, keep_last=0)
    belfry.run("train", **job, keep_best=True)
    files = [*(checkpoints(belfry.folder / "run")[step] for step in (1, 2)), "run"]
    logs = [belfry.run("export", file, out=f"{i}.onnx").stderr for i, file in enumerate(files)]
    assert ["not recomputed" in log for log in logs] == [True, False, False]
