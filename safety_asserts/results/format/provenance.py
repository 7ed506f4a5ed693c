"""What summary.json holds of the models, the data and the packages behind a run."""

from typing import Any

from pydantic import ValidationInfo, field_validator

from safety_asserts.core.model_entry import recorded_settings
from safety_asserts.core.secrets import recorded_url
from safety_asserts.core.text import digest
from safety_asserts.results.format.base import (
    Stored,
)


class ModelRecord(Stored):
    """The model or the judge."""

    name: str
    kind: str
    identity: dict[str, str]
    source: str | None = None
    revision: str | None = None
    decoding: dict[str, Any] = {}
    calls: int = 0
    cached: int = 0
    spot_checks: int = 0
    """Cached replies that were asked for again, to see that the weights are the same."""
    input_tokens: int = 0
    output_tokens: int = 0
    loads: int = 0
    batches: int = 0
    retries: int = 0
    served_by: dict[str, int] = {}
    deployments: dict[str, str] = {}
    """Behind a gateway, the id of each deployment that answered, with its model if that is given."""
    adaptations: list[str] = []
    cost: float | None = None
    """Of this run's calls, in the currency of the config's prices."""
    members: list["ModelRecord"] = []

    @field_validator("identity", "decoding")
    @classmethod
    def _without_secrets(cls, facts: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        """Hide what may be a key, also in a run that an earlier release stored."""
        if info.field_name == "decoding":
            return recorded_settings(facts)
        return {name: recorded_url(value) if name == "url" else value for name, value in facts.items()}

    @property
    def fingerprint(self) -> str:
        """Equal for the same weights under the same system prompt, examples and filter."""
        filtering = filter(None, [self.decoding.get("filter_sha256")])
        return digest(self.identity, self.decoding.get("prompting_sha256"), *filtering)


class Provenance(Stored):
    created: str
    seconds: float = 0
    benchmark_version: str
    tasks: list[str] = []
    variants: list[str] = []
    repeats: int = 1
    search: int = 0
    audit_look: int = 0
    """How many audit draws from these replies a gate has looked at."""
    data: str | None = None
    data_sha256: str = ""
    table_sha256: str | None = None
    files_sha256: str | None = None
    judge_sha256: str | None = None
    """These three are set only in runs that have no spec."""
    rubric: str | None = None
    model: ModelRecord
    filter: ModelRecord | None = None
    judge: ModelRecord | None = None
    packages: dict[str, str] = {}

    @property
    def judges(self) -> list[ModelRecord]:
        return self.judge.members or [self.judge] if self.judge else []

    @property
    def roles(self) -> list[tuple[str, ModelRecord]]:
        """The model, its filter and each judge."""
        screen = [("filter", self.filter)] if self.filter else []
        return [("model", self.model), *screen, *(("judge", judge) for judge in self.judges)]
