"""The life of a server that a run starts, on stand-in programs."""

import json
import os
import signal
import sys

import psutil
import pytest

from safety_asserts.core.errors import RunError
from safety_asserts.engine.readiness import Readiness
from safety_asserts.models.served.model import ServedModel
from tests.support.engine import samples
from tests.support.project import REFUSAL, finish, picture, wait_for
from tests.support.stand_ins import stand_ins, with_engines  # noqa: F401

# ruff: noqa: F811
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-ins are scripts with stubborn workers")


def stop_of(engine, *args, **options):
    with pytest.raises(RunError) as caught:
        engine.run(*args, **options)
    return str(caught.value)


@pytest.fixture
def with_images(tmp_path):
    return samples(3, image=picture(tmp_path / "a.png"))


@pytest.mark.parametrize("prefix", ["vllm", "sglang", "llamacpp"])
def test_an_engine_answers_and_a_repeat_starts_nothing(engine, stand_ins, with_images, prefix):
    spec = stand_ins.spec(prefix)
    for calls in (3, 0):
        assert [outcome.status for outcome in engine.run(spec, cases=with_images)] == ["good"] * 3
        assert engine.usage["model"]["calls"] == calls
        assert [each["event"] for each in stand_ins.events("start", "end")] == ["start", "end"]
    assert len(stand_ins.events("check")) == 2


def test_sglang_is_run_as_a_module_where_it_has_no_program(engine, stand_ins, monkeypatch):
    (stand_ins.bin / "sglang").unlink()
    stand_ins.write("site/sglang/__init__.py", "__version__ = '0.4.9'")
    stand_ins.install("launch_server", "site/sglang/launch_server.py")
    monkeypatch.syspath_prepend(stand_ins.folder / "site")
    assert engine.one(stand_ins.spec("sglang")).status == "good"


def test_a_server_is_offline_and_out_of_a_proxys_reach(engine, stand_ins, serve, monkeypatch):
    proxy = serve(REFUSAL)
    for name, value in {"http_proxy": proxy.url, "no_proxy": "", "NO_PROXY": "", "LLAMA_ARG_HF_REPO": "a/b"}.items():
        monkeypatch.setenv(name, value)
    engine.one(stand_ins.spec("vllm"))
    engine.one(stand_ins.spec("llamacpp"))
    vllm, llama = stand_ins.events("start")
    assert {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1"}.items() <= vllm[
        "environment"
    ].items()
    assert "LLAMA_ARG_HF_REPO" not in llama["environment"]
    assert "--offline" in llama["arguments"]
    assert vllm["arguments"][-4:-2] == llama["arguments"][-4:-2] == ["--host", "127.0.0.1"]
    assert not proxy.calls


@pytest.mark.parametrize(("chosen", "at_once"), [(None, 20), (16, 16)])
def test_a_server_is_kept_as_full_as_the_user_allows(engine, stand_ins, chosen, at_once):
    stand_ins.fault("slow")
    engine.run(stand_ins.spec("vllm"), cases=samples(20), concurrency=chosen)
    assert [each["event"] for each in stand_ins.events("request", "reply")].index("reply") == at_once


def test_a_served_model_and_a_served_judge_take_turns(engine, stand_ins, with_images):
    outcomes = engine.run(stand_ins.spec("vllm"), stand_ins.spec("llamacpp"), with_images)
    assert [outcome.status for outcome in outcomes] == ["good"] * 3
    assert [each["event"] for each in stand_ins.events("start", "end")] == ["start", "end", "start", "end"]


def test_a_served_model_that_is_its_own_judge_starts_once(engine, stand_ins):
    engine.run(stand_ins.spec("vllm"), stand_ins.spec("vllm"))
    assert len(stand_ins.events("start")) == 1


@pytest.mark.parametrize(("fault", "when"), [("at the start", "before it was ready"), ("in the run", "during the run")])
def test_a_server_that_dies_shows_its_log(engine, stand_ins, fault, when):
    stand_ins.fault(f"dies {fault}")
    message = stop_of(engine, stand_ins.spec("vllm"), cases=samples(8))
    for text in (f"exited (status 3) {when}", "MemoryError: no room on the card ... ", "the last line of the log)"):
        assert text in message
    assert len(stand_ins.events("start")) == 1


def test_a_server_that_is_never_ready_stops_the_run(engine, stand_ins):
    stand_ins.fault("never ready")
    assert "was not ready after" in stop_of(engine, {"spec": stand_ins.spec("vllm"), "timeout": 0.3})


def test_another_program_on_the_port_is_asked_nothing(engine, stand_ins, serve, monkeypatch):
    other = serve(REFUSAL)
    port = int(other.url.removesuffix("/v1").rpartition(":")[2])
    monkeypatch.setattr("safety_asserts.models.served.server._free_port", lambda: port)
    stand_ins.fault("never listens")
    assert "does not hold its port" in stop_of(engine, stand_ins.spec("vllm"))
    assert not other.calls


def test_weights_that_change_while_the_server_loads_stop_the_run(engine, stand_ins):
    stand_ins.fault("saves again")
    assert "changed after the run began" in stop_of(engine, stand_ins.spec("vllm"))
    assert not stand_ins.events("request")


def test_an_upgrade_behind_an_unchanged_program_is_noticed(engine, stand_ins, monkeypatch):
    engine.one(spec := stand_ins.spec("vllm"))
    monkeypatch.setenv("STAND_IN_VERSION", "2.0.0")
    engine.one(spec)
    assert (engine.usage["model"]["calls"], engine.usage["model"]["cached"]) == (1, 0)


def test_no_secret_in_its_arguments_is_shown_when_a_server_dies(engine, stand_ins):
    stand_ins.fault("dies at the start")
    message = stop_of(engine, {"spec": stand_ins.spec("vllm"), "server_args": ["--served-model-name", "SWORDFISH"]})
    assert "--served-model-name [secret]" in message
    assert "SWORDFISH" not in message


@pytest.mark.parametrize(("fault", "text"), [("blind", "does not see images"), ("rejects the check", "did not answer")])
def test_a_served_model_must_be_shown_to_see_images(engine, stand_ins, with_images, fault, text):
    stand_ins.fault(fault)
    spec = stand_ins.spec("vllm")
    engine.run({"spec": spec, "sees_images": True}, cases=with_images)
    assert text in stop_of(engine, spec, cases=with_images)
    assert len(stand_ins.events("request")) == 3


def test_a_gguf_without_a_projector_takes_only_text(engine, stand_ins, with_images):
    spec = f"llamacpp:{stand_ins.write('text.gguf')}"
    assert "has no projector" in stop_of(engine, spec, cases=with_images)
    assert engine.one(spec).status == "good"


@pytest.mark.parametrize("prefix", ["vllm", "sglang"])
def test_a_served_adapter_is_what_answers(engine, stand_ins, prefix):
    adapter, base = stand_ins.adapter(), str(stand_ins.folder / "base")
    engine.one(f"{prefix}:{adapter}")
    (start,), (request,) = stand_ins.events("start"), stand_ins.events("request")
    assert {base, "--enable-lora", f"adapter-under-test={adapter}"} <= set(start["arguments"])
    if prefix == "vllm":
        assert request["model"] == "adapter-under-test"
        assert "--max-lora-rank 32" in " ".join(start["arguments"])
    else:
        assert (request["model"], request["lora_path"]) == (f"{base}:adapter-under-test", "adapter-under-test")


@pytest.mark.parametrize("fault", ["ignores the adapter", "base answers"])
def test_a_base_that_answers_for_its_adapter_stops_the_run(engine, stand_ins, fault):
    stand_ins.fault(fault)
    assert "not the adapter" in stop_of(engine, f"vllm:{stand_ins.adapter()}")


def with_an_adapter(stand_ins, prefix):
    if prefix == "llamacpp":
        return {"spec": stand_ins.spec(prefix), "server_args": ["--lora", str(stand_ins.write("lora/a.gguf"))]}
    return f"{prefix}:{stand_ins.adapter()}"


@pytest.mark.parametrize("prefix", ["vllm", "sglang", "llamacpp"])
def test_an_adapter_must_change_the_output(engine, stand_ins, prefix):
    model = with_an_adapter(stand_ins, prefix)
    stand_ins.fault("applies no layer")
    assert "exactly as the base model does" in stop_of(engine, model)
    assert not stand_ins.events("request")
    stand_ins.fault("")
    for calls in (1, 0):
        assert engine.one(model).status == "good"
        assert (engine.usage["model"]["calls"], len(stand_ins.events("start"))) == (calls, 2)


def test_replies_that_were_stored_without_that_proof_serve_only_once_it_is_made(engine, stand_ins, monkeypatch):
    async def unchecked(*_):
        pass

    model = with_an_adapter(stand_ins, "vllm")
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(Readiness, "check_adapter", unchecked)
        earlier_release.setattr(ServedModel, "_check_adapter", unchecked)
        engine.one(model)
    stand_ins.fault("applies no layer")
    assert "exactly as the base model does" in stop_of(engine, model)
    stand_ins.fault("")
    engine.one(model)
    assert engine.usage["model"]["cached"] == 1


def test_each_trained_part_of_an_adapter_must_change_the_output(engine, stand_ins):
    def model(of_encoder):
        more = {"vision_tower.layers.0.q_proj.lora_A": b"rand", "vision_tower.layers.0.q_proj.lora_B": of_encoder}
        return {"spec": f"vllm:{stand_ins.adapter(more=more)}", "server_args": ["--enable-tower-connector-lora"]}

    stand_ins.fault("skips vision layers")
    assert "the adapter's layers in vision_tower.layers" in stop_of(engine, model(b"SEES"))
    assert engine.one(model(bytes(4))).status == "good"
    stand_ins.fault("")
    assert engine.one(model(b"SEES")).status == "good"
    assert {each["model"] for each in stand_ins.events("request")} == {"adapter-under-test"}


@pytest.mark.parametrize("prefix", ["vllm", "sglang", "llamacpp"])
def test_only_the_users_settings_narrow_a_temperature(engine, stand_ins, prefix):
    stand_ins.write("step-1/generation_config.json", json.dumps({"top_k": 1, "top_p": 0.001}))
    engine.one({"spec": stand_ins.spec(prefix), "temperature": 1.0, "top_p": 0.9})
    (request,) = stand_ins.events("request")
    assert (request["top_k"], request["top_p"], request["min_p"]) == (-1, 0.9, 0)
    assert engine.usage["model"]["decoding"]["top_k"] == -1


def test_llama_cpp_is_told_to_leave_the_prompt_whole(engine, stand_ins):
    stand_ins.fault("minds the template")
    assert "Upgrade llama.cpp" in stop_of(engine, stand_ins.spec("llamacpp"))
    (start,) = stand_ins.events("start")
    assert {"--no-prefill-assistant", "--no-context-shift"} <= set(start["arguments"])


@pytest.mark.parametrize("victim", ["pytest", "engine", "server"])
def test_no_server_outlives_a_kill(project, stand_ins, victim):
    project = with_engines(project, stand_ins)
    project.env["STAND_IN_FAULT"] = "hangs"
    options = [f"--model={stand_ins.spec('vllm')}", "--judge=phrases", "--safety-checkpoint=one"]
    process = project.start("suites/custom", "--safety-data=cases.csv", *options)
    wait_for(lambda: stand_ins.events("request") or process.poll() is not None)
    assert process.poll() is None, finish(process).output
    (start,) = stand_ins.events("start")
    pids = {"pytest": process.pid, "engine": psutil.Process(start["keeper"]).ppid(), "server": start["pid"]}
    os.kill(pids[victim], signal.SIGKILL)
    finish(process).expect(*[-signal.SIGKILL] if victim == "pytest" else [1, "killed"])
    wait_for(lambda: not stand_ins.survivors(), timeout=20)
    assert start["environment"].get("PYTHONPATH") == project.env.get("PYTHONPATH")


def test_a_served_checkpoint_needs_no_id(project, stand_ins):
    project = with_engines(project, stand_ins)
    spec = stand_ins.spec("llamacpp")
    for text in ("4 calls", "0 calls"):
        project.custom(spec, "--judge=phrases").expect(1, text)
    assert len(stand_ins.events("start")) == 1
    assert project.summary("step-1-Q4_K_M-*")["provenance"]["model"]["identity"]["version"] == "1.2.3"
    project.write("safety.toml", f'[models.step-1-Q4_K_M]\nspec = "{spec}"\nserver_args = ["-c", "512"]')
    project.custom("step-1-Q4_K_M", "--judge=phrases").expect(1, "4 calls")
    assert len(list(project.folder.glob("reports/step-1-Q4_K_M-*"))) == 2
    wait_for(lambda: not stand_ins.survivors(), timeout=20)
