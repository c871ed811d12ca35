"""DataLoader(timeout=...)."""

from __future__ import annotations

from typing import Any

from .deadlines import Deadline, allowance


def patch(dataloader: Any) -> None:
    iterator = dataloader._MultiProcessingDataLoaderIter
    try_get_data = iterator._try_get_data

    def patient_try_get_data(self: Any, *timeout: float) -> Any:
        if not timeout:  # the loader has no timeout, and is only checking on its workers
            return try_get_data(self)
        deadline, wait = Deadline(timeout[0]), timeout[0]
        while True:
            arrived, data = try_get_data(self, wait)
            if not arrived and allowance(timeout[0]):
                wait = deadline.remaining()
            if arrived or not wait:
                return arrived, data

    iterator._try_get_data = patient_try_get_data
