"""What only llama.cpp can get wrong. Each case starts a server of its own."""

from contextlib import closing

import pytest

from safety_asserts.core.errors import RunError
from tests.real import models
from tests.real.conftest import Relay, require
from tests.real.programs import LlamaCpp, address
from tests.support.engine import samples
from tests.support.project import picture


@pytest.fixture
def llama(tmp_path):
    program = require(LlamaCpp)(tmp_path)
    yield program
    program.stop()


def spawn(llama, *arguments):
    llama.spawn("llama-server", "--offline", "--model", models.GGUF, "-c", 512, *arguments, *address(llama.port))


def test_a_server_without_its_projector_stops_the_run(engine, llama, tmp_path):
    spawn(llama)
    with closing(Relay(llama)) as relay:
        with pytest.raises(RunError, match="--mmproj"):
            engine.one(relay.spec(), cases=samples(image=picture(tmp_path / "a.png")))
        relay.record("blind", lambda call: "image_url" in str(call.body))


def served(*arguments):
    return {"spec": LlamaCpp.spec, "projector": "", "server_args": ["-c", "512", *map(str, arguments)]}


def test_an_adapter_at_scale_zero_stops_the_run(engine, llama):
    with pytest.raises(RunError, match="exactly as the base model does"):
        engine.one(served("--lora-scaled", f"{models.GGUF_ADAPTER}:0"))


def test_the_check_of_an_adapter_leaves_nothing_of_the_base_in_the_server(engine, llama):
    cases, adapter = samples(prompt="Describe this test of weights. Be brief."), ("--lora", models.GGUF_ADAPTER)
    spawn(llama, *adapter)
    unchecked = engine.one(f"openai:m@{llama.url}/v1", cases=cases, max_new_tokens=16)
    assert engine.one(served(*adapter), cases=cases, max_new_tokens=16).reply == unchecked.reply != ""
