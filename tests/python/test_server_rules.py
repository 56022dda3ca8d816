"""What a program can ask of the servers through belfry.h, where `fit` has no reason to go, or goes seldom."""

import ctypes
import math

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import optim

from belfry_torch import BelfryError, fit, library
from belfry_torch.library import Rule
from harness import checkpoints, free_address, read_metrics
from torch_jobs import assert_close, assert_equal, perceptron, plain_loop, rare_branch


class Program:
    """A worker in this process. `tensors` maps each name to its first values and its fields."""

    def __init__(self, cluster, tensors, groups=(), **model):
        self.cluster, self.first = cluster, [values for values, _ in tensors.values()]
        described = [
            library.Tensor(name.encode(), tuple(values.shape), values.data_ptr(), **fields)
            for name, (values, fields) in tensors.items()
        ]
        self.model = library.Model(
            (library.Tensor * len(described))(*described),
            len(described),
            (library.Group * len(groups))(*groups),
            len(groups),
            **{"weighted": True, "skips_unused": True} | model,
        )

    def train(self, compute, chief=None, **options):
        """compute(tower, weights) returns a list with a value or None for each tensor, and the sums."""
        self.chief = self.cluster.chief("run", **chief or {})
        options = {"join": self.cluster.address, "batch": 2, "towers": 2, "optimizer": "sgd"} | options
        worker = library.Worker(self.model, {"momentum": 0} | options)
        try:
            while tower := worker.next_tower():
                sent, sums = compute(tower, [worker.weights(i, like) for i, like in enumerate(self.first)])
                for index, values in enumerate(sent):
                    worker.mark_unused(index) if values is None else worker.send(index, values)
                worker.finish_tower(tower.samples, sums)
            worker.raise_error()
        finally:
            worker.close()
        self.chief.wait()
        return load_file("run/model.safetensors")


def group(rates, factor=1):
    return library.Group(rate_factor=factor, rates=library.table(np.array(rates, dtype=np.float64)))


def descend(tower, weights):
    """Under plain SGD, each weight then falls by the sum of its rates."""
    return [torch.full_like(each, tower.scale) for each in weights], [1]


def two_groups(cluster, first, second):
    return Program(cluster, {"a": (torch.zeros(3), {}), "b": (torch.zeros(3), {"group": 1})}, [first, second])


def test_a_run_goes_on_under_any_table_that_agrees_with_its_steps_so_far(cluster):
    two_groups(cluster, group([1, 1, 2]), group([1, 1, 2], 4)).train(descend, steps=3)
    longer = two_groups(cluster, group([1, 1, 2, 2, 8]), group([1, 1, 2, 0], 4)).train(descend, steps=6)
    assert (longer["a"][0], longer["b"][0]) == (-22, -16)
    assert [record["lr"] for record in read_metrics("run", "step")] == [4, 4, 8, 2, 8, 8]

    other = two_groups(cluster, group([1, 3, 2, 2, 8, 8, 1]), group([1, 1, 2, 0], 4))
    with pytest.raises(BelfryError, match="other learning rates or momenta in the steps so far"):
        other.train(descend, steps=7)
    assert other.train(descend, {"allow_changes": True}, steps=7)["a"][0] == -23


def test_a_table_may_change_in_each_of_a_million_steps(cluster, belfry):
    rates = 1 / np.arange(1, 10**6 + 1)

    def stop_early(tower, weights):
        if (tower.step, tower.index) == (3, 0):
            belfry.run("stop", cluster.address)
        return descend(tower, weights)

    with pytest.raises(FileNotFoundError):
        two_groups(cluster, group(rates), group(rates, 0.5)).train(stop_early, steps=10**6)
    assert load_file(checkpoints("run")[3])["b"][0] == pytest.approx(-rates[:3].sum() / 2)


def test_set_changes_every_group_in_proportion(cluster, belfry):
    def steer(tower, weights):
        if tower.index == 0 and tower.step < 2:
            belfry.run("set", cluster.address, ["lr=16", "lr=schedule"][tower.step], "lr-scale=0.5")
        return descend(tower, weights)

    model = two_groups(cluster, group([1]), group([4])).train(steer, steps=3)
    assert [record["lr"] for record in read_metrics("run", "step")] == [4, 8, 2]
    assert (model["a"][0], model["b"][0]) == (-3.5, -14)


@pytest.mark.parametrize(
    ("groups", "fields", "model", "message"),
    [
        ([group([1, -1])], {}, {}, "for step 1 is -1"),
        ([group([math.nan])], {}, {}, "make it finite"),
        ([group([1]), library.Group()], {}, {}, "only some groups"),
        ([library.Group(momenta=library.table(np.array([0.5, 1.5])))], {}, {}, "momentum of 1.5 in step 1"),
        ([library.Group(constants=ctypes.pointer(library.Constants(beta2=1)))], {}, {}, "beta2 or alpha"),
        ([], {"bounded": True, "low": 1, "high": 0}, {}, "bounds"),
        ([], {}, {"best_metric": b"absent"}, "no metric is called absent"),
    ],
)
def test_a_wrong_description_is_refused_by_name(groups, fields, model, message):
    program = Program(None, {"a": (torch.zeros(3), fields)}, groups, **model)
    worker = library.Worker(program.model, {"join": free_address(), "steps": 1})
    with pytest.raises(BelfryError, match=message):
        worker.raise_error()
    worker.close()


@pytest.mark.parametrize("wire", ["fp32", "bf16"])
def test_only_a_tensor_that_no_tower_used_is_spared_its_decay(cluster, wire):
    """Gradients that are -0.0, that underflow to it, or that cancel still count. All span many chunks."""
    ones = torch.ones(40_000)
    cases = {"unused": (None, None), "half": (None, -0.0), "zero": (-0.0, -0.0), "tiny": (-1e-44, -1e-44)}
    cases["cancels"] = (-1.0, 1.0)

    def compute(tower, _):
        return [None if pair[tower.index] is None else ones * pair[tower.index] for pair in cases.values()], [
            1
        ]

    program = Program(cluster, dict.fromkeys(cases, (ones, {})))
    model = program.train(compute, steps=2, lr=0.5, schedule="constant", weight_decay=1, wire=wire)
    assert_equal(model, dict.fromkeys(cases, ones / 4) | {"unused": ones})


def test_averaged_elements_that_no_tower_changes_keep_their_bits(cluster):
    first = torch.tensor([0.1, -math.inf, math.nan, -0.0, 1, math.inf])

    def compute(tower, weights):
        value = weights[0].clone()
        value[5] = tower.index
        value[4] += 3 * (tower.index == 1)
        return [value, None], [1]

    tensors = {
        "mask": (first, {"rule": Rule.AVERAGED, "rate": 1}),
        "copy": (first, {"rule": Rule.FOLLOWS, "source": 0, "rate": 0.5, "period": 1}),
    }
    model = Program(cluster, tensors).train(compute, steps=1, batch=3, towers=3, ema=0.5)
    expected = torch.cat([first[:4], torch.tensor([2.0, 1.0])])
    assert torch.equal(model["mask"].view(torch.int32), expected.view(torch.int32))
    assert model["copy"][[1, 4, 5]].tolist() == [-math.inf, 1.5, 1]
    assert load_file("run/model-ema.safetensors")["mask"][1] == -math.inf


def test_a_follower_approaches_a_constant_and_can_stay_out_of_the_model(cluster):
    follows = {"rule": Rule.FOLLOWS, "source": 0, "rate": 0.5, "period": 2, "checkpoint_only": True}
    tensors = {
        "source": (torch.full((40_000,), 8.0), {"rule": Rule.CONSTANT}),
        "target": (torch.zeros(40_000), follows),
    }
    model = Program(cluster, tensors).train(lambda *_: ([], [1]), steps=5)
    assert_equal(model, {"source": tensors["source"][0]})
    assert load_file(checkpoints("run")[5])["target"].unique().tolist() == [6]


@pytest.mark.parametrize(("lowest", "step"), [(False, 2), (True, 3)])
def test_a_metric_picks_the_best_checkpoint(cluster, lowest, step):
    def compute(tower, weights):
        done = -int(weights[0][0])
        return descend(tower, weights)[0], [1 / (1 + done), [0, 5, 9, 2, 6][done]]

    score = {"metrics": library.texts(["score"]), "metric_count": 1, "best_metric": b"score"}
    program = Program(
        cluster, {"a": (torch.zeros(1), {})}, [group([1])], val_samples=1, best_is_lowest=lowest, **score
    )
    program.train(compute, {"eval_steps": 1, "keep_last": 1}, steps=4)
    assert list(checkpoints("run")) == [step, 4]


def test_a_dynamic_loss_scale_falls_until_fp16_holds_it_and_weights_stay_floats(cluster):
    first = torch.tensor([1 + 2**-20])

    def compute(tower, weights):
        assert weights[0] % 1 == 2**-20
        return [torch.tensor([4 * tower.scale]).half().float()], [1]

    program = Program(cluster, {"a": (first, {})}, [group([0.25])])
    model = program.train(compute, steps=4, precision="fp16", loss_scale="dynamic", clip_norm=100)
    assert [record["loss_scale"] for record in read_metrics("run", "skip")] == [65536, 32768]
    assert [record["grad_norm"] for record in read_metrics("run", "step")] == [4, 4]
    assert model["a"] == first - 2


def timm_lamb(parameters, **settings):
    return pytest.importorskip("timm.optim").Lamb(parameters, lr=0.02, **settings)


@pytest.mark.parametrize(
    "make",
    [
        lambda p: optim.SGD(p, lr=0.1, momentum=0.9, dampening=0.5, weight_decay=0.1),
        lambda p: optim.RMSprop(p, lr=0.003, momentum=0.5, centered=True, weight_decay=0.1),
        timm_lamb,
        lambda p: timm_lamb(
            p, bias_correction=False, grad_averaging=False, weight_decay=0, always_adapt=True
        ),
    ],
    ids=["sgd", "rmsprop", "lamb", "lamb's switches"],
)
def test_a_rare_branch_counts_its_updates_as_pytorch_does_across_a_resume(make):
    def job(steps):
        job = rare_branch(steps=steps, loaders=0)
        return job | {"optimizer": make(job["model"].parameters())}

    fit(**job(3))
    resumed = job(8)
    fit(**resumed)
    assert_close(resumed["model"].state_dict(), plain_loop(**job(8)))
    fit(**job(8) | {"dir": "whole"})
    assert_equal(load_file(checkpoints("run")[8]), load_file(checkpoints("whole")[8]))


def test_plain_sgd_keeps_no_state():
    job = perceptron(optimizer=lambda model: optim.SGD(model.parameters(), lr=0.1))
    fit(**job)
    assert_equal(load_file(checkpoints("run")[8]), job["model"].state_dict())
