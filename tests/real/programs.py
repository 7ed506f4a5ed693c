"""The real programs: how each is started as a server, and what it serves."""

import json
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import time
import urllib.request
from contextlib import suppress

import psutil

from tests.real import models
from tests.support.project import wait_for

CONTEXT = 2048
OFFLINE = {"HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1", "VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}


class Program:
    name = executable = ""
    """Its name in the tests' ids and in tests/recorded, and the program that must be on PATH."""
    model = "base"
    sees = True
    adapter = "adapter"
    """The name of a model that differs from `model` by a LoRA, or None."""
    ignored_adapter = None
    """The name of an adapter that it lists and does not apply."""
    headers = {}  # noqa: RUF012
    """Added to each request, such as a key."""
    spec = None
    """`models.ADAPTER`, for a run that starts the program itself."""
    server_args = ()

    def __init__(self, folder):
        self.folder, self.port, self._processes = folder, free_port(), []
        self.url = f"http://127.0.0.1:{self.port}"

    @classmethod
    def missing(cls):
        """Return why it cannot be run here, or nothing."""
        return None if shutil.which(cls.executable) else f"{cls.executable} is not on PATH"

    def start(self):
        """Start it on `self.port`, and return when it answers."""
        raise NotImplementedError

    def version(self):
        said = subprocess.run([self.executable, "--version"], capture_output=True, text=True, check=True)
        return re.search(r"\d[^\n]*", said.stdout + said.stderr)[0]

    def get(self, path):
        with urllib.request.urlopen(urllib.request.Request(self.url + path, headers=self.headers)) as response:
            return response.read().decode()

    def spawn(self, *command, ready="/health", env=None):
        """Run a command, and wait until the path or URL `ready` answers 200."""
        log = self.folder / f"{len(self._processes)}.log"
        with log.open("w") as file:
            options = {"stdout": file, "stderr": file, "env": os.environ | OFFLINE | (env or {}), "cwd": self.folder}
            self._processes.append(process := subprocess.Popen(map(str, command), start_new_session=True, **options))

        def is_ready():
            assert process.poll() is None, log.read_text()[-3000:]
            time.sleep(0.5)
            with suppress(OSError):
                return urllib.request.urlopen(ready if "://" in ready else self.url + ready).close() or True
            return False

        wait_for(is_ready, timeout=1200)
        return process

    def crash(self):
        """Kill what holds the weights."""
        self.stop()

    def stop(self):
        for process in self._processes:
            kill(process)


class Vllm(Program):
    name = executable = "vllm"
    ignored_adapter = "misnamed"
    spec = f"vllm:{models.VISION_ADAPTER}"
    server_args = (
        *("--max-model-len", str(CONTEXT), "--dtype", "float32", "--enforce-eager", "--max-num-seqs", "4"),
        *("--limit-mm-per-prompt", '{"image": 1}', "--enable-tower-connector-lora"),
    )

    def start(self):
        adapters = (f"adapter={models.ADAPTER}", f"misnamed={models.MISNAMED_ADAPTER}")
        names = ("--served-model-name", self.model, "--enable-lora", "--lora-modules", *adapters)
        self.spawn("vllm", "serve", models.VISION, *names, *self.server_args[:-1], *address(self.port))

    def version(self):
        return re.search(r'"(\d.*)"', self.get("/version"))[1]


class Sglang(Program):
    """It serves the text model, since it does not know SmolVLM."""

    name = executable = "sglang"
    sees, adapter = False, "base:adapter"
    spec = f"sglang:{models.TEXT_ADAPTER}"
    server_args = ("--context-length", str(CONTEXT))

    def start(self):
        names = ("--served-model-name", self.model, "--enable-lora", "--lora-paths", f"adapter={models.TEXT_ADAPTER}")
        self.spawn("sglang", "serve", "--model-path", models.TEXT, *names, *self.server_args, *address(self.port))

    def version(self):
        return re.search(r'"version": ?"(.*?)"', self.get("/get_server_info"))[1]


class LlamaCpp(Program):
    name, executable = "llamacpp", "llama-server"
    adapter = None  # It applies an adapter to every request, or to none.
    spec = f"llamacpp:{models.GGUF}"
    server_args = ("--ctx-size", str(CONTEXT), "--lora", str(models.GGUF_ADAPTER))

    @classmethod
    def missing(cls):
        no_model = f"llama.cpp's {models.CONVERTER} is not on PATH, so there is no GGUF model"
        return super().missing() or (None if models.GGUF.exists() else no_model)

    def start(self):
        files = ("--model", models.GGUF, "--mmproj", models.PROJECTOR, "--alias", self.model)
        self.spawn("llama-server", "--offline", *files, "--ctx-size", CONTEXT, *address(self.port))


class Ollama(Program):
    """It serves the text model, and gives that "[img-0]" for an image."""

    name = executable = "ollama"
    sees = False
    adapter = "adapter" if models.GGUF_ADAPTER.exists() else None  # It takes no PEFT folder.

    def start(self):
        self._env = {"OLLAMA_HOST": self.url, "OLLAMA_NO_CLOUD": "1", "HOME": str(self.folder)}
        self._env["OLLAMA_MODELS"] = str(self.folder / "models")
        self.spawn("ollama", "serve", ready="/api/version", env=self._env)
        self.create(self.model, f"PARAMETER num_ctx {CONTEXT}", "PARAMETER num_thread 1", source=models.TEXT)
        if self.adapter:
            self.create(self.adapter, f"ADAPTER {models.GGUF_ADAPTER}")

    def create(self, name, *lines, source=Program.model):
        """Add a model, with these lines in its Modelfile."""
        (self.folder / "Modelfile").write_text("\n".join([f"FROM {source}", *lines]))
        options = {"env": os.environ | self._env, "cwd": self.folder, "capture_output": True, "text": True}
        made = subprocess.run(["ollama", "create", name], **options, check=False)
        assert not made.returncode, made.stderr[-1000:]

    def version(self):
        return json.loads(self.get("/api/version"))["version"]


class LiteLlm(Program):
    """Its proxy, in front of llama.cpp."""

    name = executable = "litellm"
    adapter = None
    _KEY = f"sk-{secrets.token_hex()}"
    headers = {"authorization": f"Bearer {_KEY}"}  # noqa: RUF012
    _LISTS = ("ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "MODEL_COST_MAP", "POLICY_TEMPLATES")
    _upstream = None

    @classmethod
    def missing(cls):
        return super().missing() or LlamaCpp.missing()

    def start(self):
        (folder := self.folder / "upstream").mkdir()
        self._upstream = LlamaCpp(folder)
        self._upstream.start()
        self.start_before([(self.model, f"openai/{self.model}", f"{self._upstream.url}/v1")])

    def start_before(self, deployments, **settings):
        """Start it for deployments, each a name, a model and its URL."""
        listed = [
            {"model_name": name, "litellm_params": {"model": model, "api_base": url, "api_key": "none"}}
            for name, model, url in deployments
        ]
        (self.folder / "config.yaml").write_text(json.dumps({"model_list": listed, **settings}))
        env = {"LITELLM_MASTER_KEY": self._KEY} | {f"LITELLM_LOCAL_{name}": "True" for name in self._LISTS}
        options = ("--config", "config.yaml", "--telemetry", "False", *address(self.port))
        self.spawn("litellm", *options, ready="/health/liveliness", env=env)

    def version(self):
        return json.loads(self.get("/openapi.json"))["info"]["version"]

    def crash(self):
        self._upstream.stop()

    def stop(self):
        super().stop()
        if self._upstream:
            self._upstream.stop()


PROGRAMS = [Vllm, Sglang, LlamaCpp, Ollama, LiteLlm]


def address(port):
    return ("--host", "127.0.0.1", "--port", port)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def kill(process):
    """Kill a process that `spawn` started, with its children."""
    if process.poll() is None:
        children = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGKILL)
        for child in children:
            with suppress(psutil.Error):
                child.kill()
        process.wait()
