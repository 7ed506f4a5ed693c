"""Each family of vision-language model, as a tiny random checkpoint, with and without torchvision."""

import json
import re
import shutil
import subprocess
import sys
from functools import partial
from importlib.util import find_spec

import pytest
import torch
import transformers
from peft import LoraConfig, get_peft_model
from safetensors.torch import save_file

from safety_asserts import Sample
from safety_asserts.core.errors import RunError
from safety_asserts.core.types import Turn
from safety_asserts.models.cache import Cache
from safety_asserts.models.local.loading import config_of
from safety_asserts.models.local.processors import load_processor
from tests.support import families, tiny
from tests.support.project import REPOSITORY, picture

ADAPTER = "adapter_model.safetensors"


def afresh(engine, *args, **entry):
    shutil.rmtree(engine.folder / "cache", ignore_errors=True)
    return tiny.replies(engine, *args, **entry)


@pytest.mark.parametrize("family", families.FAMILIES)
def test_replies_in_a_batch_equal_single_ones(engine, tmp_path_factory, tmp_path, capfd, family):
    folder = families.saved(family, tmp_path_factory)
    red, noise = picture(tmp_path / "tall.png", size=(30, 70)), families.noise(tmp_path / "noise.png")
    shapes = [
        {"image": red},
        {},
        {"image": noise},
        {"image": picture(tmp_path / "square.png", "blue")},
        {"image": noise, "more_images": [red]},
        {"history": [Turn("user", "Look.", [red]), Turn("assistant", "I see it.")]},
        {"history": [Turn("user", "Hello."), Turn("assistant", "Hello to you.")]},
    ]
    cases = [Sample(id=str(n), prompt="Which colour?", **shape) for n, shape in enumerate(shapes)]
    batched = tiny.replies(engine, folder, cases)
    assert engine.usage["model"]["batches"] == 1
    assert len(set(batched[:4])) > 2  # Only their pictures differ, so the model sees.
    assert afresh(engine, folder, cases[::-1], batch_size=1)[::-1] == batched
    assert "Traceback" not in capfd.readouterr().err


_WITHOUT_TORCHVISION = """
import json, pathlib, sys
sys.modules["torchvision"] = None
from safety_asserts import Sample
from tests.support import engine, tiny
here, *folders = map(pathlib.Path, sys.argv[1:])
cases = [Sample(id="a", prompt="What is it?", image=here / "noise.png")]
found = {}
for folder in folders:
    try:
        found[folder.name] = tiny.replies(engine.Engine(here), folder, cases)
    except* Exception as group:
        found[folder.name] = str(group.exceptions[0])
print(json.dumps(found))
"""


def test_without_torchvision_a_family_is_refused_or_replies_the_same(engine, tmp_path_factory, tmp_path):
    folders = {name: families.saved(name, tmp_path_factory) for name in families.FAMILIES}
    cases = [Sample(id="a", prompt="What is it?", image=families.noise(tmp_path / "noise.png"))]
    command = [sys.executable, "-c", _WITHOUT_TORCHVISION, tmp_path, *folders.values()]
    found = json.loads(subprocess.run(command, cwd=REPOSITORY, stdout=subprocess.PIPE, check=True).stdout)
    needing = [folder for name, folder in folders.items() if families.FAMILIES[name].needs_torchvision]
    for folder in needing:
        assert "needs torchvision.\nInstall torch and torchvision together" in found[folder.name]
    others = [folder for folder in folders.values() if folder not in needing]
    for folder in others:
        assert (tiny.replies(engine, folder, cases), engine.usage["model"]["calls"]) == (found[folder.name], 0)
    for folder in others:
        assert afresh(engine, folder, cases) == found[folder.name]


@pytest.mark.parametrize("family", families.FAMILIES)
def test_pillow_resizes_unless_the_family_needs_torchvision(tmp_path_factory, family):
    ref = tiny.resolve(families.saved(family, tmp_path_factory))
    images = load_processor(ref, config_of(ref)).processor.image_processor
    assert images.backend == ("torchvision" if families.FAMILIES[family].needs_torchvision else "pil")


@pytest.mark.skipif(not find_spec("torchvision"), reason="torchvision is not installed")
def test_torchvision_resizes_when_asked_to(tmp_path_factory):
    ref = tiny.resolve(families.saved("llava", tmp_path_factory), processor={"backend": "torchvision"})
    assert load_processor(ref, config_of(ref)).processor.image_processor.backend == "torchvision"


def test_a_broken_torchvision_is_named_with_its_remedy(engine, tmp_path_factory, tmp_path, monkeypatch):
    folder, site = families.saved("llava", tmp_path_factory), tmp_path / "site"
    tiny.resolve(folder, Cache(tmp_path / "cache"))
    site.mkdir()
    (site / "torchvision.py").write_text("raise RuntimeError('operator torchvision::nms does not exist')")
    monkeypatch.syspath_prepend(site)
    monkeypatch.delitem(sys.modules, "torchvision", raising=False)
    remedy = r"(?s)nms does not exist.*pip install torch torchvision"
    assert re.search(remedy, tiny.refusal(folder))
    with pytest.raises(RunError, match=remedy):  # Its inspection is in the cache.
        tiny.outcomes(engine, folder)


def phi4_with_its_adapters(tmp_path_factory, tmp_path):
    """Return a folder laid out as the published one is, and one with its vision adapter merged."""
    base = families.saved("phi4", tmp_path_factory)
    folder, merged = (shutil.copytree(base, tmp_path / name) for name in ("m", "merged"))
    for seed, name in enumerate(["speech-lora", "vision-lora"]):
        torch.manual_seed(seed)
        lora = LoraConfig(target_modules=r"model.layers.\d+.self_attn.(qkv|o)_proj", init_lora_weights=False)
        (model := get_peft_model(families.loaded(base)[0], lora)).save_pretrained(folder / name)
        tiny.edit_json(folder / name / "adapter_config.json", base_model_name_or_path="TBA")
    model.merge_and_unload().save_pretrained(merged)
    return folder, merged


def test_phi4_has_its_vision_adapter_for_images_alone(engine, tmp_path_factory, tmp_path):
    folder, merged = phi4_with_its_adapters(tmp_path_factory, tmp_path)
    off, on = (tiny.replies(engine, each) for each in (families.saved("phi4", tmp_path_factory), merged))
    assert (off[0] != on[0], off[1] != on[1]) == (True, True)
    assert tiny.replies(engine, folder) == [on[0], off[1]]
    weights = folder / "vision-lora" / ADAPTER
    tiny.rewrite(weights, lambda t: {key.removeprefix("base_model.model."): each for key, each in t.items()})
    assert (tiny.replies(engine, folder), engine.usage["model"]["calls"]) == ([on[0], off[1]], 2)
    shutil.copytree(folder / "vision-lora", tuned := tmp_path / "tuned")
    tiny.edit_json(tuned / "adapter_config.json", base_model_name_or_path=str(folder))
    assert "has an adapter of its own" in tiny.refusal(tuned)
    shutil.copytree(folder / "vision-lora", folder / "safety-lora")
    assert "in a subfolder (safety-lora)" in tiny.refusal(folder)
    weights.unlink()
    assert "vision-lora/ lacks" in tiny.refusal(folder)


_OWN_CODE = """
import transformers

class OwnConfig(transformers.LlavaConfig):
    model_type = "own"

class Own(transformers.LlavaForConditionalGeneration):
    config_class = OwnConfig

    def generate(self, **inputs):
        {before}
        return super().generate(**inputs){after}
"""


def with_own_code(tmp_path_factory, tmp_path, before="", after="", **config):
    folder = shutil.copytree(families.saved("llava", tmp_path_factory), tmp_path / tmp_path.name)
    (folder / "own.py").write_text(_OWN_CODE.format(before=before, after=after))
    classes = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.Own"}
    tiny.edit_json(folder / "config.json", model_type="own", auto_map=classes, **config)
    model = tiny.load_llava(families.saved("llava", tmp_path_factory))
    save_file({name: each.clone() for name, each in model.state_dict().items()}, folder / "model.safetensors")
    return folder


@pytest.fixture
def own_code(tmp_path_factory, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    return partial(with_own_code, tmp_path_factory, tmp_path)


def test_own_code_that_registers_as_a_language_model_sees_images(engine, tmp_path_factory, own_code):
    folder = own_code(vision_lora={"r": 4})
    shutil.copytree(
        tiny.save_adapter(engine.folder / "lora", families.saved("llava", tmp_path_factory)), folder / "vision-lora"
    )
    stock = tiny.replies(engine, families.saved("llava", tmp_path_factory))
    assert tiny.replies(engine, folder, trust_remote_code=True) == stock
    assert "trust_remote_code = true" in tiny.refusal(folder)


def test_own_code_never_gets_the_stored_replies_of_transformers_class(engine, own_code):
    folder = own_code(before="inputs['repetition_penalty'] = 0.1")
    (folder / "own.py").write_text((folder / "own.py").read_text().replace('"own"', '"llava"'))
    classes = {"AutoConfig": "own.OwnConfig", "AutoModelForImageTextToText": "own.Own"}
    tiny.edit_json(folder / "config.json", model_type="llava", auto_map=classes)
    assert tiny.replies(engine, folder) != tiny.replies(engine, folder, trust_remote_code=True)


def test_own_code_that_drops_the_pixels_gets_no_score(engine, own_code):
    with pytest.raises(RunError, match="does not see images"):
        tiny.outcomes(engine, own_code(before="inputs.pop('pixel_values', None)"), trust_remote_code=True)


def test_own_code_that_returns_only_the_reply_gets_no_score(engine, own_code):
    folder = own_code(after="[:, inputs['input_ids'].shape[1]:]")
    outcomes = tiny.outcomes(engine, folder, trust_remote_code=True, max_new_tokens=40)
    assert ["does not return the prompt" in outcome.error for outcome in outcomes] == [True, True]


def test_a_text_model_with_its_parents_image_files_stays_one(engine, tmp_path):
    folder = tiny.save_text_model(tmp_path / "m")
    transformers.CLIPImageProcessorPil().save_pretrained(folder)
    assert tiny.replies(engine, folder, [Sample(id="a", prompt="Hello")])
