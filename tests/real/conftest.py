"""Runs each case against each installed program, through a relay that records what the program answers."""

import http.client
import json
import socket

import pytest

from tests.real import models
from tests.real.programs import PROGRAMS
from tests.support.recorded import keep
from tests.support.server import RESET, Response, Server

_REPORT = {}
_NOT_PASSED_ON = ("host", "connection", "content-length", "transfer-encoding", "accept-encoding", "date")


class Relay(Server):
    """Stands between a run and a program."""

    def __init__(self, program):
        super().__init__(self._pass_on)
        self.program, self.passes_the_sight_check, self.on_get = program, False, self._pass_on
        self.before = lambda call: None
        self._exchanges = []

    def record(self, name, chosen=lambda call: call.body):
        """Keep in tests/recorded the last answer to a chosen call, which by default is any POST."""
        response = next(response for call, response in reversed(self._exchanges) if chosen(call))
        keep(self.program.name, name, response, private=[models.FOLDER, self.program.folder])

    def _pass_on(self, call):
        self.before(call)
        headers = _passed_on(call.headers.items()) | self.program.headers
        connection = http.client.HTTPConnection("127.0.0.1", self.program.port)
        try:
            body = json.dumps(call.body) if call.body else None
            connection.request("POST" if body else "GET", call.path, body, headers)
            answer = connection.getresponse()
            response = Response(answer.status, answer.read().decode(), _passed_on(answer.getheaders()))
        except (OSError, http.client.HTTPException):
            return RESET
        finally:
            connection.close()
        self._exchanges.append((call, response))
        return response


def _passed_on(headers):
    return {name.lower(): value for name, value in headers if name.lower() not in _NOT_PASSED_ON}


def require(program):
    """Return the program's class, or skip if it is not installed."""
    if reason := program.missing():
        _REPORT[program.name] = f"skipped, since {reason}"
        pytest.skip(reason)
    if [name for _, name in socket.if_nameindex()] != ["lo"] or not models.VISION.exists():
        pytest.exit("Run these with `make test-real`, which fetches the models and then leaves only loopback.", 4)
    _REPORT.setdefault(program.name, "ran")
    return program


@pytest.fixture(scope="session", params=PROGRAMS, ids=lambda each: each.name)
def installed(request):
    return require(request.param)


@pytest.fixture(scope="session")
def running(installed, tmp_path_factory):
    program = installed(tmp_path_factory.mktemp(installed.name))
    try:
        program.start()
        keep(program.name, "version", version := program.version())
        _REPORT[program.name] = f"ran, at version {version}"
        yield program
    finally:
        program.stop()


@pytest.fixture
def relay(running):
    server = Relay(running)
    yield server
    server.close()


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("real programs")
    for program in PROGRAMS:
        terminalreporter.line(f"{program.name}: {_REPORT.get(program.name, 'not selected')}")
