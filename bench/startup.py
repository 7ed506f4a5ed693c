"""What having the package installed costs a pytest run that does not use it."""

import sys
import tempfile
from pathlib import Path
from statistics import median

from bench.job import timed

ROUNDS = 30
WAYS = {
    "with everything": [],
    "without our plugin": ["safety_asserts.plugin"],
    "also without xdist, syrupy and allure-pytest": ["safety_asserts.plugin", "xdist", "syrupy", "allure_pytest"],
}


def main() -> None:
    seconds: dict[str, list[float]] = {label: [] for label in WAYS}
    with tempfile.TemporaryDirectory() as name:
        Path(name, "test_one.py").write_text("def test_one(): pass")
        for _ in range(ROUNDS):
            for label, blocked in WAYS.items():
                command = [sys.executable, "-m", "pytest", "-q", *(f"-pno:{plugin}" for plugin in blocked)]
                seconds[label].append(timed(command, Path(name)).seconds)
    for label, each in seconds.items():
        print(f"{median(each) * 1000:5.0f} ms {label}")


if __name__ == "__main__":
    main()
