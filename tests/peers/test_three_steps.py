"""Three steps through the real cluster against torchvision and torch.optim.SGD in double precision."""

from dataclasses import dataclass

import pytest
import torch
from twins import Images, Outcome, assert_alike, condition, make_twin, plain_loss, train_belfry, train_twin

CLASSES = 12
SHAPE = {"steps": 3, "batch": 8, "towers": 2}
# The decay is large so that three short steps show it.
SGD = {"lr": 2e-4, "momentum": 0.9, "weight_decay": 0.05}


@dataclass
class Trial:
    name: str
    start: torch.nn.Module
    images: Images
    ours: Outcome


@pytest.fixture(scope="module", params=["resnet18", "resnet50"])
def trial(request, module_belfry):
    name = request.param
    torch.manual_seed(0)
    start = condition(make_twin(name, CLASSES))
    images = Images.write(
        module_belfry.folder / f"{name}-images", SHAPE["steps"] * SHAPE["batch"], 64, CLASSES
    )
    ours = train_belfry(module_belfry, name, start, images, dir=name, workers=2, ps=2, **SHAPE, **SGD)
    return Trial(name, start, images, ours)


def test_losses_updates_and_running_statistics_match(trial):
    assert_alike(trial.start, trial.ours, train_twin(trial.start, trial.images, **SHAPE, **SGD))


def test_torchvision_loads_the_model_strictly(trial):
    result = make_twin(trial.name, CLASSES).load_state_dict(trial.ours.tensors, strict=True)
    assert not result.missing_keys and not result.unexpected_keys


def without_the_second_gradient(model, inputs, labels, step, tower):
    loss = plain_loss(model, inputs, labels, step, tower)
    return loss.detach().requires_grad_() if tower == 1 else loss


@pytest.mark.parametrize("trial", ["resnet18"], indirect=True)
@pytest.mark.parametrize(
    "change",
    [{"momentum": 0}, {"weight_decay": 0}, {"loss": without_the_second_gradient}],
    ids=["momentum", "weight decay", "tower"],
)
def test_dropping_a_part_fails_the_comparison(trial, change):
    theirs = train_twin(trial.start, trial.images, dtype=torch.float32, **SHAPE, **SGD | change)
    with pytest.raises(AssertionError, match="is off by"):
        assert_alike(trial.start, trial.ours, theirs)
