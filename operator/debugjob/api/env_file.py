"""Files of NAME=VALUE lines."""

import io
from pathlib import Path

from dotenv.parser import parse_stream

from ..errors import UserError
from .jsonc import read_text


def read_env_file(path: Path) -> list[dict[str, str]]:
    """As entries of a job's `env`. Values stay text: neither $NAME nor $(NAME) is replaced."""
    variables = {}
    for binding in parse_stream(io.StringIO(read_text(path).removeprefix("\ufeff"), newline=None)):
        if binding.error or (binding.key and binding.value is None):
            blank_lines = binding.original.string[: -len(binding.original.string.lstrip())].count("\n")
            raise UserError(f"{path}, line {binding.original.line + blank_lines}: write NAME=VALUE, with quotes closed")
        if binding.key:
            variables[binding.key] = literal(binding.value or "")
    return [{"name": name, "value": value} for name, value in variables.items()]


def literal(text: str) -> str:
    """Text that the kubelet's expansion gives back unchanged."""
    return text.replace("$", "$$") if "$(" in text or "$$" in text else text
