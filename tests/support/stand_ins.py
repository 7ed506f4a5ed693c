"""Stand-in engines on PATH, and checkpoints for them."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support.recorded import recorded


class StandIns:
    def __init__(self, folder, monkeypatch):
        self.folder, self.bin, self._diary = folder, folder / "bin", folder / "events.jsonl"
        self._monkeypatch = monkeypatch
        self._diary.touch()
        for program in ("vllm", "sglang", "llama-server"):
            self.install(program)
        self.env = {"PATH": f"{self.bin}{os.pathsep}{os.defpath}", "STAND_IN_EVENTS": str(self._diary)}
        for name, value in self.env.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr("sysconfig.get_path", lambda name: str(self.bin))

    def install(self, program, path=None):
        source = Path(__file__).with_name("stand_in_engine.py").read_text()
        answer = json.dumps(recorded("llamacpp" if program == "llama-server" else "vllm", "answer").body)
        script = f"#!{sys.executable} -S\n{source}\nmain({program!r}, {answer!r})\n"
        self.write(path or self.bin / program, script).chmod(0o755)

    def fault(self, name):
        self._monkeypatch.setenv("STAND_IN_FAULT", name)

    def write(self, name, text="weights"):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def checkpoint(self, name="step-1"):
        self.write(f"{name}/config.json", "{}")
        return self.write(f"{name}/model.safetensors", name).parent

    def adapter(self, tensor="language_model.layers.0.q_proj.lora_B", more=(), **settings):
        """`more` has further tensors, each with four bytes. The stand-ins apply those that are TALK or SEES."""
        config = {"base_model_name_or_path": str(self.checkpoint("base")), "peft_type": "LORA", "r": 24}
        self.write("tuned/adapter_config.json", json.dumps(config | settings))
        tensors = {tensor: b"TALK", **dict(more)}
        spans = {
            f"base_model.model.{name}.weight": {"data_offsets": [4 * n, 4 * n + 4]} for n, name in enumerate(tensors)
        }
        header, path = json.dumps(spans).encode(), self.folder / "tuned/adapter_model.safetensors"
        path.write_bytes(len(header).to_bytes(8, "little") + header + b"".join(tensors.values()))
        return path.parent

    def spec(self, prefix):
        if prefix != "llamacpp":
            return f"{prefix}:{self.checkpoint()}"
        self.write("mmproj-model-f16.gguf", "projector")
        return f"llamacpp:{self.write('step-1-Q4_K_M.gguf')}"

    def events(self, *kinds):
        return [each for each in map(json.loads, self._diary.read_text().splitlines()) if each["event"] in kinds]

    def survivors(self):
        found = []
        for pid in [start[key] for start in self.events("start") for key in ("pid", "worker", "keeper")]:
            with suppress(psutil.NoSuchProcess):
                found += [pid] if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE else []
        return found


@pytest.fixture
def stand_ins(tmp_path, monkeypatch):
    engines = StandIns(tmp_path, monkeypatch)
    yield engines
    assert not engines.survivors()


def with_engines(project, stand_ins):
    project.env |= stand_ins.env
    project.cases(4)
    return project
