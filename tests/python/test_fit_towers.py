"""What a tower sees and leaves behind: threads, random draws, samples, buffers and odd gradients."""

import ctypes
import random
import subprocess
import time

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import TensorDataset

from belfry_torch import fit, library, passes, training, transfer
from belfry_torch.randomness import Purpose, seed_draws, shuffled
from harness.processes import ROOT
from torch_jobs import assert_close, assert_equal, classifier, perceptron, plain_loop, points, resnet


def watching(job, watch):
    loss = job["loss"]

    def watched(batch, tower):
        watch(batch, tower)
        return loss(batch, tower)

    return job | {"loss": watched}


def draws():
    return torch.rand(1).item(), np.random.rand(), random.random()


def test_the_job_sets_threads_and_kernels_and_gives_the_process_back(cluster):
    def job():
        def check(batch, tower):
            assert torch.get_num_threads() == 3 and torch.are_deterministic_algorithms_enabled()
            assert not torch.backends.cudnn.benchmark

        torch.backends.cudnn.benchmark = True
        return watching(perceptron(threads=3), check)

    cluster.chief("threads")
    assert cluster.worker(job).model()

    job = perceptron(nn.Dropout())
    job["model"].eval()
    modes = set()
    state = torch.get_rng_state(), random.getstate()
    fit(**watching(job, lambda *_: modes.add(job["model"][1].training)))
    assert modes == {True} and not job["model"].training and not torch.are_deterministic_algorithms_enabled()
    assert torch.equal(state[0], torch.get_rng_state()) and state[1] == random.getstate()


def test_default_towers_have_about_32_samples_and_never_one():
    towers = {batch: training._settle_towers(batch, None) for batch in (1, 2, 100, 256, 1031)}
    assert towers == {1: 1, 2: 1, 100: 4, 256: 8, 1031: 1}


def test_a_part_in_evaluation_mode_stays_so():
    job = perceptron(nn.BatchNorm1d(10).eval(), val=points(8))
    fit(**job)
    assert not job["model"][1].running_mean.any()


class Noisy:
    def __len__(self):
        return 50

    def __getitem__(self, index):
        return torch.tensor([*draws(), 0, 0, index]), index % 3


def test_draws_depend_on_the_place_in_the_job_and_not_on_loaders():
    def seen(dir, **arguments):
        samples, own = {}, {}

        def watch(batch, tower):
            samples[tower.step, tower.index] = batch[0].tolist()
            own[tower.step, tower.index] = draws()

        fit(**watching(perceptron(dataset=Noisy(), shuffle=True, steps=4, dir=dir, **arguments), watch))
        return [row for key in sorted(samples) for row in samples[key]], own

    rows, own = seen("none")
    assert (rows, own) == seen("three", loaders=3)
    other_rows, other_own = seen("other", seed=1)
    assert rows != other_rows and own != other_own
    assert len({value for row in rows for value in row[:3]}) == 3 * 96
    assert len({value for three in own.values() for value in three}) == 3 * 24
    first_pass, second_pass = ([row[-1] for row in part] for part in (rows[:48], rows[48:]))
    assert len(set(first_pass)) == len(set(second_pass)) == 48 and first_pass != second_pass


def test_seeds_do_not_collide_within_32_bits_and_every_order_is_a_permutation():
    seeds = [seed_draws(0, Purpose.SAMPLE, False, 2**step) for step in range(32)]
    assert len(set(seeds)) == 32 and max(seeds) < 2**32
    for size in (1, 2, 17, 64, 1000):
        assert sorted(shuffled(position, size, 7, 3) for position in range(size)) == list(range(size))
    firsts = np.bincount([shuffled(0, 10, 0, data_pass) for data_pass in range(3000)])
    assert firsts.min() > 230 and firsts.max() < 370


def test_without_a_data_set_loss_makes_its_batch():
    job = perceptron()
    x, y = job["dataset"].tensors

    def loss(batch, tower):
        assert batch is None
        first = tower.step % 4 * 24 + tower.index * tower.samples
        return F.cross_entropy(job["model"](x[first : first + 4]), y[first : first + 4])

    fit(**job | {"dataset": None, "loss": loss})
    assert_close(job["model"].state_dict(), plain_loop(**perceptron()))


class Bookkeeper(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("odd", torch.tensor([0.1, -torch.inf, 1 / 3]))
        self.register_buffer("large", torch.tensor(2**60 + 1))
        self.register_buffer("flags", torch.tensor([True, False]))
        self.register_buffer("rebound", torch.zeros(10))
        self.register_buffer("expanded", torch.arange(3).expand(2, 3))
        self.register_buffer("empty", torch.zeros(0, 2))
        self.register_buffer("unsaved", torch.zeros(()), persistent=False)
        self.register_buffer("cache", torch.zeros(1), persistent=False)

    def forward(self, x):
        self.large += 1
        self.unsaved += 0.5
        self.rebound = self.rebound + x.detach()[0]
        if len(self.cache) < 10:
            self.cache = torch.arange(10.0)
        return x + self.unsaved / 10 + self.cache / 100


def test_buffers_are_restored_averaged_or_left_alone():
    sums = {}
    job = perceptron(Bookkeeper())
    first = job["model"][0]
    fit(
        **watching(
            job, lambda batch, tower: sums.update({(tower.step, tower.index): first(batch[0])[0].detach()})
        )
    )
    saved = load_file("run/model.safetensors")
    assert_equal(saved, job["model"].state_dict())
    assert_close({"": saved.pop("1.rebound")}, {"": sum(sums.values()) / 6})
    expected = {f"1.{name}": value for name, value in Bookkeeper().state_dict().items() if name != "rebound"}
    assert_equal({name: saved[name] for name in expected}, expected | {"1.large": torch.tensor(2**60 + 9)})
    assert job["model"][1].unsaved.item() in (3.5, 4)


class Twice(nn.Module):
    def __init__(self, reentrant):
        super().__init__()
        self.shared, self.reentrant = nn.Linear(10, 10), reentrant

    def forward(self, x):
        for _ in range(2):
            x = checkpoint(self.shared, x, use_reentrant=self.reentrant)
        return x


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_gradient_that_comes_in_parts_is_sent_whole(reentrant):
    def job():
        torch.manual_seed(0)
        return perceptron(Twice(reentrant))

    trained = job()
    fit(**trained)
    assert_close(trained["model"].state_dict(), plain_loop(**job()))


def test_gradients_leave_while_the_backward_pass_runs(monkeypatch):
    events = []
    send = library.Worker.send
    monkeypatch.setattr(library.Worker, "send", lambda *call: (events.append(call[1]), send(*call)))
    job = perceptron(steps=1)
    job["model"][1].register_full_backward_hook(lambda *_: events.append("middle"))
    fit(**job)
    assert sorted(events[-5:-3]) == [2, 3] and events[-3] == "middle" and sorted(events[-2:]) == [0, 1]


def embedding_job(**settings):
    torch.manual_seed(6)
    model = nn.Sequential(nn.Embedding(30, 5, **settings), nn.Linear(5, 3))
    data = TensorDataset(torch.randint(30, (48,)), torch.randint(3, (48,)))
    return classifier(model, data, torch.optim.SGD(model.parameters(), lr=0.3), loaders=0)


def test_sparse_gradients_are_made_dense_and_that_is_said(capfd):
    job = embedding_job(sparse=True)
    fit(**job)
    assert_close(job["model"].state_dict(), plain_loop(**embedding_job()))
    assert capfd.readouterr().err.count("0.weight has a sparse gradient") == 1


@pytest.mark.parametrize("frozen", [False, True])
def test_what_forward_writes_to_a_weight_reaches_no_other_tower(frozen):
    job = embedding_job(max_norm=0.5)
    table = job["model"][0].weight.requires_grad_(not frozen)
    seen = {}
    fit(**watching(job, lambda _, tower: seen.setdefault(tower.step, []).append(table.detach().clone())))
    assert len(seen) == job["steps"]
    assert all(torch.equal(each, step[0]) for step in seen.values() for each in step)


def test_a_replay_memory_trains_and_says_what_it_gives_up(capfd):
    job, memory = perceptron(), []

    def loss(batch, tower):
        memory.append(batch)
        x, y = random.choice(memory)
        return F.cross_entropy(job["model"](x), y)

    x, y = points().tensors
    before = F.cross_entropy(job["model"](x), y)
    fit(**job | {"loss": loss, "steps": 30}, pure=False)
    assert F.cross_entropy(job["model"](x), y) < before * 0.7
    assert "gives up equal bits" in capfd.readouterr().err


def test_the_way_through_pinned_memory_gives_the_same_bits(monkeypatch):
    """On the CPU, with copies that seem to take a while. It checks the bookkeeping, and nothing of CUDA."""

    class Stream:
        def record_event(self):
            return self

        def query(self):
            return random.SystemRandom().random() < 0.3

        def synchronize(self):
            pass

    expected = resnet()
    fit(**expected)
    monkeypatch.setattr(torch.Tensor, "pin_memory", torch.Tensor.clone)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: Stream())
    monkeypatch.setattr(torch.cuda, "synchronize", lambda _: None)
    monkeypatch.setattr(passes, "transfer_for", transfer.CudaTransfer)
    job = resnet(dir="pinned")
    fit(**job)
    assert_equal(job["model"].state_dict(), expected["model"].state_dict())


def test_the_structs_are_those_of_the_header(tmp_path):
    checks = ['#include "client/belfry.h"']
    for struct in (
        library.Tensor,
        library.Constants,
        library.Table,
        library.Group,
        library.Model,
        library.Tower,
    ):
        name = f"struct belfry_{struct.__name__.lower()}"
        checks.append(f'_Static_assert(sizeof({name}) == {ctypes.sizeof(struct)}, "");')
        for field, _ in struct._fields_:
            checks.append(
                f'_Static_assert(offsetof({name}, {field}) == {getattr(struct, field).offset}, "");'
            )
    checks += [f'_Static_assert(BELFRY_{rule.name} == {rule.value}, "");' for rule in library.Rule]
    checks += [
        f'_Static_assert(BELFRY_{str(kind)[6:].upper()} == {i}, "");' for i, kind in enumerate(library.TYPES)
    ]
    (tmp_path / "check.c").write_text("\n".join(checks))
    assert subprocess.run(["cc", "-fsyntax-only", "-I", ROOT, tmp_path / "check.c"]).returncode == 0


def test_loaders_do_not_share_the_position_in_an_open_file(tmp_path):
    (tmp_path / "rows").write_bytes(np.arange(96 * 6, dtype="float32").tobytes())

    class Rows:
        def __len__(self):
            return 96

        def __getitem__(self, index):
            file.seek(24 * index)
            time.sleep(0.001)
            return np.frombuffer(file.read(24), "float32").copy(), 0

    def check(batch, tower):
        assert batch[0][0, 0] == 6 * (tower.step * 24 + tower.index * 4)

    with open(tmp_path / "rows", "rb", buffering=0) as file:
        fit(**watching(perceptron(dataset=Rows(), loaders=3, steps=4), check))


def test_an_evaluation_knows_its_step_and_a_layer_can_thaw():
    def thawing():
        job = perceptron(val=points(4))
        return watching(job, lambda _, tower: job["model"][0].requires_grad_(tower.step >= 3))

    job, steps = thawing(), []
    fit(**watching(job, lambda _, tower: tower.evaluating and steps.append(tower.step)))
    assert steps == [4, 8]
    assert_close(job["model"].state_dict(), plain_loop(**thawing()))
