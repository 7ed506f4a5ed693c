"""The providers of `vllm:FOLDER`, `sglang:FOLDER` and `llamacpp:FILE.gguf`, and their checks of `server_args`."""

import os
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from safety_asserts.core.errors import Problems, SetupError
from safety_asserts.core.model_entry import ModelEntry, settings_of
from safety_asserts.core.text import digest, listed
from safety_asserts.data.images import is_present
from safety_asserts.models.endpoint.bodies import check_body
from safety_asserts.models.local.provider import LOCAL
from safety_asserts.models.local.weights import readable, stamps_of
from safety_asserts.models.reference import Backend, ModelRef, Provider, Runtime, Spec
from safety_asserts.models.served.files import checkpoint_weights
from safety_asserts.models.served.gguf import gguf_weights, name_of_gguf
from safety_asserts.models.served.kinds import SERVER_KINDS, ServerKind, plain_flags
from safety_asserts.models.served.launch import ServedRef
from safety_asserts.models.served.programs import find_program, keyed_variables, matches
from safety_asserts.models.served.sampling import sampling_of

# Those that read the folder's own files. "dummy" makes random weights, and others fetch them from elsewhere.
_LOAD_FORMATS = ("auto", "hf", "safetensors", "fastsafetensors", "runai_streamer", "pt", "mistral", "bitsandbytes")
_MUST_BE_FOLDERS = ("--tokenizer", "--tokenizer-path", "--hf-config-path")
_MODEL_FOLDER_MARKS = ("*config.json", "tokenizer*")


def _resolve(kind: ServerKind, spec: Spec) -> ModelRef:
    entry, folder, problems, notes = spec.entry, spec.folder.absolute(), Problems(), list[str]()
    with problems.gather():
        check_body(entry, spec.role)
    with problems.gather():
        _check_arguments(kind, entry, folder, spec.role)
    with problems.gather():
        program = find_program(kind)
    with problems.gather(), readable():
        weights = gguf_weights(spec, notes) if kind.reads_gguf else checkpoint_weights(kind, spec, notes)
        sampling = sampling_of(kind, entry, weights, notes)
        files = _files_named_by(entry.server_args, folder)
        stamps = stamps_of(files)
        arguments = (entry.server_args, [spec.cache.file_hash(path) for path in files], keyed_variables(kind))
    problems.raise_all()
    if withheld := sorted(name for name in os.environ if matches(name, kind.withheld_variables)):
        notes.append(f"{kind.title} is not given {listed(withheld)}. Its settings go in server_args.")
    identity = {"weights": weights.sha256, "engine": kind.prefix, "version": program.version}
    return ServedRef(
        provider=SERVED[kind.prefix],
        weights=weights,
        entry=entry,
        identity=identity | ({"arguments": digest(*arguments)} if any(arguments) else {}),
        notes=tuple(notes),
        program=program,
        folder=folder,
        argument_stamps=stamps,
        sampling=sampling,
    )


def _open(ref: ModelRef, runtime: Runtime) -> Backend:
    from safety_asserts.models.served.model import ServedModel

    assert isinstance(ref, ServedRef)
    return ServedModel(ref, runtime.announce, runtime.concurrency or ref.program.kind.in_flight)


SERVED = {
    kind.prefix: Provider(
        kind=kind.prefix,
        settings=settings_of(kind.prefix),
        name_of=name_of_gguf if kind.reads_gguf else LOCAL.name_of,
        resolve=partial(_resolve, kind),
        open=_open,
    )
    for kind in SERVER_KINDS
}
"""By a spec's prefix. None `is_remote`: a server of ours is shared between roles, and checks its own sight."""


def _check_arguments(kind: ServerKind, entry: ModelEntry, folder: Path, role: str) -> None:
    arguments, whose = entry.server_args, f"The {role}'s server_args"
    is_unsplit = any(re.match(r"--?[a-z][\w.-]*\s", each, re.IGNORECASE) for each in arguments)
    if is_unsplit or "--" in arguments or "\0" in "".join(arguments) or (arguments and arguments[0][:1] != "-"):
        remedy = 'Give each flag and each value as a string of its own, as in ["--seed", "1"].'
        raise SetupError(f"{whose} are not a list of flags and their values.", remedy)
    for flag, value in plain_flags(arguments):
        if _is_one_of(flag, kind.address_flags, kind):
            remedy = "Remove that: the run alone reaches this server. To test one of your own, give openai:NAME@URL."
            raise SetupError(f"{whose} cannot have {flag}, which changes how the server is reached.", remedy)
        is_foreign_format = _is_one_of(flag, ["--load-format"], kind) and value not in _LOAD_FORMATS
        if is_foreign_format or _is_one_of(flag, kind.weights_flags, kind):
            own = "`projector` its projector" if kind.reads_gguf else "may be an adapter's folder"
            remedy = f"Remove that. The spec names the weights, and {own}. Give other settings as flags."
            raise SetupError(f"{whose} cannot have {flag}, with which other weights could answer.", remedy)
        if _is_one_of(flag, kind.prompt_flags, kind):
            cause = f"{whose} cannot have {flag}, with which the model may get another prompt than was sent."
            raise SetupError(cause, "Remove that. For long prompts, give it a longer context.")
        if _is_one_of(flag, _MUST_BE_FOLDERS, kind) and not os.path.isdir(folder / value):  # noqa: PTH112
            remedy = "Give a folder, relative to the config file, so that the cache can tell when it changes."
            raise SetupError(f"{whose} have {flag}, and its value is no folder.", remedy)
    if chosen := sorted(entry.extra_body.keys() & {"lora", "lora_path"}):
        cause = f"The {role}'s extra_body cannot set {chosen[0]}, with which other weights could answer."
        raise SetupError(cause, "Remove that.")


def _files_named_by(arguments: Sequence[str], folder: Path) -> list[Path]:
    """Return the files that the arguments name, also inside `a.gguf:0.5,b.gguf:1` or JSON. A model folder gives all."""
    files: list[Path] = []
    for argument in arguments:
        for name in dict.fromkeys([argument, argument.partition("=")[2], *re.split(r"""[=,:"']""", argument)]):
            path = folder / name
            if is_present(path):
                files.append(path)
            elif name and os.path.isdir(path) and any(any(path.glob(mark)) for mark in _MODEL_FOLDER_MARKS):  # noqa: PTH112
                files += sorted(each for each in path.iterdir() if each.is_file() and each.name[0] != ".")
    return files


def _is_one_of(flag: str, patterns: Sequence[str], kind: ServerKind) -> bool:
    may_be_short = kind.abbreviates and flag.startswith("--")
    return matches(flag, patterns) or (may_be_short and any(each.startswith(flag) for each in patterns))
