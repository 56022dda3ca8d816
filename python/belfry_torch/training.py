"""`fit`: describes the job to libbelfry, computes the towers that it is leased, and loads the result."""

import contextlib
import math
import operator
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import torch

from belfry_torch import library, process
from belfry_torch.batches import Batches, Samples, count_samples
from belfry_torch.chiefs import JoinedChief, SupervisedChief, find_chief
from belfry_torch.errors import BelfryError, describe, say
from belfry_torch.first_values import first_values
from belfry_torch.identity import digest_of_code, digest_of_modules
from belfry_torch.loading import Loader
from belfry_torch.objective import Loss, Metrics, Objective, metric_names
from belfry_torch.optimizers import check_optimizer, translate
from belfry_torch.passes import Passes, in_mode
from belfry_torch.randomness import own_draws_kept
from belfry_torch.schedules import Unit, schedules
from belfry_torch.tensors import Clamp, Follow, Tensors
from belfry_torch.tower import Tower
from belfry_torch.transfer import to_device

USUAL_TOWER_SAMPLES = 32
MAX_TOWERS = 4096
# How long Python is kept from noticing Ctrl-C while it waits for a tower.
PATIENCE_MILLISECONDS = 100


def fit(
    model: torch.nn.Module,
    loss: Loss,
    dataset: Samples | None,
    optimizer: torch.optim.Optimizer,
    *,
    batch: int = 256,
    towers: int | None = None,
    epochs: int | None = None,
    steps: int | None = None,
    dir: str | os.PathLike[str] | None = None,
    scheduler: torch.optim.lr_scheduler.LRScheduler | None = None,
    schedule_by: Unit | None = None,
    seed: int = 0,
    shuffle: bool = True,
    collate: Callable[[list[Any]], Any] | None = None,
    clip_norm: float | None = None,
    ema: float | None = None,
    follow: Follow | Sequence[Follow] = (),
    clamp: Clamp | None = None,
    val: Samples | None = None,
    metrics: Metrics | None = None,
    best: str | None = None,
    threads: int = 1,
    loaders: int = 2,
    pure: bool = True,
    loss_scale: float | Literal["dynamic"] | None = None,
    wire: Literal["fp32", "bf16"] = "fp32",
    options: Mapping[str, object] | None = None,
) -> None:
    """Trains `model` on Belfry's servers, and returns with the final weights in it.

    `loss(batch, tower)` returns the mean loss of one tower, an equal part of a step's batch. `optimizer` and
    `scheduler` are read as descriptions, and never stepped. The same call with the same `dir` resumes.
    docs/pytorch.md explains every argument.

    Raises BelfryError if the job is refused or fails, and Stopped after `belfry stop`.
    """
    _check_kinds(model, loss, follows := follow if isinstance(follow, Sequence) else [follow])
    process.refuse_what_reaches_across_towers(model)
    process.refuse_outer_autocast()
    check_optimizer(optimizer)
    batch, threads = _whole("batch", batch), _whole("threads", threads)
    batches = Batches(
        train=dataset,
        val=val,
        train_samples=count_samples(dataset, "dataset"),
        val_samples=count_samples(val, "val"),
        batch=batch,
        towers=_settle_towers(batch, towers),
        seed=_whole("seed", seed, least=0),
        shuffle=bool(shuffle),
        collate=collate or torch.utils.data.default_collate,
    )
    steps = _settle_steps(batches, epochs, steps)
    tensors = Tensors(model, optimizer, follows, clamp)
    tables = schedules(optimizer, scheduler, schedule_by, steps, batches.train_samples // batch, epochs)
    translated = translate(optimizer, tables)
    job_options = translated.options | {
        "batch": batch,
        "towers": batches.towers,
        "steps": steps,
        "clip-norm": clip_norm,
        "ema": ema,
        "precision": "fp16" if loss_scale else None,
        "loss-scale": loss_scale,
        "wire": wire,
        "program": f"seed={batches.seed} shuffle={batches.shuffle} threads={threads} "
        f"modules={digest_of_modules(model)}",
        "program-code": digest_of_code(),
        "impure": not pure,
    }
    folder = Path(dir or f"runs/{type(model).__name__.lower()}").expanduser().absolute()
    chief_options = {"dir": folder, **(options or {})}
    if not pure:
        say("pure=False: the weights will depend on the workers, so this job gives up equal bits")

    with contextlib.ExitStack() as stack:
        stack.enter_context(own_draws_kept())
        stack.enter_context(process.thread_count(threads))
        stack.enter_context(process.deterministic_kernels() if pure else contextlib.nullcontext())
        stack.enter_context(torch.enable_grad())
        objective = Objective(loss, metrics, _metric_names(model, metrics, best, batches, tensors.device))
        stack.enter_context(in_mode(model, training=True))
        overwrites = bool(chief_options.get("overwrite"))
        values = stack.enter_context(first_values(model, tensors, folder, overwrites))
        description = library.Model(
            tensors=(library.Tensor * len(values))(*tensors.describe(values)),
            tensor_count=len(values),
            groups=(library.Group * len(translated.groups))(*translated.groups),
            group_count=len(translated.groups),
            metrics=library.texts(objective.names),
            metric_count=len(objective.names),
            train_samples=batches.train_samples,
            val_samples=batches.val_samples,
            fingerprint=batches.fingerprint() if pure else 0,
            platform=process.describe_platform(tensors.device).encode(),
            best_metric=best.removeprefix("-").encode() if best else None,
            best_is_lowest=bool(best and best.startswith("-")),
            weighted=True,
            skips_unused=True,
            metrics_only_evaluate=True,
        )
        # The loaders are forked before there is a socket or a thread for them to inherit.
        loader = stack.enter_context(
            contextlib.closing(Loader(batches, _whole("loaders", loaders, least=0), pure))
        )
        has_outside_follower = any(entry.follow and not entry.in_model_file for entry in tensors.entries)
        chief = stack.enter_context(
            find_chief(chief_options, "checkpoint" if has_outside_follower else "model")
        )
        worker = None
        if not chief.has_ended():
            worker = library.Worker(description, job_options | chief.worker_options)
            stack.callback(worker.close)
            with contextlib.closing(Passes(worker, model, tensors, objective, batches, pure)) as passes:
                _work(worker, chief, passes, loader, batches, steps)
        tensors.load(chief.result(worker))


def _check_kinds(model: object, loss: object, follows: Sequence[object]) -> None:
    if not isinstance(model, torch.nn.Module) or not callable(loss):
        raise BelfryError("fit takes a torch.nn.Module, and then a function loss(batch, tower)")
    if not all(isinstance(follow, Follow) for follow in follows):
        raise BelfryError(
            "follow= takes Follow(target, every=100) or Follow(target, rate=0.01), or a list of them"
        )


def _whole(name: str, value: Any, least: int = 1) -> int:
    with contextlib.suppress(TypeError):
        if least <= operator.index(value) < 2**63:
            return operator.index(value)
    raise BelfryError(f"{name} is {value!r}; give a whole number of {least} or more")


def _settle_towers(batch: int, towers: int | None) -> int:
    if towers is None:
        # As in `belfry train`, towers of one sample are never chosen unasked: batch norm needs several.
        divisors = [1, *(count for count in range(2, min(batch - 1, MAX_TOWERS) + 1) if batch % count == 0)]
        return min(divisors, key=lambda count: abs(math.log(batch / count / USUAL_TOWER_SAMPLES)))
    if batch % _whole("towers", towers):
        raise BelfryError(f"{towers} towers do not divide a batch of {batch}; change one of them")
    return int(towers)


def _settle_steps(batches: Batches, epochs: int | None, steps: int | None) -> int:
    if 0 < batches.train_samples < batches.batch:
        raise BelfryError(
            f"the data set has {batches.train_samples} samples, fewer than a batch; lower batch="
        )
    if (epochs is None) == (steps is None):
        raise BelfryError("give the job's length as either epochs= or steps=")
    if steps is not None:
        return _whole("steps", steps)
    if not batches.train_samples:
        raise BelfryError("a job without a data set has no epochs; give steps=")
    return _whole("epochs", epochs) * (batches.train_samples // batches.batch)


def _metric_names(
    model: torch.nn.Module, metrics: Metrics | None, best: str | None, batches: Batches, device: torch.device
) -> list[str]:
    """The job must name its metrics before it begins, so this tries them on the first slice."""
    if metrics and not batches.val_samples:
        raise BelfryError("metrics= are for evaluations; give val= too")
    names = []
    if metrics:
        tower = batches.tower(0, 0, evaluating=True)
        with in_mode(model, training=False), torch.no_grad():
            names = metric_names(metrics, to_device(batches.load(tower), device), tower)
    if best and best.removeprefix("-") not in names:
        raise BelfryError(
            f"best={best!r} is not among the metrics {names}; name one, or drop it for the lowest loss"
        )
    return names


def _likely_next(lease: library.Tower, batches: Batches, steps: int) -> Iterator[Tower]:
    for index in range(lease.index + 1, lease.index + 1 + lease.following):
        yield batches.tower(lease.step, index, lease.evaluates)
    if lease.next_towers and not lease.evaluates and batches.train_samples:
        for step in range(lease.step + 1, steps):
            for index in range(lease.next_first, lease.next_first + lease.next_towers):
                yield batches.tower(step, index, evaluating=False)


def _work(
    worker: library.Worker,
    chief: JoinedChief | SupervisedChief,
    passes: Passes,
    loader: Loader,
    batches: Batches,
    steps: int,
) -> None:
    while True:
        while not worker.await_tower(PATIENCE_MILLISECONDS):
            if chief.has_ended():
                return
        lease = worker.next_tower()
        if not lease:
            worker.raise_error()
            return
        tower = batches.tower(lease.step, lease.index, lease.evaluates)
        try:
            batch = loader.take(tower, _likely_next(lease, batches, steps))
            (passes.evaluate if tower.evaluating else passes.train)(batch, tower, lease)
        except Exception as error:
            # Left to the others, this tower would end each of them in turn.
            worker.fail_job(describe(error))
            raise
