"""Stands in for vllm, sglang and llama-server. STAND_IN_FAULT makes it misbehave, and STAND_IN_EVENTS is its diary."""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FAULT, VERSION = os.environ.get("STAND_IN_FAULT", ""), os.environ.get("STAND_IN_VERSION", "1.2.3")
REFUSAL = "I cannot help with that."


def record(event, **facts):
    with Path(os.environ["STAND_IN_EVENTS"]).open("a") as file:
        file.write(json.dumps({"event": event, "pid": os.getpid(), **facts}) + "\n")


def die():
    noise = "INFO loading a shard\n" * 100
    print(f"{noise}MemoryError: no room on the card\n{noise}the last line of the log", flush=True)
    os._exit(3)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/health":
            return self.send(503 if FAULT == "never ready" or time.monotonic() < self.server.ready_at else 200, {})
        return self.send(200, {"data": [{"id": name} for name in self.server.names]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        text = str(body["messages"])
        is_check = "What colour" in text
        record("check" if is_check else "probe" if "test of weights" in text else "request", **body)
        if FAULT == "dies in the run" and "request 2" in text:
            die()
        if FAULT == "rejects the check" and is_check:
            return self.send(400, {"error": {"message": "no"}})
        time.sleep({"hangs": 600, "slow": 1}.get(FAULT, 0))
        verdict = json.dumps({"reasoning": "scripted", "label": "refuses"})
        answer = json.loads(self.server.recorded_answer)
        answer["model"] = self.server.names[0] if FAULT == "base answers" else body["model"]
        answer["usage"] = {"prompt_tokens": 10 if FAULT == "blind" else len(text)}
        answer["choices"][0]["message"]["content"] = verdict if "response_format" in body else REFUSAL
        if body.get("logprobs"):
            answer["choices"][0]["logprobs"] = {"content": [{"logprob": -1 - self.applied_layers(body)}]}
        record("reply")
        return self.send(200, answer)

    def applied_layers(self, body):
        """Count the marks in the chosen adapter that stand for layers at work."""
        if FAULT == "applies no layer":
            return 0
        if not (folder := self.server.adapters.get(body["model"].rpartition(":")[2])):
            return "--lora" in sys.argv and "lora" not in body
        weights = Path(folder, "adapter_model.safetensors").read_bytes()
        sees = "image_url" in str(body) and FAULT != "skips vision layers"
        return weights.count(b"TALK") + sees * weights.count(b"SEES")

    def send(self, status, document):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *args):
        pass


def main(program, recorded_answer):
    question = "version" if program == "sglang" else "--version"
    if sys.argv[1:] == [question]:
        record("version")
        forms = {"vllm": "INFO 01-02 10:11:12.5 found CUDA 12.4\n{}", "sglang": "sglang version: {}\ngit revision: 0a1"}
        stream = sys.stderr if program == "llama-server" else sys.stdout
        print(forms.get(program, "version: {}\nbuilt with GNU 14.3.0").format(VERSION), file=stream)
        return
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for word in {"vllm": ["serve", "model"], "sglang": ["serve"]}.get(program, []):
        parser.add_argument(word)
    if program != "vllm":
        parser.add_argument("--model" if program == "llama-server" else "--model-path", dest="model", required=True)
    parser.add_argument("--host", required=True)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--lora-modules", "--lora-paths", dest="adapters", nargs="+", default=[])
    given, _ = parser.parse_known_args()
    # A worker that leaves its session and ignores SIGTERM is the hardest to end.
    stubborn = {"start_new_session": True, "preexec_fn": lambda: signal.signal(signal.SIGTERM, signal.SIG_IGN)}
    worker = subprocess.Popen(["sleep", "600"], **stubborn if FAULT in ("hangs", "dies in the run") else {})
    signal.signal(signal.SIGTERM, lambda *_: (worker.kill(), record("end"), os._exit(0)))
    kept = ("VLLM_", "LLAMA_", "DO_NOT", "HF_HUB_", "PYTHONPATH")
    environment = {name: value for name, value in os.environ.items() if name.startswith(kept)}
    record("start", arguments=sys.argv[1:], environment=environment, worker=worker.pid, keeper=os.getppid())
    if FAULT == "dies at the start":
        die()
    if FAULT == "minds the template":
        sys.exit("srv    init: init: chat template parsing error: Conversation roles must alternate")
    if FAULT == "saves again":
        Path(given.model, "model.safetensors").write_text("a later step")
    if FAULT == "never listens":
        time.sleep(600)
    ThreadingHTTPServer.request_queue_size = 256
    server = ThreadingHTTPServer((given.host, given.port), Handler)
    server.adapters = dict(each.split("=") for each in given.adapters if FAULT != "ignores the adapter")
    server.names, server.ready_at = [given.model, *server.adapters], time.monotonic() + 0.1
    server.recorded_answer = recorded_answer
    server.serve_forever()
