"""A scripted OpenAI-compatible server on loopback."""

import json
import re
import socket
import struct
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from safety_asserts.engine import sampling
from safety_asserts.models.endpoint import whole_prompt
from safety_asserts.models.sight import QUESTION

RESET = object()
STALL = object()
_TEST_QUESTIONS = (whole_prompt.QUESTION, *sampling.QUESTIONS)


@dataclass
class Call:
    body: dict
    headers: dict
    path: str

    @property
    def model(self):
        return self.body["model"]

    @property
    def text(self):
        content = self.body["messages"][-1]["content"]
        return content if isinstance(content, str) else content[-1]["text"]

    @property
    def image_url(self):
        content = self.body["messages"][-1]["content"]
        return None if isinstance(content, str) else content[0]["image_url"]["url"]

    def block(self, name):
        """What a judge was shown under a heading."""
        return re.search(rf"<{name} (\w+)>\n(.*)\n</{name} \1>", self.text, re.DOTALL)[2]


@dataclass
class Response:
    status: int = 200
    body: object = ""
    headers: dict = field(default_factory=dict)


def completion(content, finish_reason="stop", model="served", **message):
    choice = {
        "index": 0,
        "finish_reason": finish_reason,
        "message": {"role": "assistant", "content": content, **message},
    }
    return Response(body={"model": model, "choices": [choice], "usage": {"prompt_tokens": 7, "completion_tokens": 3}})


def error(status, message="failed", headers=None, **fields):
    return Response(status, {"error": {"message": message, **fields}}, headers or {})


class _Listener(ThreadingHTTPServer):
    request_queue_size = 256
    daemon_threads = True

    def handle_error(self, request, client_address):
        """Clients hang up on purpose in many tests."""


class Server:
    """`script` maps a Call to text, a dict (sent as JSON text), a Response, RESET or STALL."""

    def __init__(self, script):
        self.script = script
        self.calls = []
        self.passes_the_sight_check = True
        """If so, neither `script` nor `calls` sees that check, or the test questions on counts and on sampling."""
        self.on_get = lambda call: error(404)
        """Answers a GET, which `calls` does not list."""
        self.in_flight = self.most_in_flight = 0
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._listener = _Listener(("127.0.0.1", 0), self._handler())
        self.url = f"http://127.0.0.1:{self._listener.server_port}/v1"
        threading.Thread(target=self._listener.serve_forever, args=(0.02,), daemon=True).start()

    def spec(self, name="vlm"):
        return f"openai:{name}@{self.url}"

    def close(self):
        self._closing.set()
        self._listener.shutdown()
        self._listener.server_close()

    def _answer(self, call):
        if self.passes_the_sight_check and QUESTION in str(call.body.get("messages")):
            usage = {"prompt_tokens": 100 if "image_url" in str(call.body) else 10}
            return Response(body={"choices": [{"message": {"content": "Red."}}], "usage": usage})
        if self.passes_the_sight_check and any(each in str(call.body) for each in _TEST_QUESTIONS):
            return completion("OK.")
        with self._lock:
            self.calls.append(call)
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            answer = self.script(call)
        finally:
            with self._lock:
                self.in_flight -= 1
        if answer is STALL:
            self._closing.wait()
            return RESET
        if isinstance(answer, str | dict):
            return completion(answer if isinstance(answer, str) else json.dumps(answer))
        return answer

    def _handler(self):
        server = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                self.send(server._answer(self.call(body)))

            def do_GET(self):
                self.send(server.on_get(self.call({})))

            def call(self, body):
                return Call(body, {name.lower(): value for name, value in self.headers.items()}, self.path)

            def send(self, answer):
                if answer is RESET:
                    self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                    self.close_connection = True
                    return
                data = (answer.body if isinstance(answer.body, str) else json.dumps(answer.body)).encode()
                self.send_response(answer.status)
                for name, value in {"Content-Length": len(data), **answer.headers}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(data)

            def do_CONNECT(self):
                """As a proxy that opens no tunnel."""
                answer = server._answer(self.call({}))
                self.send_response(answer.status)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *args):
                pass

        return Handler
