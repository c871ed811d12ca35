"""A Lua file for nvim-dap, and the line in .nvim.lua that loads it."""

import os
from pathlib import Path

from ..api import jsonc
from .entries import Setup

_TEMPLATE = """\
-- Written by `debugjob ide nvim`, which replaces it when run again.
local dap = require("dap")
local project = vim.fn.fnamemodify(debug.getinfo(1, "S").source:sub(2), ":p:h:h")
local program = {program}
local entries = {{
{entries}
}}

local configurations = {{}}
for _, entry in ipairs(entries) do
  local name = "debugjob " .. entry.name
  dap.adapters[name] = {{
    type = "executable",
    command = program:sub(1, 1) == "/" and program or project .. "/" .. program,
    args = entry.args,
    options = {{ cwd = project, initialize_timeout_sec = 30 }},
  }}
  -- Or nvim-dap would resume each rank that stops after the first.
  dap.defaults[name].auto_continue_if_many_stopped = false
  table.insert(configurations, {{ name = entry.name, type = name, request = "attach" }})
end
dap.providers.configs[{provider}] = function()
  return configurations
end
"""


def files(setup: Setup, project: Path) -> dict[Path, str | None]:
    rows = (
        f"  {{ name = {_lua(entry.name)}, args = {{ {', '.join(map(_lua, words))} }} }},"
        for entry in setup.entries
        for words in [[*setup.program_arguments, *entry.arguments, "--stdio"]]
    )
    text = _TEMPLATE.format(
        program=_lua(str(setup.program)), entries="\n".join(rows), provider=_lua(f"debugjob {setup.job}")
    )
    ours, theirs = f".nvim/debugjob-{setup.job}.lua", project / ".nvim.lua"
    settings = jsonc.read_text(theirs) if theirs.exists() else ""
    if ours not in settings:  # first, since a file may end in `return`
        settings = f'dofile("{ours}")\n{settings.removeprefix(chr(0xFEFF))}'
    return {project / ours: text, theirs: settings}


def _lua(text: str) -> str:
    plain = (chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:03}" for byte in os.fsencode(text))
    return f'"{"".join(plain)}"'
