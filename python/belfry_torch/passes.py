"""Computes one tower or evaluation slice, and hands the result to libbelfry.

A parameter's gradient leaves from a hook, as soon as the backward pass has made it, and `.grad` is then
cleared. So each tower has a fresh gradient, and libbelfry adds the towers along its tree.

A worker's first tower is computed twice. The first time sends nothing: it shows whether `loss` is pure,
and which gradients come in several parts and so must wait for the end of the pass.
"""

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch

from belfry_torch import library
from belfry_torch.batches import Batches, checksum, exact_summary
from belfry_torch.errors import BelfryError, say
from belfry_torch.library import Rule
from belfry_torch.objective import Objective, WeightedLoss
from belfry_torch.process import refuse_what_reaches_across_towers
from belfry_torch.randomness import Purpose, seed_draws
from belfry_torch.tensors import Tensors
from belfry_torch.tower import Tower
from belfry_torch.transfer import to_device, transfer_for

Send = Callable[[int, torch.Tensor], None]
GIVE_UP = "or give pure=False to train without equal bits"


@contextlib.contextmanager
def in_mode(model: torch.nn.Module, training: bool) -> Iterator[None]:
    """A model that is training already keeps the parts that its user has put into evaluation mode."""
    before = [(module, module.training) for module in model.modules()]
    if not (training and model.training):
        model.train(training)
    try:
        yield
    finally:
        for module, was_training in before:
            module.training = was_training


class Passes:
    def __init__(
        self,
        worker: library.Worker,
        model: torch.nn.Module,
        tensors: Tensors,
        objective: Objective,
        batches: Batches,
        pure: bool,
    ) -> None:
        self._worker, self._model, self._objective, self._batches = worker, model, objective, batches
        self._tensors = tensors
        self._entries, self._device = tensors.entries, tensors.device
        self._transfer = transfer_for(worker, tensors.entries, tensors.device)
        self._pure = pure
        self._has_trained = False
        self._early: set[int] = set()  # Entries whose gradient comes in one part.
        self._caches: set[int] = set()  # Buffers that the model has resized, which are left to it.
        self._sparse: set[int] = set()

        # Of the backward pass under way.
        self._send: Send | None = None
        self._parts: Counter[int] = Counter()
        self._hooks = [
            tensor.register_post_accumulate_grad_hook(functools.partial(self._on_gradient, index))
            for index, entry in enumerate(self._entries)
            for tensor in entry.tensors
            if entry.rule == Rule.TRAINED and tensor.requires_grad
        ]

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()
        self._clear_gradients()
        self._put_buffers_back()

    def _clear_gradients(self) -> None:
        for entry in self._entries:
            for tensor in entry.tensors:
                tensor.grad = None

    def _put_buffers_back(self) -> None:
        for index, entry in enumerate(self._entries):
            for module, attribute in entry.holders:
                if getattr(module, attribute) is not entry.tensor and index not in self._caches:
                    setattr(module, attribute, entry.tensor)

    def _begin(self, tower: Tower, lease: library.Tower) -> None:
        self._clear_gradients()
        self._put_buffers_back()
        self._transfer.restore(lease.weights_id, self._caches)
        seed = seed_draws(self._batches.seed, Purpose.TOWER, tower.evaluating, self._batches.number(tower))
        if self._device.type == "cuda":
            torch.cuda.default_generators[self._device.index].manual_seed(seed)

    def _new_value(self, index: int) -> torch.Tensor | None:
        """What a forward pass has left in a buffer. None if that is a cache, and no part of the job."""
        entry = self._entries[index]
        now = [getattr(module, attribute) for module, attribute in entry.holders]
        value = next((each for each in now if each is not entry.tensor), entry.tensor)
        if index not in self._caches and value is not None and value.shape == entry.tensor.shape:
            return value.detach().to(entry.tensor.dtype)
        if entry.in_model_file:
            raise BelfryError(
                f"the forward pass changes the shape of the buffer {entry.name}; "
                "give it a fixed one, or register it with persistent=False"
            )
        self._caches.add(index)
        return None

    def _take_gradient(self, index: int) -> torch.Tensor | None:
        entry = self._entries[index]
        parts = [tensor.grad for tensor in entry.tensors if tensor.grad is not None]
        for tensor in entry.tensors:
            tensor.grad = None
        if index not in self._sparse and any(part.is_sparse for part in parts):
            self._sparse.add(index)
            say(
                f"{entry.name} has a sparse gradient, which travels whole: {entry.tensor.nbytes / 1e6:.1f} MB"
            )
        return functools.reduce(torch.add, (part.detach().to_dense() for part in parts)) if parts else None

    def _on_gradient(self, index: int, _: torch.Tensor) -> None:
        if not self._send:
            raise BelfryError("`loss` calls backward(); only return the loss, since fit does the rest")
        self._parts[index] += 1
        if index not in self._early:
            return
        if self._parts[index] > 1:
            raise BelfryError(
                f"the gradient of {self._entries[index].name} came in one part at first, and now in several; "
                "give use_reentrant=False to torch.utils.checkpoint"
            )
        if (gradient := self._take_gradient(index)) is not None:
            self._send(index, gradient)

    def _compute(self, batch: Any, tower: Tower, lease: library.Tower, send: Send) -> WeightedLoss:
        self._begin(tower, lease)
        loss = WeightedLoss.read(self._objective.loss(to_device(batch, self._device), tower), tower)
        self._tensors.refuse_changes_to_the_optimizer()
        if not loss.value.requires_grad:
            raise BelfryError(
                "the loss does not depend on a trained parameter; do not detach it or call item()"
            )
        for index, entry in enumerate(self._entries):
            if entry.rule in (Rule.AVERAGED, Rule.FIRST_TOWER):
                value = self._new_value(index)
                send(index, self._worker.weights(index, entry.tensor) if value is None else value)
        self._parts.clear()
        self._send = send
        try:
            (loss.value.float() * (loss.to_sum * lease.scale)).backward()
        finally:
            self._send = None
        if not self._parts and all(entry.tensor.grad is None for entry in self._entries):
            raise BelfryError(
                "the loss depends on no parameter of the model; let `loss` use the module that fit gets"
            )
        for index in sorted(self._parts.keys() - self._early, reverse=True):
            if (gradient := self._take_gradient(index)) is not None:
                send(index, gradient)
        return loss

    def _note_early_gradients(self) -> None:
        self._early = {index for index, parts in self._parts.items() if parts == 1}

    def _rehearse(self, tower: Tower, lease: library.Tower) -> tuple[dict[int, int], list[object]]:
        """Returns checksums of all that the tower would send, and of its batch."""
        batch = self._batches.load(tower)
        of_batch = exact_summary(batch)
        checksums: dict[int, int] = {}
        self._compute(batch, tower, lease, lambda index, values: checksums.update({index: checksum(values)}))
        refuse_what_reaches_across_towers(self._model)
        self._note_early_gradients()
        return checksums, of_batch

    def _train_twice(self, tower: Tower, lease: library.Tower) -> WeightedLoss:
        expected, of_batch = self._rehearse(tower, lease)
        batch = self._batches.load(tower)
        if exact_summary(batch) != of_batch:
            raise BelfryError(
                "the data set gave other samples when one tower was loaded twice; "
                f"let it draw only from torch, numpy.random and random, {GIVE_UP}"
            )

        def send_if_the_same(index: int, values: torch.Tensor) -> None:
            if expected.pop(index, None) != checksum(values):
                raise self._impure(index)
            self._transfer.send(index, values)

        loss = self._compute(batch, tower, lease, send_if_the_same)
        if expected:
            raise self._impure(min(expected))
        return loss

    def _impure(self, index: int) -> BelfryError:
        return BelfryError(
            f"`loss` is not pure: one tower, computed twice, gave two results for "
            f"{self._entries[index].name}; "
            f"let it depend only on the weights, the batch and the tower, {GIVE_UP}"
        )

    def train(self, batch: Any, tower: Tower, lease: library.Tower) -> None:
        if self._pure and not self._has_trained:
            loss = self._train_twice(tower, lease)
        else:
            loss = self._compute(batch, tower, lease, self._transfer.send)
            if not self._has_trained:
                self._note_early_gradients()
        self._has_trained = True
        self._transfer.finish()
        for index, entry in enumerate(self._entries):
            if entry.rule == Rule.TRAINED and index not in self._parts:
                self._worker.mark_unused(index)
        self._worker.finish_tower(loss.weight, [loss.total(), *(0 for _ in self._objective.names)])

    def evaluate(self, batch: Any, tower: Tower, lease: library.Tower) -> None:
        self._begin(tower, lease)
        with in_mode(self._model, training=False), torch.no_grad():
            self._worker.finish_tower(*self._objective.evaluate(to_device(batch, self._device), tower))
        for index, entry in enumerate(self._entries):
            if entry.holders:
                self._new_value(index)  # Notices a cache that has been resized.
