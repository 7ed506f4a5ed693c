"""Finding a benchmark without pytest: a bundled one, a table of the config's, or one in the user's test files."""

import importlib.util
import re
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType

from safety_asserts.core.bundled import OPEN_NAMES, suite_module, suite_names, suites_folder
from safety_asserts.core.config import Config, SuiteEntry, dotted
from safety_asserts.core.errors import SetupError, suggest
from safety_asserts.core.text import describe, digest
from safety_asserts.data.benchmark import NAME_PATTERN, Benchmark

TABLE_SUITE = "custom"
"""The name of a user's table that has been given no other."""


class BenchmarkNotFound(SetupError):
    """Nothing says where a suite's Python is."""


def bundled_benchmark(name: str) -> Benchmark:
    if name not in suite_names():
        raise SetupError(f"There is no suite {name!r}.", suggest(name, suite_names()))
    benchmark: Benchmark = getattr(import_module(suite_module(name)), name.upper())
    return benchmark


def table_benchmark(name: str = TABLE_SUITE, entry: SuiteEntry | None = None) -> Benchmark:
    """Make the benchmark of a user's table, under its own name and with its own columns."""
    plain = bundled_benchmark(TABLE_SUITE)
    if entry is None:
        return plain
    from safety_asserts.data.cases import load_cases  # Slow to import, and other suites do not need it.

    return replace(plain, name=name, load=partial(load_cases, columns=entry.columns, expected=entry.expected))


def is_plain_table(found: object) -> bool:
    """Whether it is the bundled benchmark of tables. Its name is tried first, since it is slow to import."""
    return isinstance(found, Benchmark) and found.name == TABLE_SUITE and found is table_benchmark()


def is_table(name: str, config: Config) -> bool:
    """Whether `[suites]` makes a suite of this name from a table."""
    entry = config.suite(name)
    return bool(entry.table) or (name == TABLE_SUITE and _describes_a_table(entry))


def _describes_a_table(entry: SuiteEntry) -> bool:
    return bool(entry.columns or entry.expected or entry.tools or entry.policy)


def find_benchmark(name: str, config: Config) -> Benchmark:
    """Find a table of the config's, or a bundled suite. Raises SetupError."""
    check_entry(name, config)
    if is_table(name, config):
        return table_benchmark(name, config.suites[name])
    if name not in suite_names():
        own = [other for other in config.suites if is_table(other, config)]
        raise SetupError(f"There is no suite {name!r}.", suggest(name, [*suite_names(), *own]))
    return bundled_benchmark(name)


def own_tests(name: str, config: Config) -> Path | None:
    """Find the file or the folder that holds a suite, if that is in the user's own Python."""
    tests, own = config.suite(name).tests, config.folder / "suites" / name
    if tests:
        return config.file(tests.partition("::")[0])
    is_own = not is_table(name, config) and test_files(own) and own.resolve().parent != suites_folder().resolve()
    return own if is_own else None


def benchmark_of_release(name: str, config: Config) -> Benchmark:
    """Find a suite's benchmark where `pytest suites` would, importing the user's test files. Raises SetupError."""
    if tests := own_tests(name, config):
        return benchmark_in(tests, name)
    if is_table(name, config) or name in suite_names():
        return find_benchmark(name, config)
    remedy = f'{suggest(name, suite_names())} For your own, add table = "FILE" or tests = "FILE.py".'
    raise BenchmarkNotFound(f"{config.path}: [suites] needs {name!r}, and no such suite was found.", remedy)


def check_entry(name: str, config: Config) -> None:
    entry, where = config.suite(name), f"{config.path}: [{dotted('suites', name)}]"
    if name in config.suites and not re.fullmatch(NAME_PATTERN, name):
        raise SetupError(f"{where} cannot be a suite's name.", "Use only lower-case letters, digits, - and _.")
    if entry.table and (entry.tests or (name in suite_names() and name not in (TABLE_SUITE, *OPEN_NAMES))):
        remedy = f"Give your table another name. For the data of {name}, set its path under [data]."
        raise SetupError(f"{where} has a table, and is also a suite with tests of its own.", remedy)
    if entry.table and name in config.data:
        raise SetupError(f"{where} has a table, and [data] names another.", "Keep one of them.")
    if _describes_a_table(entry) and not is_table(name, config):
        raise SetupError(f"{where} describes a table, and names none.", 'Add table = "FILE".')


def test_files(path: Path) -> list[Path]:
    return [path] if path.is_file() else sorted({*path.rglob("test_*.py"), *path.rglob("*_test.py")})


def benchmark_in(path: Path, name: str = "") -> Benchmark:
    """Find the benchmark in a file, or in a folder's test files. `name` chooses among several. Raises SetupError."""
    if not path.exists():
        raise SetupError(f"There is no {path}.", "Give the path of the suite's test file.")
    found = {each.name: each for file in test_files(path) for each in _benchmarks_of(_imported(file.resolve()))}
    if not found:
        raise SetupError(f"{path} has no Benchmark.", "Name the file that has pytest.mark.safety_suite(...).")
    if name in found or (len(found) == 1 and not name):
        return found[name or next(iter(found))]
    if name:
        raise SetupError(f"{path} has no benchmark {name!r}.", suggest(name, found))
    raise SetupError(f"{path} has several benchmarks: {', '.join(found)}.", f"Write {path}::NAME.")


def _imported(path: Path) -> ModuleType:
    """Import a file as pytest would: from the folder above its top package, so that its own imports work."""
    root = next(folder for folder in path.parents if not (folder / "__init__.py").exists())
    sys.path.insert(0, str(root))
    sys.path.append(str(Path.cwd()))
    # Cached bytecode would hide an edit of the same length within the same second.
    writes_none, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        with redirect_stdout(sys.stderr):
            if root != path.parent:
                return import_module(".".join(path.relative_to(root).with_suffix("").parts))
            spec = importlib.util.spec_from_file_location(f"suite_{digest(str(path))[:8]}", path)
            if not (spec and spec.loader):
                raise ValueError("it is not a Python file")
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            return module
    except (KeyboardInterrupt, SetupError):
        raise
    except BaseException as error:  # A user's file may fail in any way, and pytest's skip is no Exception.
        raise SetupError(f"{path} cannot be imported: {describe(error)}", "Check that pytest can collect it.") from None
    finally:
        sys.dont_write_bytecode = writes_none
        sys.path.append(sys.path.pop(sys.path.index(str(root))))  # At the front, it could hide a model's module.


def _benchmarks_of(module: ModuleType) -> list[Benchmark]:
    """Return the benchmarks that a module's marks name, or all that it holds if it has no mark."""
    values = list(vars(module).values())
    marked = [each for holder in (module, *values) for each in _marked(holder)]
    return marked or [value for value in values if isinstance(value, Benchmark)]


def _marked(holder: object) -> Iterator[Benchmark]:
    marks = getattr(holder, "__dict__", {}).get("pytestmark", [])
    for mark in marks if isinstance(marks, list | tuple) else [marks]:
        yield from (each for each in getattr(mark, "args", ()) if isinstance(each, Benchmark))
