"""PyCharm's "Attach to DAP" run configurations, each after a shell one that opens its port."""

import os
import re
import shlex
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from .entries import Entry, Setup

_ATTACH, _SHELL = "PythonDapAttachConfiguration", "ShConfigurationType"


def files(setup: Setup, project: Path) -> dict[Path, str | None]:
    folder = project / ".run"
    configurations = [made for entry in setup.entries for made in (_attach(setup, entry), _opener(setup, entry))]
    stale: dict[Path, str | None] = dict.fromkeys(folder.glob(f"debugjob_{setup.job}_*rank*.run.xml"))
    return stale | {folder / _file_name(made): _document(made) for made in [*configurations, _compound(setup)]}


def _file_name(configuration: Element) -> str:
    return f"debugjob_{re.sub(r'[^a-z0-9-]+', '_', configuration.attrib['name']).strip('_')}.run.xml"


def _document(configuration: Element) -> str:
    root = Element("component", name="ProjectRunConfigurationManager")
    root.append(configuration)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode") + "\n"


def _configuration(name: str, kind: str, folder: str | None, **options: str) -> Element:
    element = Element("configuration", default="false", name=name, type=kind)
    if folder:
        element.set("folderName", folder)
    for option, value in options.items():
        SubElement(element, "option", name=option, value=value)
    return element


def _attach(setup: Setup, entry: Entry) -> Element:
    # Equal roots make PyCharm leave paths alone; the session maps them.
    roots = {"localRoot": "$PROJECT_DIR$", "remoteRoot": "$PROJECT_DIR$"}
    folder = f"{setup.job} ranks" if entry.is_one_rank else None
    element = _configuration(entry.name, _ATTACH, folder, remoteAddress=f"127.0.0.1:{entry.port}", **roots)
    before = {"run_configuration_name": f"{entry.name} (port)", "run_configuration_type": _SHELL}
    SubElement(
        SubElement(element, "method", v="2"), "option", name="RunConfigurationTask", enabled="true", attrib=before
    )
    return element


def _opener(setup: Setup, entry: Entry) -> Element:
    program = os.path.join(".", setup.program)
    element = _configuration(
        f"{entry.name} (port)",
        _SHELL,
        f"{setup.job} ports",
        SCRIPT_TEXT=shlex.join([program, *setup.program_arguments, *entry.serving_in_background]),
        SCRIPT_WORKING_DIRECTORY="$PROJECT_DIR$",
        INTERPRETER_PATH="/bin/sh",
        EXECUTE_IN_TERMINAL="false",  # in a terminal, PyCharm would not wait for it
        EXECUTE_SCRIPT_FILE="false",
    )
    SubElement(element, "method", v="2")
    return element


def _compound(setup: Setup) -> Element:
    element = _configuration(setup.compound_name, "CompoundRunConfigurationType", None)
    for entry in setup.entries:
        if entry.is_one_rank:
            SubElement(element, "toRun", name=entry.name, type=_ATTACH)
    SubElement(element, "method", v="2")
    return element
