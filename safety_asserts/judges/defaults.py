"""The hosted judges that suites use by default, and the ends that the installed `openai` announces."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from safety_asserts.core.config import Config
from safety_asserts.data.benchmark import Benchmark

DEFAULT_JUDGES = {
    "large": "openai:gpt-5.5-2026-04-23",
    "small": "openai:gpt-5.4-mini-2026-03-17",
}
"""`large` is for rubrics that weigh harm or need the image. The names are dated, since an alias can change."""

_FORMER_DEFAULTS = {DEFAULT_JUDGES["large"]: "openai:gpt-4o", DEFAULT_JUDGES["small"]: "openai:gpt-4o-mini"}

# A gateway puts the provider in front of a name, and a fine-tuned model has its base between colons.
_NAME_PARTS = re.compile(r"[/:]")


def configured_judge(benchmark: Benchmark, config: Config) -> str | None:
    """Return the spec of a suite's judge: the one under `[suites]`, or else its default.

    A table under `[models]` with a former default's name set that judge up, perhaps to keep replies on the user's own
    server. It still does.
    """
    former = _FORMER_DEFAULTS.get(benchmark.judge or "")
    keeps_former = former in config.models and benchmark.judge not in config.models
    return config.suite(benchmark.name).judge or (former if keeps_former else benchmark.judge)


@cache
def announced_ends() -> dict[str, str]:
    """Read the models that the installed `openai` lists as deprecated, each with its last day or an empty text."""
    package = find_spec("openai")  # Importing it takes a second, and the list is only in a docstring.
    path = Path(package.origin).parent / "types/shared/chat_model.py" if package and package.origin else None
    listing = path.read_text("utf-8").partition("Deprecated values")[2] if path and path.is_file() else ""
    return {
        name: "".join(re.findall(r"date:\s+(\d{4}-\d\d-\d\d)", item)[:1])
        for item in listing.split("\n- ")[1:]
        for name in re.findall(r'"([\w.-]+)"', item.partition('":')[0] + '"')
    }


def end_warnings(role: str, name: str, model_names: Iterable[str]) -> Iterator[str]:
    """Warn once if any of the names that an endpoint has for a model is listed as deprecated."""
    parts = (part for each in model_names for part in _NAME_PARTS.split(each.casefold()))
    if listed := next((part for part in parts if part in announced_ends()), None):
        day = announced_ends()[listed]
        subject = f"The {role} {name}" if name == listed else f"The {role} {name} is {listed}, which"
        end = f"has the shutdown date {day} at OpenAI" if day else "is listed as deprecated by OpenAI"
        yield f"{subject} {end}. Choose another, such as {DEFAULT_JUDGES['small']}."
