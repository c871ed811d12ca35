"""$(VAR) expansion, as the kubelet does it."""

import re
from collections.abc import Mapping

_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")


def expanded_length(text: str, lengths: Mapping[str, int]) -> int:
    """At most. Without building the text."""
    return len(text) + sum(lengths.get(name, 0) for name in _REFERENCE.findall(text))


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Replace $(NAME); `$$` gives `$`, and an unknown name stays as written."""
    return _REFERENCE.sub(lambda match: "$" if match[1] is None else variables.get(match[1], match[0]), text)
