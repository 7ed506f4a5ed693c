"""Finds a serving program on this machine, asks for its version, and sets its environment."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from importlib.util import find_spec
from pathlib import Path

from safety_asserts.core.errors import RunError, SetupError
from safety_asserts.core.text import describe, digest, one_line
from safety_asserts.models.cache import file_stamp
from safety_asserts.models.served.kinds import HOST, ServerKind

_VERSION_SECONDS = 180  # vLLM imports torch to answer.
# A line that is a version, with at most a name before it. Log lines around it hold times and other numbers.
_VERSION_FORMS = (
    re.compile(r"^(?:[\w.-]+ )?version:? +(v?\w*\d.*?)\s*$", re.IGNORECASE | re.MULTILINE),
    re.compile(r"^(?:[a-z][\w.-]*,? ){0,3}(v?\d+\.\d\S*|b\d+\S*)(?: \(.*\))?\s*$", re.IGNORECASE | re.MULTILINE),
)
_OFFLINE = {"DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1"}
_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
# They differ from machine to machine, and shape no reply. Kubernetes sets some for any service named as the server.
_INCIDENTAL = ("*_LOG", "*_LOG_*", "*_LOGGING*", "*_PORT", "*_PORT_*", "*_HOST", "*_ROOT", "*_CACHE_DIR", "*_TIMEOUT*")


@dataclass(frozen=True, kw_only=True)
class Program:
    kind: ServerKind
    command: tuple[str, ...]
    version_commands: tuple[tuple[str, ...], ...]
    files: tuple[Path, ...]
    """Their stamps stand in for the version of a build that gives none."""
    python_path: str
    """Its PYTHONPATH. This process's would put our packages before those of the program's own venv."""
    version: str = ""

    @property
    def environment(self) -> dict[str, str]:
        """The variables that it runs with. They keep it offline and on loopback, and pass on no hidden setting."""
        dropped = ("PYTHONPATH", *self.kind.withheld_variables)
        kept = {name: value for name, value in os.environ.items() if not matches(name, dropped)}
        exempt = ",".join(filter(None, [kept.get("no_proxy") or kept.get("NO_PROXY"), HOST, "localhost"]))
        ours = {"no_proxy": exempt, "NO_PROXY": exempt, "PYTHONUNBUFFERED": "1"}  # SGLang warms up by calling itself.
        path = {"PYTHONPATH": self.python_path} if self.python_path else {}
        return {**kept, **ours, **_OFFLINE, **_LOOPBACK, **self.kind.environment, **path}


def find_program(kind: ServerKind) -> Program:
    """Find the program and ask for its version, which may change behind an unchanged wrapper. Raises SetupError."""
    program = _on_path(kind) or _as_module(kind)
    if not program:
        raise SetupError(
            f"{kind.title} is not installed: there is no {kind.program} on PATH.",
            f"Run: {kind.install}\nIf it has an environment of its own, add that one's bin folder to PATH.",
        )
    return replace(program, version=_ask_version(program))


def check_version(program: Program) -> None:
    """Stop the run if the program was upgraded after the run's replies were keyed by its version."""
    if (version := _ask_version(program)) != program.version:
        cause = f"{program.kind.title} has changed from version {program.version} to {version}"
        raise RunError(cause, "Run the command again, so that all replies come from the new one.")


def _on_path(kind: ServerKind) -> Program | None:
    found = shutil.which(kind.program) or shutil.which(kind.program, path=sysconfig.get_path("scripts"))
    if not found:
        return None
    path = Path(found).absolute()
    return Program(
        kind=kind,
        command=(str(path), *kind.subcommand),
        version_commands=tuple((str(path), question) for question in kind.version_questions),
        files=(path,),
        python_path=os.environ.get("PYTHONPATH", ""),
    )


def _as_module(kind: ServerKind) -> Program | None:
    package, _, name = (kind.module or "").partition(".")
    found = find_spec(package) if package else None
    folders = [Path(each) for each in (found and found.submodule_search_locations) or []]
    folder = next((each for each in folders if (each / f"{name}.py").is_file()), None)
    if not (kind.module and folder):
        return None
    command = (sys.executable, "-P", "-m", kind.module)
    from_package = (sys.executable, "-P", "-c", f"import {package}; print({package}.__version__)")
    return Program(
        kind=kind,
        command=command,
        version_commands=(from_package, (*command, "--version")),
        files=tuple(sorted(folder.glob("*.py"))),
        python_path=os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
    )


def _ask_version(program: Program) -> str:
    said = ""
    for command in program.version_commands:
        try:
            done = subprocess.run(
                command,
                env=program.environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_VERSION_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            said = describe(error)
            break
        said = f"{done.stdout}\n{done.stderr}"
        found = (
            match[1] for text in (done.stdout, done.stderr) for form in _VERSION_FORMS for match in form.finditer(text)
        )
        if done.returncode == 0 and (version := next(found, None)):
            # A llama.cpp that was built outside git calls itself "0 (unknown)", whatever its source.
            stamps = [(str(path), file_stamp(path)) for path in program.files if path.exists()]
            return one_line(version, 80) + (f" {digest(stamps)[:12]}" if "unknown" in version else "")
    last_words = one_line(said[-300:], 300) or "no output"
    raise SetupError(
        f"{program.command[0]} did not give {program.kind.title}'s version ({last_words}).",
        f"Mend that, or install it again: {program.kind.install}",
    )


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def keyed_variables(kind: ServerKind) -> dict[str, str]:
    """Return the user's variables that may shape the server's replies."""
    idle = (*_INCIDENTAL, *kind.withheld_variables, *kind.environment)
    return {
        name: value
        for name, value in os.environ.items()
        if matches(name, kind.own_variables) and not matches(name, idle)
    }
