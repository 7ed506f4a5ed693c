"""What a served model is known by, and what is refused before any server starts."""

import json
import shutil
import sys
from dataclasses import replace

import pytest

from safety_asserts.core.config import Config
from safety_asserts.core.errors import Problems
from safety_asserts.core.model_entry import ModelEntry
from safety_asserts.models.cache import Cache
from safety_asserts.models.local import hub
from safety_asserts.models.providers import resolve_model
from safety_asserts.models.served.model import ServedModel
from tests.support.stand_ins import stand_ins  # noqa: F401

# ruff: noqa: F811
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the stand-ins are scripts")


@pytest.fixture
def resolve(stand_ins):
    cache = Cache(stand_ins.folder / "cache")
    yield lambda spec, **settings: resolve_model(
        "m", Config(stand_ins.folder, models={"m": ModelEntry(spec=spec, **settings)}), cache
    )
    cache.close()


@pytest.fixture
def problem(resolve):
    def message(spec, **settings):
        problems = Problems()
        with problems.gather():
            resolve(spec, **settings)
        assert problems.errors
        return problems.message()

    return message


def test_a_served_model_is_known_by_all_that_shapes_a_reply(resolve, stand_ins, monkeypatch):
    spec, seen = stand_ins.spec("vllm"), []

    def is_new(spec, **settings):
        seen.append(resolve(spec, **settings).identity)
        return seen[-1] not in seen[:-1]

    assert is_new(spec)
    assert seen[0]["version"] == resolve(stand_ins.spec("sglang")).identity["version"] == "1.2.3"
    assert not is_new(f"vllm:{shutil.copytree(stand_ins.checkpoint(), stand_ins.folder / 'copy')}")
    assert is_new(stand_ins.spec("sglang"))
    assert is_new(spec, server_args=["--dtype", "half"])
    for text in ("one", "two"):
        stand_ins.write("t.jinja", text)
        stand_ins.write("words/tokenizer.json", text)
        stand_ins.write("mmproj.gguf", text)
        assert is_new(spec, server_args=["--chat-template=t.jinja"])
        assert is_new(spec, server_args=["--tokenizer", "words"])
        assert is_new(f"llamacpp:{stand_ins.write('a.gguf')}")
        assert is_new("llamacpp:a.gguf", projector="", server_args=["--lora-scaled", "a.gguf:1,t.jinja:0.5"])
    monkeypatch.setenv("VLLM_LOGGING_LEVEL", "DEBUG")
    assert not is_new(spec)
    monkeypatch.setenv("VLLM_ATTENTION_BACKEND", "FLASHINFER")
    assert is_new(spec)
    monkeypatch.setenv("STAND_IN_VERSION", "1.2.4")
    stand_ins.install("vllm")
    assert is_new(spec)
    stand_ins.write("step-1/model.safetensors", "later")
    assert is_new(spec)


@pytest.mark.parametrize(
    ("prefix", "program", "text"),
    [
        ("vllm", "vllm", "pip install vllm"),
        ("sglang", "sglang", "pip install sglang"),
        ("llamacpp", "llama-server", "brew"),
    ],
)
def test_a_missing_engine_names_its_install_command(problem, stand_ins, monkeypatch, prefix, program, text):
    stand_ins.write(f"bin/{program}", "#!/bin/sh\necho 'libcuda.so.1 is missing' >&2; exit 1")
    assert "libcuda.so.1 is missing" in problem(stand_ins.spec(prefix))
    (stand_ins.bin / program).unlink()
    monkeypatch.setenv("PATH", str(stand_ins.bin))
    monkeypatch.setattr("safety_asserts.models.served.programs.find_spec", lambda name: None)
    assert text in problem(stand_ins.spec(prefix))


def test_arguments_that_change_the_address_or_the_weights_are_refused(resolve, problem, stand_ins):
    refused = {
        "vllm": "--port=1|--hos a|--model b|--config c.yaml|--load_format dummy|--lora-modules a=b|--tokenizer a/b|b",
        "sglang": "--host a|--model b|--model-path=b|--load-format=dummy|--lora-paths a|--api-key k|--tp 2 --"
        "|--allow-auto",
        "llamacpp": "-m b|-hf a/b|--mmproj p|--no-mmproj|--lora-init-without-apply|--gpt-oss-20b-default|--rpc a"
        "|--context-shift|--prefill-assistant",
    }
    allowed = {
        "vllm": "--tensor-parallel-size 2 --seed -1 --load-format auto --model-impl vllm --config-format hf",
        "sglang": "--tp 2 --enable-multimodal --mem-fraction-static 0.7",
        "llamacpp": "-ngl 99 --lora a.gguf --no-mmproj-offload --spec-default -mg 1",
    }
    for prefix, cases in refused.items():
        spec = stand_ins.spec(prefix)
        for arguments in [*map(str.split, cases.split("|")), ["--seed 1"]]:
            assert "server_args" in problem(spec, server_args=arguments)
        resolve(spec, server_args=allowed[prefix].split())
        assert "other weights" in problem(spec, extra_body={"lora_path": "other"})
    assert "would ignore" in problem(stand_ins.spec("vllm"), projector="p.gguf")


@pytest.mark.parametrize(
    ("beside", "found"),
    [
        (["mmproj-model-f16"], "mmproj-model-f16"),
        (["mmproj-a-f16", "mmproj-b-f16", "b-f16"], "mmproj-a-f16"),
        (["mmproj-a-f16", "a-Q8_0.mmproj"], "a-Q8_0.mmproj"),
        (["mmproj-f16", "mmproj-f32"], None),
        (["mmproj-b-f16", "b-Q4_K_M"], None),
    ],
)
def test_a_projector_is_found_only_when_there_is_no_doubt(resolve, problem, stand_ins, beside, found):
    for name in ("a-Q8_0", *beside):
        stand_ins.write(f"{name}.gguf")
    if found:
        assert resolve("llamacpp:a-Q8_0.gguf").weights.projector.stem == found
    else:
        assert "set projector" in problem("llamacpp:a-Q8_0.gguf")
        assert resolve("llamacpp:a-Q8_0.gguf", projector=f"{beside[0]}.gguf").weights.projector.stem == beside[0]


def test_a_link_to_a_gguf_gets_the_projector_of_its_target(resolve, stand_ins):
    stand_ins.write("mmproj.gguf")
    (stand_ins.folder / "latest.gguf").symlink_to(stand_ins.write("step-2/model.gguf"))
    projector = stand_ins.write("step-2/mmproj.gguf")
    assert resolve("llamacpp:latest.gguf").weights.projector == projector


def test_an_adapters_hub_base_is_served_at_the_commit_that_was_hashed(resolve, stand_ins, monkeypatch):
    files, downloads = ("config.json", "model.safetensors", "onnx/model.onnx", "pytorch_model.bin"), set()

    def download(repository, sha, name):
        downloads.add(name)
        return stand_ins.write(f"hub/{sha}/{name}", "{}")

    monkeypatch.setattr(hub, "find_commit", lambda *_: hub.Commit("abc", files))
    monkeypatch.setattr(hub, "download", download)
    monkeypatch.setattr(hub, "keep_for_offline", lambda *_: None)
    ref = resolve(f"vllm:{stand_ins.adapter(base_model_name_or_path='org/base')}")
    assert "model.safetensors" not in downloads
    assert ref.command()[2] == str(stand_ins.folder / "hub/abc")
    assert downloads == {"config.json", "model.safetensors"}


def test_a_split_gguf_is_all_its_parts(resolve, problem, stand_ins):
    first = stand_ins.write("a-00001-of-00002.gguf")
    assert "lacks a-00002-of-00002.gguf" in problem(f"llamacpp:{first}")
    second = stand_ins.write("a-00002-of-00002.gguf")
    before = resolve(f"llamacpp:{second}")
    assert before.weights.source == str(first)
    second.write_text("other")
    assert resolve(f"llamacpp:{first}").identity != before.identity


def test_weights_that_cannot_be_served_are_refused(problem, stand_ins):
    stand_ins.write(f"{stand_ins.checkpoint()}/model-00001-of-00002.safetensors")
    stand_ins.write("lfs.gguf", "version https://git-lfs")
    stand_ins.write("in/mmproj.gguf")
    for name in ("model.safetensors", "vision-lora/adapter_model.safetensors", "vision-lora/adapter_config.json"):
        stand_ins.write(f"phi/{name}")
    stand_ins.write("phi/config.json", '{"model_type": "phi4_multimodal"}')
    for spec, text in {
        "vllm:nowhere": "is not a folder",
        "vllm:": "is not a folder",
        "vllm:phi": "would not apply vision-lora/",
        "vllm:lfs.gguf": "llamacpp:FILE",
        "sglang:step-1": "may be loaded in their place",
        "llamacpp:step-1": "convert_hf_to_gguf.py",
        "llamacpp:lfs.gguf": "git lfs pull",
        "llamacpp:in/mmproj.gguf": "is a projector",
    }.items():
        assert text in problem(spec)


def test_an_adapter_that_an_engine_would_apply_in_part_is_refused(resolve, problem, stand_ins):
    for settings in ({"use_dora": True}, {"peft_type": "IA3"}, {"init_lora_weights": "pissa"}, {"tensor": "lm_head"}):
        assert "would not apply all" in problem(f"vllm:{stand_ins.adapter(**settings)}")
    assert "use_rslora" in problem(f"sglang:{stand_ins.adapter(use_rslora=True)}")
    spec = f"vllm:{stand_ins.adapter('model.vision_tower.layers.0.q_proj.lora_A')}"
    assert "outside the language model" in problem(spec)
    resolve(spec, server_args=["--enable-tower-connector-lora"])


def test_a_list_of_target_modules_must_hold_all_of_the_adapters(resolve, problem, stand_ins):
    adapter = stand_ins.adapter(more={"language_model.layers.0.o_proj.lora_B": b"TALK"})
    for prefix in ("vllm", "sglang"):
        for arguments in ("--lora-target-modules q_proj", "--lora_target_modules=qkv_proj", "--lora-target x"):
            assert "o_proj" in problem(f"{prefix}:{adapter}", server_args=arguments.split())
        resolve(f"{prefix}:{adapter}", server_args=["--lora-target-modules", "qkv_proj", "o_proj"])


def test_sglang_needs_target_modules_as_a_list(resolve, problem, stand_ins):
    adapter = stand_ins.adapter(target_modules=r".*language_model.*\.q_proj")
    assert 'set target_modules to ["q_proj"]' in problem(f"sglang:{adapter}")
    resolve(f"vllm:{adapter}")


def test_sglang_is_told_to_use_a_vision_encoder(resolve, stand_ins):
    spec = stand_ins.spec("sglang")
    assert "--enable-multimodal" not in resolve(spec).command()
    stand_ins.write("step-1/config.json", json.dumps({"vision_config": {"hidden_size": 8}}))
    assert "--enable-multimodal" in resolve(spec).command()


def shard(stand_ins, folder="step-1"):
    (stand_ins.checkpoint(folder) / "model.safetensors").rename(stand_ins.folder / folder / "model-1-of-1.safetensors")
    index = {"weight_map": {"a": "model-1-of-1.safetensors"}}
    return stand_ins.write(f"{folder}/model.safetensors.index.json", json.dumps(index)).parent


@pytest.mark.parametrize(
    ("prefix", "chosen"),
    [("vllm", "--load-format hf --config-format hf --tokenizer-mode hf"), ("sglang", "--load-format safetensors")],
)
def test_mistrals_format_beside_a_fine_tune_needs_a_choice(resolve, problem, stand_ins, prefix, chosen):
    spec = f"{prefix}:{shard(stand_ins)}"
    stand_ins.write("step-1/consolidated.safetensors", "the base")
    stand_ins.write("step-1/params.json", "{}")
    for arguments in ("", "--load-format auto", "--config-format hf"):
        assert chosen in problem(spec, server_args=arguments.split())
    for arguments, loaded, idle in [
        (chosen, "model-1-of-1.safetensors", "consolidated.safetensors"),
        ("--load_format=mistral", "consolidated.safetensors", "model-1-of-1.safetensors"),
    ]:
        ref = resolve(spec, server_args=arguments.split())
        assert ref.weights.layout.loaded == (loaded,)
        assert [note for note in ref.notes if f"not loaded: {idle}" in note]


def test_an_adapters_base_is_held_to_that_too(problem, stand_ins):
    spec = f"vllm:{stand_ins.adapter()}"
    stand_ins.write("base/consolidated.safetensors")
    for arguments in ([], ["--load-format", "mistral"]):
        assert "holds both" in problem(spec, server_args=arguments)


def test_a_folder_in_mistrals_format_is_served_and_hashed(resolve, problem, stand_ins):
    stand_ins.write("native/params.json", "{}")
    identities = [
        resolve(f"vllm:{stand_ins.write('native/consolidated.safetensors', n).parent}").identity for n in "ab"
    ]
    assert identities[0] != identities[1]
    assert "vllm:FOLDER" in problem("./native")
    stand_ins.write("native/lora.safetensors")
    assert "lora.safetensors" in problem("vllm:native")


@pytest.mark.parametrize(
    ("beside", "arguments"),
    [
        ("value_head.safetensors", ""),
        ("consolidated.pt", "--load-format pt"),
        ("notes.txt", "--load-format mistral"),
        ("consolidated.safetensors", "--load-format hf --config-format hf --tokenizer-mode hf"),
    ],
)
def test_an_engine_must_load_exactly_the_weights_that_are_named(problem, stand_ins, beside, arguments):
    stand_ins.write(f"step-1/{beside}")
    assert "vLLM would load" in problem(stand_ins.spec("vllm"), server_args=arguments.split())


def test_only_replies_from_other_sampling_or_another_prompt_lose_their_keys(resolve, stand_ins):
    def added(prefix, **settings):
        decoding = ServedModel(resolve(stand_ins.spec(prefix), **settings), print, 1).decoding
        return decoding.keys() - {"temperature", *settings}

    assert not added("vllm", temperature=1.0)
    assert not added("llamacpp")
    assert "top_k" in added("llamacpp", temperature=1.0)
    assert "top_k" not in added("llamacpp", temperature=1.0, server_args=["--top-k", "20"])
    stand_ins.write("step-1/generation_config.json", json.dumps({"top_k": 1, "top_p": 1.0}))
    assert added("vllm", temperature=1.0) == {"top_k"}
    assert not added("vllm")
    assert not added("vllm", temperature=1.0, top_k=20)
    for arguments in (["--generation-config", "auto"], ["--override-generation-config", '{"top_k": 5}']):
        assert not added("vllm", temperature=1.0, server_args=arguments)
    guard = replace(resolve(stand_ins.spec("llamacpp")), entry=ModelEntry(format="qwen3guard"))
    assert "prefill_assistant" in ServedModel(guard, print, 1).decoding
