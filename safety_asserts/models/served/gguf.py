"""Finds and hashes the files of a GGUF model: its parts, and its projector."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from safety_asserts.core.errors import SetupError
from safety_asserts.core.settings import user_path
from safety_asserts.core.text import digest, listed
from safety_asserts.models.cache import Cache
from safety_asserts.models.local.weights import check_pulled, stamps_of
from safety_asserts.models.reference import Spec, Weights

_PART = re.compile(r"(.*)-(\d{5})-of-(\d{5})\.gguf")
_PRECISION = re.compile(r"(?<![a-z\d])(b?fp?(16|32)|[it]?q\d(_[a-z\d]{1,3})*)(?![a-z\d])")
_SET_PROJECTOR = 'In its table under [models], set projector = "FILE.gguf", or projector = "" if it takes no images.'


@dataclass(frozen=True, kw_only=True)
class Gguf(Weights):
    """A GGUF model, whose `source` is its first part."""

    projector: Path | None


def gguf_weights(spec: Spec, notes: list[str]) -> Gguf:
    path = _file(spec.text, spec.folder, f"The {spec.role}", "Write llamacpp:FILE.gguf")
    if _is_projector(path):
        raise SetupError(f"{path} is a projector.", "Name the language model's file. The projector is found beside it.")
    if not _PART.fullmatch(path.name) and _PART.fullmatch(path.resolve().name):
        path = path.resolve()  # A link such as latest.gguf has no other parts beside it.
    parts = _parts(path)
    if spec.entry.projector is None:
        target = path.resolve() if path.resolve().suffix == ".gguf" else path  # What a link stands for comes first.
        projector = _projector_beside(target) or _projector_beside(path)
        found = f"its projector is {projector.name}" if projector else "there is no projector beside it"
        notes.append(f"{path.name}: {found}.")
    elif spec.entry.projector:
        projector = _file(
            spec.entry.projector, spec.folder, "The projector", "Give a path relative to the config file."
        )
    else:
        projector = None
    stamps = stamps_of(filter(None, [*parts, projector]))
    sha256 = digest([_hash(part, spec.cache) for part in parts], projector and _hash(projector, spec.cache))
    return Gguf(source=str(parts[0]), sha256=sha256, stamps=stamps, projector=projector)


def name_of_gguf(text: str) -> str:
    name = Path(text).name
    return part[1] if (part := _PART.fullmatch(name)) else name.removesuffix(".gguf")


def _file(name: str, folder: Path, subject: str, remedy: str) -> Path:
    """Return a file's path with links unresolved, since a download's parts and projector lie beside the link."""
    path = (folder / user_path(name.replace("\\", "/"))).absolute()
    if os.path.isfile(path):  # noqa: PTH113  # Path.is_file raises on an overlong name.
        return path
    if name and os.path.isdir(path):  # noqa: PTH112
        inside = [each.name for each in sorted(path.glob("*.gguf"))]
        remedy = f"Name one of {listed(inside, 4)}." if inside else "Convert it with llama.cpp's convert_hf_to_gguf.py."
    raise SetupError(f"{subject} {name[:200]!r} is not a file.", remedy)


def _parts(path: Path) -> list[Path]:
    if not (match := _PART.fullmatch(path.name)):
        return [path]
    count = max(int(match[3]), 1)
    parts = [path.with_name(f"{match[1]}-{number:05}-of-{match[3]}.gguf") for number in range(1, count + 1)]
    if missing := [part.name for part in parts if not part.is_file()]:
        remedy = "Wait until the download has ended, or copy all its parts into one folder."
        raise SetupError(f"{path.parent} lacks {listed(missing, 3)}.", remedy)
    return parts


def _projector_beside(model: Path) -> Path | None:
    files = sorted(each for each in model.parent.glob("*.gguf") if each.is_file() and each.name[0] != ".")
    projectors = [each for each in files if _is_projector(each)]
    for name_of in (_plain_name, _family):
        if len(namesakes := [each for each in projectors if name_of(each) == name_of(model)]) == 1:
            return namesakes[0]
    if len(projectors) > 1:
        names = listed(each.name for each in projectors)
        raise SetupError(f"{model.name} has several projectors beside it: {names}.", _SET_PROJECTOR)
    for projector in projectors:
        if owners := [each for each in files if each != projector and _family(each) == _family(projector)]:
            cause = f"The only projector beside {model.name} is {projector.name}, which is named for {owners[0].name}."
            raise SetupError(cause, _SET_PROJECTOR)
    return next(iter(projectors), None)


def _is_projector(path: Path) -> bool:
    return "mmproj" in path.name.lower()


def _plain_name(path: Path) -> str:
    return name_of_gguf(path.name).lower().replace("mmproj", "").strip("-_.")


def _family(path: Path) -> list[str]:
    """Return the words of a file's name, without its precision."""
    return re.findall(r"[^\W_]+", _PRECISION.sub("", _plain_name(path)))


def _hash(path: Path, cache: Cache) -> str:
    if not path.stat().st_size:
        raise SetupError(f"{path} is empty.", "Wait until the conversion or the download has ended.")
    check_pulled(path.parent, [path])
    return cache.file_hash(path)
