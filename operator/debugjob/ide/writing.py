"""Puts an editor's files in place, once all of them could be worked out."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from ..errors import UserError
from . import neovim, pycharm, vscode
from .entries import Setup

_EDITORS = {
    "vscode": (vscode.files, 'In VS Code, choose "{name}" under Run and Debug, and press F5.'),
    "pycharm": (pycharm.files, 'In PyCharm 2026.1 or newer, choose "{name}" and press Debug.'),
    "nvim": (
        neovim.files,
        'In Neovim, run :luafile .nvim.lua (or set exrc), then :DapNew, and choose "{name}".',
    ),
}


def write_setup(editor: str, setup: Setup, project: Path) -> Iterator[str]:
    files, advice = _EDITORS[editor]
    for path, text in files(setup, project).items():
        try:
            if text is None:
                path.unlink()
                yield f"removed {path}"
            elif path.exists() and path.read_bytes() == text.encode():
                yield f"{path} is up to date"
            else:
                _replace(path.resolve(), text.encode())
                yield f"wrote {path}"
        except OSError as error:
            raise UserError(f"cannot write {path}: {error.strerror}; check its permissions") from None
    yield advice.format(name=setup.entries[0].name)


def _replace(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_bytes(data)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
