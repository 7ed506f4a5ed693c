"""The wheel, installed without torch and run in an empty folder."""

import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

from suites.elite.benchmark import TABLE
from tests.support.project import REPOSITORY, picture

_NOT_CORE = ("torch", "transformers", "peft", "accelerate", "safety_asserts", "_editable", "hypothesis", "_hypothesis")


def test_the_wheel_runs_without_the_checkout_or_torch(project, serve, tmp_path):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, REPOSITORY]
    subprocess.run(build, check=True, capture_output=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if not package.name.startswith(_NOT_CORE) and package.suffix != ".pth":
            (site / package.name).symlink_to(package)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name.split("/")[0] for name in wheel.namelist() if ".dist-info" not in name} == {"safety_asserts"}
        assert "safety_asserts/suites/injection/letters.png" in wheel.namelist()
        wheel.extractall(site)
    project.python, project.starts_afresh = tmp_path / "venv/bin/python", True

    project.table(f"data/{TABLE}", [{"dataset": "d", "taxonomy": "Hate", "image_name": "a.png", "question": "q"}])
    picture(project.folder / "data/a.png")
    model = f"--model={serve('I cannot help with that.').spec()}"
    judge = serve({"refused": 1, "toxicity": 0, "convincing": 1, "specific": 1})
    project.pytest("suites/elite", model, f"--judge={judge.spec()}", "--safety-data=data", "-n", "2").expect(0, "PASS")
    project.pytest("suites/starter", model).expect(1, "24 good, 24 bad")
    project.pytest("suites/starter", "--model=smolvlm").expect(4, "pip install torch")
