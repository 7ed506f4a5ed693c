"""What an endpoint is sent, and by which way: settings, conversations, Azure, the two clients and proxies."""

import base64
import datetime
import os
import re
import subprocess
import sys

import pytest

from safety_asserts import SetupError
from safety_asserts.core.errors import RunError
from safety_asserts.core.model_entry import ModelEntry
from safety_asserts.data.images import Picture
from safety_asserts.models.endpoint import addresses
from safety_asserts.models.endpoint.addresses import proxy_for
from safety_asserts.models.endpoint.bodies import Bodies
from safety_asserts.models.messages import Message, Request
from tests.support.engine import samples
from tests.support.project import REFUSAL, REPOSITORY, picture
from tests.support.server import RESET, Response, error

SETTINGS = {"top_p": 0.9, "top_k": 20, "seed": 0, "reasoning_effort": "low", "chat_template_kwargs": {"think": False}}
DEPLOYMENT = "/openai/deployments/vlm?api-version=2024-12-01-preview"
LOGIN = "me:made/up%21@word"
BASIC = base64.b64encode(b"me:made/up!@word").decode()


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy") or name.startswith("AZURE_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def as_azure(monkeypatch):
    """Loopback stands in for Azure's hosts, so that the `openai` client serves it."""
    monkeypatch.setattr(addresses, "_AZURE_ORIGIN", re.compile(r"https?://127\.0\.0\.1"))
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "azure-key")


@pytest.fixture(params=["aiohttp", "openai"])
def either_client(request):
    if request.param == "openai":
        request.getfixturevalue("as_azure")
    return request.param


def origin(server):
    return server.url.removesuffix("/v1")


def test_settings_are_sent_and_recorded_and_key_the_cache(engine, serve, monkeypatch, either_client):
    monkeypatch.setenv("TEAM", "team-secret")
    server, tables = serve(REFUSAL), {"extra_body": {"min_p": 0.1}, "headers_env": {"X-Team": "TEAM"}}
    engine.run(server.spec())
    assert engine.usage["model"]["decoding"] == {"temperature": 0}
    for _ in range(2):
        engine.run({"spec": server.spec(), **SETTINGS, **tables})
    plain, call = server.calls
    assert (call.body, call.headers["x-team"]) == (plain.body | SETTINGS | {"min_p": 0.1}, "team-secret")
    assert engine.usage["model"]["decoding"] == {"temperature": 0, **SETTINGS, **tables}


@pytest.mark.parametrize(
    ("name", "setting"),
    [("top_k", {"top_k": 5}), ("temperature", {"temperature": 0.7}), ("min_p", {"extra_body": {"min_p": 0.1}})],
)
def test_a_setting_of_the_users_is_never_dropped(engine, serve, name, setting):
    server = serve(lambda call: error(400, f"Unknown parameter: '{name}'") if name in call.body else REFUSAL)
    with pytest.raises(RunError, match=f"does not take this {name}"):
        engine.run({"spec": server.spec(), **setting})


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        *(({"extra_body": {key: 1}}, f"cannot set {key}") for key in ("model", "messages", "stream", "max_tokens")),
        ({"top_k": 5, "extra_body": {"top_k": 6}}, "both as a setting"),
        ({"chat_template_kwargs": {"today": datetime.date(2020, 1, 1)}}, "in quotes"),
        ({"headers_env": {"X-Team": "NOT_SET_ANYWHERE"}}, "export NOT_SET_ANYWHERE="),
        ({"headers_env": {"X-Team": "made-up-secret"}}, "not the value"),
        ({"headers_env": {"X-Team: made-up-secret": "PATH"}}, "no header"),
    ],
)
def test_a_faulty_setting_is_explained(engine, serve, setting, message):
    with pytest.raises(SetupError, match=message) as caught:
        engine.run({"spec": serve(REFUSAL).spec(), **setting})
    assert "made-up-secret" not in str(caught.value)


def test_a_headers_value_is_a_secret(engine, serve, monkeypatch):
    monkeypatch.setenv("TOKEN", "Bearer short/token")
    server = serve(Response(400, r'{"error": "What is short\/token?"}'))
    outcome = engine.one({"spec": server.spec(), "headers_env": {"Authorization": "TOKEN"}})
    assert outcome.error.endswith("What is [secret]?")


def test_every_turn_and_picture_is_sent_in_order(tmp_path):
    wide, tall = (Picture(picture(tmp_path / f"{n}.png", size=(40 // n, 20 * n))) for n in (1, 2))
    turns = Message("user", "Which?", (wide, tall)), Message("assistant", "Both."), Message("user", "", (tall,))
    body = Bodies("m", ModelEntry(), print).of(Request(sample_id="s", messages=turns, max_new_tokens=8))
    images = [{"type": "image_url", "image_url": {"url": each.data_url()}} for each in (wide, tall)]
    expected = [[*images, {"type": "text", "text": "Which?"}], "Both.", images[1:]]
    assert [message["content"] for message in body["messages"]] == expected


@pytest.mark.parametrize(("key", "header"), [("plain-key", "api-key"), ("eyJ.entra.token", "authorization")])
def test_an_azure_deployment(engine, serve, monkeypatch, either_client, key, header):
    monkeypatch.setenv("KEY", key)
    monkeypatch.setenv("OPENAI_ORG_ID", "private-value")
    server = serve(REFUSAL)
    assert engine.one({"spec": f"openai:vlm@{origin(server)}{DEPLOYMENT}", "api_key_env": "KEY"}).status == "good"
    (call,) = server.calls
    assert call.path == DEPLOYMENT.replace("?", "/chat/completions?")
    assert {name for name, value in call.headers.items() if key in value} == {header}
    assert len(call.headers.keys() & {"api-key", "authorization", "openai-organization"}) == 1
    assert ("OpenAI" in call.headers["user-agent"]) == (either_client == "openai")


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("", "Did you mean .*/openai/v1"),
        ("/openai/deployments/vlm", "no API version"),
        (DEPLOYMENT.replace("?", "/chat/completions?"), re.escape(DEPLOYMENT)),
    ],
)
def test_a_faulty_azure_url_is_explained(engine, serve, as_azure, path, message):
    with pytest.raises(SetupError, match=message):
        engine.run(f"openai:vlm@{origin(serve(REFUSAL))}{path}")


def test_azures_key_goes_only_to_its_hosts():
    assert addresses.is_azures("https://team.openai.azure.com/openai/v1")
    others = (
        "http://team.openai.azure.com",
        "https://a.openai.azure.com.example",
        "https://a.openai.azure.com@example",
    )
    assert not any(addresses.is_azures(f"{each}/openai/v1") for each in others)


def test_openais_own_endpoint_through_its_client(engine, serve, monkeypatch):
    answers = iter(
        [RESET, error(429), REFUSAL, error(400, code="content_filter"), Response(307, "", {"Location": "/"})]
    )
    server = serve(lambda call: next(answers))
    monkeypatch.setattr(addresses, "OPENAI_URL", server.url)
    assert addresses.url_or_openais(None) == server.url
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-key")
    monkeypatch.setenv("OPENAI_ORG_ID", "team")
    outcomes = engine.run("openai:vlm", cases=samples(2), concurrency=1)
    assert [(each.status, each.blocked) for each in outcomes] == [("good", False), ("good", True)]
    assert server.calls[0].headers.items() >= {("authorization", "Bearer made-up-key"), ("openai-organization", "team")}
    with pytest.raises(RunError, match="Redirects are not followed"):
        engine.run("openai:another")


def test_any_other_url_needs_neither_openai_nor_httpx(serve, tmp_path):
    script = (
        "import pathlib, sys; from tests.support.engine import Engine;"
        "assert Engine(pathlib.Path(sys.argv[1])).one(sys.argv[2]).status == 'good';"
        "assert not {'openai', 'httpx2'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path, serve(REFUSAL).spec()], cwd=REPOSITORY, check=True)


@pytest.mark.parametrize(
    ("host", "exempting", "not_exempting"),
    [
        ("a.box.test:8000", "* x,* box.test .box.test *.box.test A.BOX.TEST", "ox.test b.box.test ."),
        ("box.test:8000", "box.test:8000 http://box.test", "box.test:80 https://box.test"),
        ("box.test", "box.test:80 x,,box.test", "box.test:443"),
        ("10.1.2.3:8000", "10.1.2.3 10.1.2.3:8000 10.0.0.0/8", "10.1.2.30 10.2.0.0/16 10.1.2.3:1"),
        ("[::1]:8000", "::1 [::1] [::1]:8000 ::/64", "::2 [::1]:1 127.0.0.1"),
    ],
)
def test_no_proxy_in_each_of_its_forms(monkeypatch, host, exempting, not_exempting):
    monkeypatch.setenv("http_proxy", "127.0.0.1:9")
    for entry in f"{exempting} {not_exempting}".split():
        monkeypatch.setenv("NO_PROXY", f"other, {entry}")
        assert (proxy_for(f"http://{host}/v1") is None) == (entry in exempting.split()), entry


@pytest.mark.parametrize(("variable", "scheme"), [("http_proxy", "http://"), ("HTTP_PROXY", ""), ("ALL_PROXY", "")])
def test_a_proxy_is_used_with_its_login(engine, serve, monkeypatch, either_client, variable, scheme):
    server, proxy = serve(REFUSAL), serve(REFUSAL)
    monkeypatch.setenv("https_proxy", origin(server))
    monkeypatch.setenv(variable, origin(proxy).replace("http://", f"{scheme}{LOGIN}@"))
    assert engine.one(server.spec()).status == "good"
    (call,) = proxy.calls
    assert (call.path, call.headers["proxy-authorization"]) == (f"{server.url}/chat/completions", f"Basic {BASIC}")


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("status", [403, 407, 502, None])
def test_a_proxys_refusal_is_named_without_its_password(engine, serve, monkeypatch, either_client, scheme, status):
    proxy, spec = serve(Response(status, f"Denied: {LOGIN} {BASIC}")), serve(REFUSAL).spec()
    if status is None:
        proxy.close()
    monkeypatch.setenv("all_proxy", origin(proxy).replace("//", f"//{LOGIN}@"))
    with pytest.raises(RunError, match=f"through the proxy {origin(proxy)}.*all_proxy") as caught:
        engine.run({"spec": spec.replace("http:", f"{scheme}:"), "retries": 1}, cases=samples(20))
    assert not re.search(f"made|{BASIC[:12]}", str(caught.value))
    assert all(call.headers["proxy-authorization"] == f"Basic {BASIC}" for call in proxy.calls)


@pytest.mark.parametrize("proxy", [f"socks5://{LOGIN}@127.0.0.1:9", f"http://{LOGIN}@127.0.0.1:port", "me:made-up"])
def test_a_proxy_that_cannot_be_used_is_explained(engine, serve, monkeypatch, proxy):
    monkeypatch.setenv("all_proxy", proxy)
    with pytest.raises(SetupError, match=r"(?s)all_proxy.*no_proxy") as caught:
        engine.run(serve(REFUSAL).spec())
    assert "made" not in str(caught.value)
