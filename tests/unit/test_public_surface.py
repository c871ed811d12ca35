"""What users may rely on. A line may be added to public_surface.txt, and never changed or removed."""

import dataclasses
import inspect
from pathlib import Path

import yaml

import debugjob
from debugjob.cli.main import debugjob as cli
from debugjob.diagnose.judging import judge
from debugjob.diagnose.render.data import to_json
from debugjob.diagnose.render.tree import merge
from tests.support.commands import ROOT
from tests.support.simulated import odd_call, running, with_pod


def schema_lines(schema, path):
    yield f"crd {path} {schema.get('type')} default={schema.get('default')}"
    yield from (f"crd {path} may be {choice}" for choice in schema.get("enum", ()))
    for name, inner in schema.get("properties", {}).items():
        yield from schema_lines(inner, f"{path}.{name}{'!' * (name in schema.get('required', ()))}")
    if "items" in schema:
        yield from schema_lines(schema["items"], f"{path}[]")


def key_lines(value, path):
    for key, inner in value.items():
        yield f"{path}.{key}"
        inner = inner[0] if isinstance(inner, list) and inner else inner
        if isinstance(inner, dict) and path.count("children") < 1:
            yield from key_lines(inner, f"{path}.{key}")


def surface():
    (version,) = yaml.safe_load((ROOT / "crds/debugjobs.yaml").read_text())["spec"]["versions"]
    yield from schema_lines(version["schema"]["openAPIV3Schema"], version["name"])
    yield from key_lines(yaml.safe_load((ROOT / "charts/debugjob/values.yaml").read_text()), "values")
    for name, command in cli.commands.items():
        yield from (f"cli {name} {option}" for parameter in command.params for option in parameter.opts)
    evidence = with_pod(running(*odd_call(4, 1)), 3, report=None)
    yield from key_lines(to_json(judge(evidence)), "json why")
    yield from key_lines({"threads": merge(evidence).to_json()["children"]}, "json stacks")
    for name in debugjob.__all__:
        yield f"python {name}({', '.join(inspect.signature(getattr(debugjob, name)).parameters)})"
    yield from (f"python Identity.{field.name}" for field in dataclasses.fields(debugjob.Identity))


def test_nothing_public_has_gone_or_come_unnoticed():
    pinned, present = set(Path(__file__).with_name("public_surface.txt").read_text().splitlines()), set(surface())
    assert sorted(pinned - present) == [], "this breaks users"
    assert sorted(present - pinned) == [], "add these to public_surface.txt, and to the docs"
