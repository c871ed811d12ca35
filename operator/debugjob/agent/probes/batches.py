"""Digests of the first batches of each epoch, taken before they leave the CPU."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import weakref
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils.data import DistributedSampler, RandomSampler, SubsetRandomSampler, WeightedRandomSampler

from ...wire.records import Frame
from ...wire.training import Epoch
from . import journal
from .journal import probe
from .progress import now
from .readings import local

_LATEST = 64  # of an epoch's batches, by which a backward pass must have come
_FIRST = 3
_NAME = "batches"
_MOST_BYTES = 1 << 16  # of a tensor
_MOST_ITEMS = 64
_EVERY_EPOCH_UNTIL = 8


@dataclass
class _Pass:
    step: int
    place: Frame | None
    backward_passes: int  # before it
    batches: list[str] = field(default_factory=list)


@dataclass
class _Dataset:
    number: int
    epochs: int = 0
    under_way: _Pass | None = None


_datasets: dict[int, _Dataset] = {}  # by id, since one need not be hashable
_numbers = itertools.count()


def _checksum(value: object, start: int = 0) -> int:
    if isinstance(value, torch.Tensor):
        tensor = local(value) if value.is_cpu else None
        if tensor is None:
            return start
        flat = tensor.reshape(-1)
        flat = flat[:: flat.nbytes // _MOST_BYTES + 1].contiguous()
        return zlib.crc32(ctypes.string_at(flat.data_ptr(), flat.nbytes), start)
    if type(value) in (int, float, str):
        return zlib.crc32(str(value)[:_MOST_BYTES].encode(errors="replace"), start)
    if isinstance(value, Mapping):
        value = list(value.values())
    for item in value[:_MOST_ITEMS] if isinstance(value, (list, tuple)) else ():
        start = _checksum(item, start)
    return start


def _known(dataset: Any) -> _Dataset:
    if id(dataset) not in _datasets:
        if len(_datasets) >= _MOST_ITEMS:
            del _datasets[next(iter(_datasets))]
        _datasets[id(dataset)] = _Dataset(next(_numbers))
        with contextlib.suppress(TypeError):  # a list
            weakref.finalize(dataset, _datasets.pop, id(dataset), None)
    return _datasets[id(dataset)]


def _sampler(iterator: Any) -> Any:
    sampler = iterator._index_sampler
    for name in ("batch_sampler", "sampler"):  # accelerate wraps the batch sampler in one of its own
        sampler = getattr(sampler, name, sampler)
    return sampler


def is_due(iterator: Any) -> bool:
    """A subclass of the iterator may lack what torch's own has."""
    dataset, count = _datasets.get(id(getattr(iterator, "_dataset", None))), getattr(iterator, "_num_yielded", 0)
    return count == 1 or bool(dataset and dataset.under_way and count <= _LATEST)


@probe(_NAME)
def see(iterator: Any, batch: object) -> None:
    dataset = _known(iterator._dataset)
    if iterator._num_yielded == 1:
        dataset.epochs += 1
        # Later, only two epochs in a row now and then, since an epoch may be very short.
        is_wanted = dataset.epochs <= _EVERY_EPOCH_UNTIL or dataset.epochs % 64 < 2
        dataset.under_way = _Pass(now.step, journal.users_line(), now.all_backward_passes) if is_wanted else None
    begun = dataset.under_way
    if begun is None:
        return
    if len(begun.batches) < _FIRST:
        begun.batches.append(f"{_checksum(batch):08x}")
    # Only once it is trained on, since evaluation may well repeat itself, on every rank.
    if now.all_backward_passes > begun.backward_passes and len(begun.batches) >= _FIRST:
        dataset.under_way = None
        _write(iterator, dataset, begun)


def _write(iterator: Any, dataset: _Dataset, begun: _Pass) -> None:
    sampler, seed = _sampler(iterator), ""
    if type(sampler).__iter__ is DistributedSampler.__iter__ and sampler.shuffle:
        seed = f"{sampler.seed}+{sampler.epoch}"
    shuffles = bool(seed) or isinstance(sampler, (RandomSampler, SubsetRandomSampler, WeightedRandomSampler))
    epoch = Epoch(begun.step, dataset.number, tuple(begun.batches), shuffles, seed, iterator._num_workers, begun.place)
    journal.write(epoch)
