"""The wrappers through which the probes see torch. The optimizer's is in steps.py.

None is a module hook: torch.compile would trace that, and break its graph or compile again.
"""

from __future__ import annotations

import functools
from typing import Any

from .. import steps
from ..support import is_being_compiled
from . import batches, evaluation, events, holding
from .progress import now


def install(torch: Any) -> None:
    holding.begin()
    steps.watchers.append(events)
    _wrap_backward(torch.autograd)
    _wrap_loader(torch.utils.data.dataloader._BaseDataLoaderIter)
    _wrap_optimizer(torch.optim.Optimizer)
    _wrap_scaler(torch.amp.GradScaler)
    _wrap_ddp(torch.nn.parallel.DistributedDataParallel, torch)
    _wrap_join(torch.nn.parallel.distributed.Join)


def _wrap_backward(autograd: Any) -> None:
    run = autograd._engine_run_backward

    @functools.wraps(run)
    def run_watched(outputs: Any, *arguments: Any, **options: Any) -> Any:
        if is_being_compiled() or not options.get("accumulate_grad") or not events.is_watched():
            return run(outputs, *arguments, **options)
        events.before_backward(outputs)
        result = run(outputs, *arguments, **options)
        events.after_backward()
        return result

    autograd._engine_run_backward = run_watched


def _wrap_loader(iterator: Any) -> None:
    take = iterator.__next__

    @functools.wraps(take)
    def take_watched(self: Any) -> Any:
        if is_being_compiled():
            return take(self)
        if evaluation.is_under_way() and events.may_look():
            evaluation.before_batch(self)
        batch = take(self)
        if batches.is_due(self) and events.may_look():
            batches.see(self, batch)
        if evaluation.is_due(self) and events.may_look():
            evaluation.after_batch(self)
        return batch

    iterator.__next__ = take_watched


def _wrap_optimizer(optimizer: Any) -> None:
    initialize = optimizer.__init__

    @functools.wraps(initialize)
    def initialize_watched(self: Any, *arguments: Any, **options: Any) -> None:
        initialize(self, *arguments, **options)
        if not is_being_compiled() and events.may_look():
            events.optimizer_made(self)

    optimizer.__init__ = initialize_watched


def _wrap_scaler(scaler: Any) -> None:
    scale = scaler.scale

    @functools.wraps(scale)
    def scale_watched(self: Any, outputs: Any) -> Any:
        scaled = scale(self, outputs)
        if not is_being_compiled() and events.may_look():
            events.scaled_by(self)
        return scaled

    scaler.scale = scale_watched


def _wrap_ddp(ddp: Any, torch: Any) -> None:
    prepare = ddp._pre_forward

    @functools.wraps(prepare)
    def prepare_watched(self: Any, *inputs: Any, **options: Any) -> Any:
        if not is_being_compiled() and torch.is_grad_enabled():
            events.before_forward((inputs, options), not self.require_backward_grad_sync)
        return prepare(self, *inputs, **options)

    ddp._pre_forward = prepare_watched


def wrap_fsdp(module: Any) -> None:
    prepare = module.FSDPState._root_pre_forward

    @functools.wraps(prepare)
    def prepare_watched(self: Any, model: Any, *inputs: Any) -> Any:
        prepared = prepare(self, model, *inputs)
        if not is_being_compiled() and self._is_root and module.torch.is_grad_enabled():
            events.before_forward(inputs, False)
        return prepared

    module.FSDPState._root_pre_forward = prepare_watched


def _wrap_join(join: Any) -> None:
    count = join._get_num_nonjoined_procs

    @functools.wraps(count)
    def count_watched(self: Any) -> Any:
        still_training = count(self)
        now.is_behind |= bool(still_training)
        return still_training

    join._get_num_nonjoined_procs = count_watched
