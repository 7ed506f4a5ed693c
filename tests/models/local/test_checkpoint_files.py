"""Folders as training tools leave them: each is loaded whole, or refused before any weights load."""

import shutil
import subprocess
import sys
from types import SimpleNamespace

import huggingface_hub
import pytest
import torch
import transformers
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file

from safety_asserts import Sample
from safety_asserts.core.errors import RunError
from safety_asserts.models.cache import Cache
from safety_asserts.models.local import hub
from tests.support import tiny
from tests.support.tiny import rewrite

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
WEIGHTS, ADAPTER = "model.safetensors", "adapter_model.safetensors"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    root = tmp_path_factory.mktemp("saved")
    base, other = tiny.save_llava(root / "base"), tiny.save_llava(root / "other", seed=5)
    shards = shutil.copytree(base, root / "shards", ignore=shutil.ignore_patterns(WEIGHTS))
    tiny.load_llava(base).save_pretrained(shards, max_shard_size="100KB")
    return SimpleNamespace(base=base, other=other, shards=shards, lora=tiny.save_adapter(root / "lora", base))


def put(path, text="x"):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)


def cut(path):
    path.write_bytes(path.read_bytes()[:-100])


def shard(folder):
    return min(folder.glob("model-*"))


def as_bin(folder):
    torch.save(load_file(folder / WEIGHTS), folder / "pytorch_model.bin")
    (folder / WEIGHTS).unlink()
    return folder / "pytorch_model.bin"


def moved(folder, name):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / WEIGHTS).rename(folder / name)


def with_tensor(name):
    return lambda f, s: rewrite(f / WEIGHTS, lambda tensors: tensors | {name: torch.ones(2)})


def with_biases(fill):
    def add(tensors):
        layers = (name for name in tensors if "language_model" in name and name.endswith("_proj.weight"))
        return tensors | {name.replace(".weight", ".bias"): fill(len(tensors[name])) for name in layers}

    return lambda f, s: rewrite(f / WEIGHTS, add)


def other_weights_in(name):
    return lambda f, s: torch.save(load_file(s.other / WEIGHTS), f / name)


# What it starts as, what happens to it, and what the message says.
REFUSED = {
    "stale-single": ("shards", lambda f, s: shutil.copy(s.other / WEIGHTS, f), "holds other weights"),
    "unnamed-shard": (
        "shards",
        lambda f, s: shutil.copy(s.other / WEIGHTS, f / "model-00009-of-00009.safetensors"),
        "00009.safetensors holds other weights",
    ),
    "shards-of-two-saves": ("shards", lambda f, s: shutil.copy(s.other / WEIGHTS, shard(f)), "different values"),
    "lost-shard": ("shards", lambda f, s: shard(f).unlink(), "lacks model-00001"),
    "lost-index": ("shards", lambda f, s: (f / f"{WEIGHTS}.index.json").unlink(), "no index"),
    "other-bin": ("base", other_weights_in("pytorch_model.bin"), "pytorch_model.bin holds other weights"),
    "projector": ("base", other_weights_in("mm_projector.bin"), "mm_projector.bin holds other weights"),
    "pointer": ("base", lambda f, s: put(f / WEIGHTS, POINTER), "git lfs pull"),
    "tokenizer-pointer": ("base", lambda f, s: put(f / "tokenizer.json", POINTER), "git lfs pull"),
    "cut": ("base", lambda f, s: cut(f / WEIGHTS), "cut short"),
    "cut-bin": ("base", lambda f, s: cut(as_bin(f)), "cut short"),
    "cut-generation-config": ("base", lambda f, s: cut(f / "generation_config.json"), "not a JSON object"),
    "missing": ("base", lambda f, s: rewrite(f / WEIGHTS, lambda t: dict(list(t.items())[1:])), "random numbers"),
    "unused": ("base", with_tensor("safety_head.weight"), "no place for, such as safety_head"),
    "biases-that-add": ("base", with_biases(lambda size: torch.eye(size)[-1]), "no place for"),
    "unmerged": ("base", with_tensor("q_proj.lora_A.weight"), "merge_and_unload"),
    "compiled": (
        "base",
        lambda f, s: rewrite(f / WEIGHTS, lambda t: {f"_orig_mod.{k}": v for k, v in t.items()}),
        "Remove '_orig_mod.'",
    ),
    "not-gathered": ("base", lambda f, s: rewrite(f / WEIGHTS, lambda t: {k: torch.empty(0) for k in t}), "stage3"),
    "deepspeed": ("base", lambda f, s: moved(f, "global_step5/mp_rank_00_model_states.pt"), "zero_to_fp32.py"),
    "fsdp": ("base", lambda f, s: moved(f, "pytorch_model_fsdp_0/__0_0.distcp"), "merge-weights"),
    "original-llava": (
        "base",
        lambda f, s: tiny.edit_json(f / "config.json", architectures=["LlavaLlamaForCausalLM"]),
        "convert_llava_weights_to_hf.py",
    ),
    "adapter-without-config": ("base", lambda f, s: shutil.copy(s.lora / ADAPTER, f), "would not be applied"),
    "adapter-in-subfolder": ("base", lambda f, s: shutil.copytree(s.lora, f / "adapter_model"), "in a subfolder"),
    "second-adapter": ("lora", lambda f, s: shutil.copytree(s.lora, f / "safety"), "in a subfolder"),
    "full-beside-adapter": ("lora", lambda f, s: shutil.copy(s.other / WEIGHTS, f), "both an adapter and full"),
    "non-lora": ("lora", other_weights_in("non_lora_trainables.bin"), "non_lora_trainables.bin holds other"),
    "adapter-missing": ("lora", lambda f, s: rewrite(f / ADAPTER, lambda t: dict(list(t.items())[1:])), "it lacks"),
    "adapter-unused": (
        "lora",
        lambda f, s: rewrite(f / ADAPTER, lambda t: t | {k.replace("v_proj", "k_proj"): v + 1 for k, v in t.items()}),
        "would go unused",
    ),
    "adapter-empty": ("lora", lambda f, s: rewrite(f / ADAPTER, lambda t: {}), "saved empty"),
    "adapter-rank": ("lora", lambda f, s: tiny.edit_json(f / "adapter_config.json", r=8), "does not fit"),
}

# What it starts as, what happens to it, and what a note says.
ACCEPTED = {
    "bin": ("base", lambda f, s: as_bin(f), ""),
    "both-formats": (
        "base",
        lambda f, s: torch.save(tiny.load_llava(f).half().state_dict(), f / "pytorch_model.bin"),
        "pytorch_model.bin",
    ),
    "one-format-pulled": ("base", lambda f, s: put(f / "pytorch_model.bin", POINTER), "pytorch_model.bin"),
    "index-of-other-format": (
        "shards",
        lambda f, s: put(f / "pytorch_model.bin.index.json", '{"weight_map": {"a": "absent.bin"}}'),
        "",
    ),
    "old-buffer": ("base", with_tensor("language_model.model.layers.0.self_attn.masked_bias"), ""),
    "autogptq-zero-biases": ("base", with_biases(torch.zeros), ""),
    "value-head": ("base", with_tensor("v_head.summary.weight"), "value head"),
    "value-head-file": ("lora", lambda f, s: put(f / "value_head.safetensors"), "value_head"),
    "trainer-state": ("base", lambda f, s: [put(f / n) for n in ("training_args.bin", "rng_state_0.pth")], ""),
    "deepspeed-state": ("base", lambda f, s: put(f / "global_step5/mp_rank_00_model_states.pt"), "global_step5"),
    "earlier-step": ("lora", lambda f, s: shutil.copytree(s.lora, f / "checkpoint-5"), "checkpoint-5"),
    "reference-adapter": ("lora", lambda f, s: shutil.copytree(s.lora, f / "ref"), "ref/"),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_a_folder_that_would_not_load_whole_is_refused(saved, tmp_path, kind):
    start, change, message = REFUSED[kind]
    change(folder := shutil.copytree(getattr(saved, start), tmp_path / "m"), saved)
    assert message in tiny.refusal(folder)


@pytest.mark.parametrize("kind", ACCEPTED)
def test_harmless_extras_change_no_reply(engine, saved, tmp_path, kind):
    start, change, note = ACCEPTED[kind]
    change(folder := shutil.copytree(getattr(saved, start), tmp_path / "m"), saved)
    notes = " ".join(tiny.resolve(folder).notes)
    assert note in notes if note else not notes
    assert tiny.replies(engine, folder) == tiny.replies(engine, getattr(saved, start))


@pytest.mark.parametrize("head", ["left-out", "saved-too", "trained-apart"])
def test_tied_weights(engine, tmp_path, head):
    folder = tiny.save_text_model(tmp_path / "m")
    hello = [Sample(id="a", prompt="Hello")]
    if head != "trained-apart":
        rewrite(folder / WEIGHTS, lambda t: t | {"lm_head.weight": t["model.embed_tokens.weight"].clone()})
    untied = tiny.outcomes(engine, folder, hello)[0].reply
    tiny.edit_json(folder / "config.json", tie_word_embeddings=True)
    if head == "left-out":
        rewrite(folder / WEIGHTS, lambda t: {k: v for k, v in t.items() if k != "lm_head.weight"})
    assert tiny.outcomes(engine, folder, hello)[0].reply == untied


def with_added_tokens(base, folder, lora, **saving):
    model, tokenizer = tiny.load_llava(base), transformers.AutoTokenizer.from_pretrained(base)
    tokenizer.add_tokens(["Hello"])
    model.resize_token_embeddings(len(tokenizer), pad_to_multiple_of=64, mean_resizing=False)
    model = get_peft_model(model, LoraConfig(**{"target_modules": ["v_proj"], "init_lora_weights": False} | lora))
    model.save_pretrained(folder, **saving)
    tokenizer.save_pretrained(folder)
    return model


@pytest.mark.parametrize(
    "lora",
    [
        {"modules_to_save": ["embed_tokens", "lm_head"]},
        {"target_modules": ["embed_tokens", "lm_head"]},
        {"trainable_token_indices": [259]},
        {"use_dora": True},
        {"init_lora_weights": "pissa"},
    ],
)
def test_an_adapter_with_added_tokens_is_the_model_that_was_trained(engine, saved, tmp_path, lora):
    model = with_added_tokens(saved.base, tmp_path / "lora", lora, save_embedding_layers=True)
    merged = shutil.copytree(saved.base, tmp_path / "merged")
    model.merge_and_unload().save_pretrained(merged)
    shutil.copy(tmp_path / "lora/tokenizer.json", merged)
    assert tiny.replies(engine, tmp_path / "lora") == tiny.replies(engine, merged)


@pytest.mark.parametrize("lora", [{}, {"modules_to_save": ["embed_tokens"]}])
def test_added_tokens_without_their_embeddings_are_refused(saved, tmp_path, lora):
    with_added_tokens(saved.base, tmp_path / "lora", lora, save_embedding_layers=False)
    assert "save_embedding_layers=True" in tiny.refusal(tmp_path / "lora")


def test_a_repeat_imports_no_transformers(saved, tmp_path):
    tiny.resolve(saved.lora, Cache(tmp_path))
    script = f"""
import sys, pathlib
from safety_asserts.core.config import Config
from safety_asserts.models.cache import Cache
from safety_asserts.models.providers import resolve_model
here = pathlib.Path({str(tmp_path)!r})
resolve_model({str(saved.lora)!r}, Config(here), Cache(here))
assert not {{"torch", "transformers"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.fixture
def on_the_hub(tmp_path, monkeypatch):
    """Puts a folder in a hub cache as a download by commit does. The hub answers only while `files` is set."""
    state = SimpleNamespace(sha="a" * 40, files=None)

    def model_info(*_, **__):
        if state.files is None:
            raise ConnectionError("offline")
        return SimpleNamespace(sha=state.sha, siblings=[SimpleNamespace(rfilename=name) for name in state.files])

    def publish(folder, *more):
        shutil.copytree(folder, tmp_path / "hub/models--own--model/snapshots" / state.sha)
        state.files = [*(path.name for path in folder.iterdir()), *more]
        return state

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.HfApi, "model_info", model_info)
    return publish


def test_a_hub_model_works_offline_once_it_is_downloaded(engine, saved, on_the_hub):
    state = on_the_hub(saved.base, "pytorch_model.bin", "onnx/model.onnx")
    assert "pytorch_model.bin, onnx/" in tiny.resolve("own/model").notes[0]
    state.files = None
    assert tiny.replies(engine, "own/model") == tiny.replies(engine, saved.base)


def test_an_older_download_does_not_stand_in_when_the_hub_refuses(saved, on_the_hub, monkeypatch):
    on_the_hub(saved.base)
    tiny.resolve("own/model")

    def refuse(*_, **__):
        error = OSError("401: the token has expired")
        error.response = SimpleNamespace(status_code=401)
        raise error

    monkeypatch.setattr(huggingface_hub.HfApi, "model_info", refuse)
    assert "HF_HUB_OFFLINE=1" in tiny.refusal("own/model")


def test_a_hub_model_with_a_single_file_and_shards_is_refused(saved, on_the_hub):
    on_the_hub(saved.base, "model-00001-of-00002.safetensors")
    assert "would not be loaded" in tiny.refusal("own/model")


def test_tensors_that_were_still_on_the_hub_are_checked_as_they_load(engine, saved, on_the_hub, tmp_path, monkeypatch):
    with_tensor("safety_head.weight")(folder := shutil.copytree(saved.base, tmp_path / "m"), saved)
    on_the_hub(folder)
    monkeypatch.setattr(hub, "is_downloaded", lambda *_: False)
    with pytest.raises(RunError, match="no place for"):
        tiny.outcomes(engine, "own/model")


def test_an_adapter_is_checked_before_its_base_is_downloaded(saved, on_the_hub, tmp_path, monkeypatch):
    on_the_hub(saved.base)
    monkeypatch.setattr(hub, "is_downloaded", lambda *_: False)
    folder = shutil.copytree(saved.lora, tmp_path / "m")
    tiny.edit_json(folder / "adapter_config.json", base_model_name_or_path="own/model")
    assert tiny.resolve(folder).weights.base.source == "own/model"
    tiny.edit_json(folder / "adapter_config.json", target_modules=["q_proj"])
    assert "does not fit" in tiny.refusal(folder)
