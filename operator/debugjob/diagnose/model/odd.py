"""Which of several stand out."""

from collections import Counter
from collections.abc import Hashable, Mapping
from typing import TypeVar

Key = TypeVar("Key")


def odd_ones(values: Mapping[Key, Hashable]) -> list[Key]:
    """Those that differ from the most common value; all of them, if no value is the most common."""
    if not values:
        return []
    (usual, count), *others = Counter(values.values()).most_common(2)
    if others and others[0][1] == count:
        return list(values)
    return [key for key, value in values.items() if value != usual]
