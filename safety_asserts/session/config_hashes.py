"""What ties a stored run to the config: hashes of its judge's entry, and of the files that shape its outcomes."""

from safety_asserts.core.config import Config
from safety_asserts.core.model_entry import ModelEntry
from safety_asserts.core.text import digest
from safety_asserts.judges.specs import panel_parts
from safety_asserts.results.rows import file_hash

_SHAPE_NO_VERDICT = {"timeout", "retries", "price", "api_key_env", "headers_env", "batch_size", "device"}


def judge_hash(spec: str, config: Config) -> str:
    """It takes no look at the judge, since the job that gives the verdict may have no way to it."""
    specs = [(name, config.models.get(name, ModelEntry()).spec) for name in sorted(panel_parts(spec))]
    named = {name for name, _ in specs}
    members = {member for _, own in specs if own for member in panel_parts(own)} - named
    settings = []
    for name in sorted((named | members) & config.models.keys()):
        left_out = _SHAPE_NO_VERDICT | ({"spec"} if name in named else set())
        if shaping := config.models[name].model_dump(mode="json", exclude_defaults=True, exclude=left_out):
            settings.append((name, shaping))
    return digest(specs, *settings)


def files_hash(suite: str, config: Config) -> str:
    """Of a suite's prompts, overrides and audit labels."""
    files = {f"prompt {name}": path for name, path in config.prompts.get(suite, {}).items()}
    others = {"overrides": config.overrides, "audit": config.audits}
    files |= {kind: paths[suite] for kind, paths in others.items() if suite in paths}
    return digest({name: found for name, path in sorted(files.items()) if (found := file_hash(path))})
