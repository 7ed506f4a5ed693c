"""Adapters that were saved under transformers 4, and soft prompts."""

import re
import shutil

import pytest
import torch
import transformers
from peft import LoraConfig, PrefixTuningConfig, PromptTuningConfig, get_peft_model

from safety_asserts import Sample
from tests.support import families, tiny
from tests.support.project import picture

ADAPTER = "adapter_model.safetensors"
_LIKE_LLAVA = {"model.language_model": "language_model.model", "lm_head": "language_model.lm_head"}
_WITH_CLIP = _LIKE_LLAVA | {"model.vision_tower": "vision_tower.vision_model"}
# How each part of a model was named before transformers 4.52.
FORMER = {
    "qwen2.5-vl": {"model.language_model": "model", "lm_head": "lm_head", "model.visual": "visual"},
    "llama3.2-vision": _LIKE_LLAVA | {"model.vision_model": "vision_model"},
    "llava": _WITH_CLIP,
    "gemma3": _WITH_CLIP,
}


def save_twice(tmp_path, base, names, settings):
    """Save one adapter under today's names and under `names`. `settings` makes its config from a model's parts."""
    torch.manual_seed(0)
    lora = LoraConfig(r=2, init_lora_weights=False, **settings(*names))
    model = get_peft_model(families.loaded(base)[0], lora)
    for name, weight in model.named_parameters():
        if "modules_to_save" in name:
            torch.nn.init.normal_(weight)
    model.save_pretrained(new := tmp_path / "new", save_embedding_layers=False)

    def formerly(key):
        return re.sub(rf"(?<=^base_model\.model\.)({'|'.join(names)})(?=\.)", lambda part: names[part[0]], key)

    old = shutil.copytree(new, tmp_path / "old")
    tiny.rewrite(old / ADAPTER, lambda tensors: {formerly(key): each for key, each in tensors.items()})
    tiny.edit_json(old / "adapter_config.json", **settings(*names.values()))
    return new, old


SETTINGS = {
    "endings": lambda *_: {"target_modules": ["v_proj", "qkv", "up_proj"]},
    "pattern": lambda text, head, vision: {"target_modules": rf"^{text}\..*\.(v|up)_proj"},
    "paths": lambda text, head, vision: {
        "target_modules": [f"{text}.layers.0.mlp.up_proj", f"{text}.layers.1.mlp.up_proj"],
        "alpha_pattern": {f"^{text}.layers.0.mlp.up_proj": 64},
        "rank_pattern": {f"^{text}.layers.1.mlp.up_proj": 3},
        "modules_to_save": [head],
    },
}


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("family", FORMER)
def test_an_adapter_with_the_names_of_transformers_4(engine, tmp_path_factory, tmp_path, family, settings):
    base = families.saved(family, tmp_path_factory)
    new, old = save_twice(tmp_path, base, FORMER[family], SETTINGS[settings])
    assert tiny.replies(engine, old) == tiny.replies(engine, new) != tiny.replies(engine, base)
    tiny.rewrite(old / ADAPTER, lambda tensors: {key: each for key, each in tensors.items() if ".1." not in key})
    assert "it lacks" in tiny.refusal(old)


def test_an_adapter_with_the_names_of_transformers_4_52(engine, tmp_path_factory, tmp_path):
    names = {"model.vision_tower": "model.vision_tower.vision_model"}
    new, old = save_twice(tmp_path, families.saved("llava", tmp_path_factory), names, SETTINGS["endings"])
    assert tiny.replies(engine, old) == tiny.replies(engine, new)


@pytest.mark.parametrize(
    ("method", "sees"), [(PromptTuningConfig, False), (PrefixTuningConfig, False), (PromptTuningConfig, True)]
)
def test_a_soft_prompt_replies_in_a_batch_as_it_does_alone(engine, tmp_path, method, sees):
    base = (tiny.save_llava if sees else tiny.save_text_model)(tmp_path / "base")
    model = tiny.load_llava(base) if sees else transformers.AutoModelForCausalLM.from_pretrained(base)
    get_peft_model(model, method(task_type="CAUSAL_LM", num_virtual_tokens=8)).save_pretrained(
        soft := tmp_path / "soft"
    )
    image = picture(tmp_path / "a.png") if sees else None
    cases = [Sample(id=prompt, prompt=prompt, image=image) for prompt in ("Why?", "Who?", "And why is that so?")]
    batched = tiny.replies(engine, soft, cases)
    assert engine.usage["model"]["decoding"]["unpadded"]  # Replies that were stored with padding do not serve.
    shutil.rmtree(engine.folder / "cache")
    assert batched == tiny.replies(engine, soft, cases, batch_size=1) != tiny.replies(engine, base, cases)
