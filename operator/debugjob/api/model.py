"""What all API models share: camelCase keys, and rules stated for both validators."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationInfo, model_validator
from pydantic.alias_generators import to_camel

Json = dict[str, Any]
IGNORE_NEWER_FIELDS = "ignore newer fields"  # a validation context


class Model(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", frozen=True, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_absent(cls, data: Any, info: ValidationInfo) -> Any:
        """A key with nothing after it counts as absent, as it does for the API server."""
        if not isinstance(data, dict):
            return data
        known = {field.alias for field in cls.model_fields.values()}
        if info.context == IGNORE_NEWER_FIELDS and cls.model_config.get("extra") == "forbid":
            data = {key: value for key, value in data.items() if key in known}
        return {key: value for key, value in data.items() if value is not None or key not in known}

    def to_json(self) -> Json:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


class OpenModel(Model):
    """A Kubernetes object of which we type only the parts that we read."""

    model_config = ConfigDict(extra="allow")


@dataclass(frozen=True)
class Rule:
    """One constraint, in CEL for the API server and in Python for the CLI, so the two stay side by side."""

    message: str
    cel: str
    holds: Callable[[Any], object]


def cel_rules(*rules: Rule) -> Json:
    return {"x-kubernetes-validations": [{"rule": rule.cel, "message": rule.message} for rule in rules]}


def enforce(value: Any, *rules: Rule) -> Any:
    for rule in rules:
        if not rule.holds(value):
            raise ValueError(rule.message)
    return value


def _refuse_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false")
    return value


NOT_BOOLEAN = BeforeValidator(_refuse_boolean)
