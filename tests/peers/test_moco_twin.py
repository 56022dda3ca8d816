"""Steps of MoCo through the real cluster, against PyTorch in double precision on the same views."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from moco_twin import Moco, dump_views, make_encoder
from safetensors.torch import load_file, save_file
from twins import Images, condition, make_twin

from harness import checkpoints, read_metrics

STEPS, BATCH = 6, 16
# The queue wraps around. The decay and the key encoder's share are large so that a few steps show them.
SETTINGS = {"towers": 2, "sub_batches": 2, "queue_size": 3 * BATCH, "key_momentum": 0.8}
SGD = {"lr": 2e-4, "weight_decay": 0.05}
RECIPES = {"moco-v1": ("resnet18", "linear", 0.07), "moco-v2": ("resnet8", "mlp", 0.2)}


@dataclass
class Trial:
    recipe: str
    run: Path
    views: torch.Tensor


@pytest.fixture(scope="module", params=RECIPES)
def trial(request, module_belfry):
    recipe, folder = request.param, module_belfry.folder
    torch.manual_seed(0)
    save_file(condition(make_twin(RECIPES[recipe][0], 2)).state_dict(), folder / "start.safetensors")
    images = Images.write(folder / "images", STEPS * BATCH, 48, 1)
    data = {"recipe": recipe, "data": images.folder / "class-00", "image_size": 40}
    job = {"model": RECIPES[recipe][0], "weights": "start.safetensors", "steps": STEPS, "batch": BATCH}
    fixed = {"schedule": "constant", "warmup_epochs": 0, "checkpoint_steps": 1, "keep_last": 0}
    run = module_belfry.train(recipe, workers=2, ps=2, **data, **job, **fixed, **SETTINGS, **SGD)
    return Trial(recipe, run, dump_views(module_belfry, **data))


def assert_step_matches(twin, before, ours):
    errors = {
        name: ((ours[name] - wanted).norm() / (wanted - before[name]).norm()).item()
        for name, wanted in twin.tensors().items()
    }
    worst, median = max(errors, key=errors.get), np.median(list(errors.values()))
    queue_error = (ours["moco.queue"] - twin.queue).abs().max().item()
    print(f"\nmedian {median:.4%}, {worst} {errors[worst]:.4%}, queue {queue_error:.1e}", end="")
    assert errors[worst] < 0.02, f"{worst} is off by {errors[worst]:.2%}"
    assert median < 0.003, f"the median is off by {median:.2%}"
    assert queue_error < 1e-4


def assert_twin_matches(trial, twin_class=Moco, **changes):
    """The twin takes over after the first step, which gives it the seeded head and queue.

    It starts each step from our tensors, but keeps its own momentum. Now and then a ReLU's input is so near 0
    that fp32 and fp64 disagree on its sign, and two runs left to themselves would drift apart from there.
    """
    model, projection, temperature = RECIPES[trial.recipe]
    settings = SETTINGS | SGD | {"temperature": temperature} | changes
    encoder = make_encoder(model, projection, BATCH // settings["towers"] // settings["sub_batches"])
    twin = twin_class(encoder.double(), **settings)
    before = load_file(checkpoints(trial.run)[1])
    twin.resume(before, 1)
    results = []
    for step, views in enumerate(trial.views.split(BATCH)[1:], 2):
        for name, tensor in twin.tensors().items():
            tensor.copy_(before[name])
        results.append(twin.step(views))
        ours = load_file(checkpoints(trial.run)[step])
        assert_step_matches(twin, before, ours)
        before = ours

    theirs = np.array(results)
    steps = read_metrics(trial.run, "step")[1:]
    np.testing.assert_allclose([step["loss"] for step in steps], theirs[:, 0], rtol=1e-4)
    np.testing.assert_allclose([step["accuracy"] for step in steps], theirs[:, 1])


def test_loss_both_encoders_and_the_queue_match(trial):
    assert_twin_matches(trial)


class KeysGroupedLikeQueries(Moco):
    def key_order(self, batch):
        return torch.arange(batch)


@pytest.mark.parametrize("trial", ["moco-v2"], indirect=True)
@pytest.mark.parametrize(
    "change",
    [{"twin_class": KeysGroupedLikeQueries}, {"sub_batches": 1}, {"key_momentum": 0.9}, {"temperature": 0.1}],
    ids=["grouping", "sub-batches", "momentum", "temperature"],
)
def test_changing_a_part_fails_the_comparison(trial, change):
    with pytest.raises(AssertionError, match="is off by"):
        assert_twin_matches(trial, **change)


@pytest.mark.parametrize("trial", ["moco-v1"], indirect=True)
def test_torchvision_loads_the_result_as_a_backbone(trial):
    model = torchvision.models.resnet18()
    model.fc = torch.nn.Identity()
    model.load_state_dict(load_file(trial.run / "model.safetensors"), strict=True)
    assert torch.equal(model.conv1.weight, load_file(checkpoints(trial.run)[STEPS])["conv1.weight"])
