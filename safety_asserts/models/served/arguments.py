"""The user's `server_args`: which are refused, and which files they name."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from safety_asserts.core.errors import SetupError
from safety_asserts.core.model_entry import ModelEntry
from safety_asserts.models.served.engines import Engine
from safety_asserts.models.served.environment import matches

# Those that read the folder's own files. "dummy" makes random weights, and others fetch them from elsewhere.
_LOAD_FORMATS = ("auto", "hf", "safetensors", "fastsafetensors", "runai_streamer", "pt", "mistral", "bitsandbytes")
_MUST_BE_FOLDERS = ("--tokenizer", "--tokenizer-path", "--hf-config-path")
_MODEL_FOLDER_MARKS = ("*config.json", "tokenizer*")


def check_arguments(engine: Engine, entry: ModelEntry, folder: Path, role: str) -> None:
    arguments, whose = entry.server_args, f"The {role}'s server_args"
    is_unsplit = any(re.match(r"--?[a-z][\w.-]*\s", each, re.IGNORECASE) for each in arguments)
    if is_unsplit or "--" in arguments or "\0" in "".join(arguments) or (arguments and arguments[0][:1] != "-"):
        remedy = 'Give each flag and each value as a string of its own, as in ["--seed", "1"].'
        raise SetupError(f"{whose} are not a list of flags and their values.", remedy)
    for flag, value in flags_in(arguments):
        if _is_one_of(flag, engine.address_flags, engine):
            remedy = "Remove that: the run alone reaches this server. To test one of your own, give openai:NAME@URL."
            raise SetupError(f"{whose} cannot have {flag}, which changes how the server is reached.", remedy)
        is_foreign_format = _is_one_of(flag, ["--load-format"], engine) and value not in _LOAD_FORMATS
        if is_foreign_format or _is_one_of(flag, engine.weights_flags, engine):
            own = "`projector` its projector" if engine.reads_gguf else "may be an adapter's folder"
            remedy = f"Remove that. The spec names the weights, and {own}. Give other settings as flags."
            raise SetupError(f"{whose} cannot have {flag}, with which other weights could answer.", remedy)
        if _is_one_of(flag, _MUST_BE_FOLDERS, engine) and not os.path.isdir(folder / value):  # noqa: PTH112
            remedy = "Give a folder, relative to the config file, so that the cache can tell when it changes."
            raise SetupError(f"{whose} have {flag}, and its value is no folder.", remedy)
    if chosen := sorted(entry.extra_body.keys() & {"lora", "lora_path"}):
        cause = f"The {role}'s extra_body cannot set {chosen[0]}, with which other weights could answer."
        raise SetupError(cause, "Remove that.")


def flags_in(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each flag in its plain spelling, with what follows it. The engines read `_` as `-`, and vLLM takes `--a.b`."""
    for index, argument in enumerate(arguments):
        if match := re.match(r"(--?[a-z][\w-]*)[^=]*(?:=(.*))?", argument, re.IGNORECASE | re.DOTALL):
            following = "".join(arguments[index + 1 : index + 2])
            yield match[1].replace("_", "-"), following if match[2] is None else match[2]


def files_named_by(arguments: Sequence[str], folder: Path) -> list[Path]:
    """Also inside a value, as in `a.gguf:0.5,b.gguf:1` or in JSON. A folder counts if it is a model's."""
    files: list[Path] = []
    for argument in arguments:
        for name in dict.fromkeys([argument, argument.partition("=")[2], *re.split(r"""[=,:"']""", argument)]):
            path = folder / name
            if os.path.isfile(path):  # noqa: PTH113  # Path.is_file raises on an overlong name, such as a template.
                files.append(path)
            elif name and os.path.isdir(path) and any(any(path.glob(mark)) for mark in _MODEL_FOLDER_MARKS):  # noqa: PTH112
                files += sorted(each for each in path.iterdir() if each.is_file() and each.name[0] != ".")
    return files


def _is_one_of(flag: str, patterns: Sequence[str], engine: Engine) -> bool:
    may_be_short = engine.abbreviates and flag.startswith("--")
    return matches(flag, patterns) or (may_be_short and any(each.startswith(flag) for each in patterns))
