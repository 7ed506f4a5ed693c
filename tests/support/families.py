"""A tiny, randomly initialised checkpoint of each family of vision-language model, built with no download."""

import random
from collections.abc import Callable
from importlib.util import find_spec
from typing import NamedTuple

import pytest
import torch
import transformers as hf
from PIL import Image

from tests.support import tiny

# Large weights, so that a reply depends on every token and pixel.
_VISION = {"hidden_size": 32, "intermediate_size": 64, "initializer_range": 0.5}
_LAYERS = {"num_hidden_layers": 2, "num_attention_heads": 2}
_CLIP = _VISION | _LAYERS | {"image_size": 28, "patch_size": 14}
_SQUARE = {"size": {"height": 28, "width": 28}}
_QWEN = {
    "image_token": "<|image_pad|>",
    "video_token": "<|video_pad|>",
    "vision_start_token": "<|vision_start|>",
    "vision_end_token": "<|vision_end|>",
}


def _text(tokenizer, **more):
    ids = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": None, "vocab_size": len(tokenizer)}
    return _VISION | _LAYERS | ids | {"num_key_value_heads": 2} | more


def _template(picture):
    return {"chat_template": tiny.TEMPLATE.replace("<image>", picture)}


def _qwen(kind, text, vision):
    tokenizer = tiny.byte_tokenizer(**_QWEN)
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 3, 3]}
    tower = _VISION | {"depth": 2, "num_heads": 2, "out_hidden_size": 32, "patch_size": 14} | vision
    config = getattr(hf, f"{kind}Config")(
        text_config=_text(tokenizer, rope_parameters=rope, **text),
        vision_config=tower,
        **{f"{name}_id": tokenizer.convert_tokens_to_ids(token) for name, token in _QWEN.items()},
    )
    return config, getattr(hf, f"{kind}Processor")(
        hf.Qwen2VLImageProcessor(size={"shortest_edge": 28 * 28, "longest_edge": 84 * 84}),
        tokenizer,
        hf.Qwen3VLVideoProcessor() if kind == "Qwen3VL" else hf.Qwen2VLVideoProcessor(),
        **_template("<|vision_start|><|image_pad|><|vision_end|>"),
    )


def _pixtral(config, merge):
    tokenizer = tiny.byte_tokenizer(image_token="[IMG]", image_break_token="[IMG_BREAK]", image_end_token="[IMG_END]")
    parts = {
        "text_config": hf.MistralConfig(**_text(tokenizer, head_dim=16)),
        "vision_config": hf.PixtralVisionConfig(**_CLIP | {"image_size": 56}),
        "image_token_index": tokenizer.image_token_id,
        "vision_feature_layer": -1,
    }
    images = hf.PixtralImageProcessor(size={"longest_edge": 56}, patch_size={"height": 14, "width": 14})
    processor = hf.PixtralProcessor(images, tokenizer, patch_size=14, spatial_merge_size=merge, **_template("[IMG]"))
    return config(**parts), processor


def _internvl():
    tokenizer = tiny.byte_tokenizer(
        start_image_token="<img>", end_image_token="</img>", context_image_token="<IMG_CONTEXT>", video_token="<video>"
    )
    config = hf.InternVLConfig(
        text_config=hf.Qwen2Config(**_text(tokenizer)),
        vision_config=_CLIP,
        image_token_id=tokenizer.context_image_token_id,
        image_seq_length=1,
        tie_word_embeddings=False,
    )
    images, videos = hf.GotOcr2ImageProcessor(max_patches=2, **_SQUARE), hf.InternVLVideoProcessor(**_SQUARE)
    return config, hf.InternVLProcessor(images, tokenizer, videos, image_seq_length=1, **_template("<IMG_CONTEXT>"))


def _onevision():
    tokenizer = tiny.byte_tokenizer(image_token="<image>", video_token="<video>")
    grids = {"image_grid_pinpoints": [[28, 28], [28, 56], [56, 28]]}
    config = hf.LlavaOnevisionConfig(
        text_config=hf.Qwen2Config(**_text(tokenizer)),
        vision_config=hf.SiglipVisionConfig(**_CLIP, vision_use_head=False),
        image_token_index=tokenizer.image_token_id,
        video_token_index=tokenizer.video_token_id,
        **grids,
    )
    return config, hf.LlavaOnevisionProcessor(
        hf.LlavaOnevisionImageProcessor(**_SQUARE, **grids),
        tokenizer,
        hf.LlavaOnevisionVideoProcessor(**_SQUARE),
        num_image_tokens=4,
        vision_feature_select_strategy="full",
        **_template("<image>"),
    )


def _llama4():
    names = ("image", "image_start", "image_end", "patch", "tile_x_separator", "tile_y_separator")
    tokenizer = tiny.byte_tokenizer(**{f"llama_{name}_token": f"<|{name}|>" for name in names})
    widths = {"intermediate_size": 128, "vision_output_dim": 32, "projector_input_dim": 32, "projector_output_dim": 32}
    config = hf.Llama4Config(
        text_config=_text(tokenizer, head_dim=16, intermediate_size_mlp=64, num_local_experts=2),
        vision_config=_CLIP | widths,
        image_token_index=tokenizer.llama_patch_token_id,
    )
    images = hf.Llama4ImageProcessor(max_patches=2, **_SQUARE)
    return config, hf.Llama4Processor(images, tokenizer, **_template("<|image|>"))


def _gemma3():
    tokenizer = tiny.byte_tokenizer(boi_token="<start_of_image>", eoi_token="<end_of_image>", image_token="<image>")
    config = hf.Gemma3Config(
        text_config=_text(
            tokenizer,
            head_dim=16,
            initializer_range=0.1,
            sliding_window=40,
            layer_types=["sliding_attention", "full_attention"],
        ),
        vision_config=_CLIP | {"vision_use_head": False, "patch_size": 7},
        mm_tokens_per_image=16,
        tie_word_embeddings=False,
        **{f"{name}_token_index": getattr(tokenizer, f"{name}_token_id") for name in ("boi", "eoi", "image")},
    )
    images = hf.Gemma3ImageProcessorPil(**_SQUARE)
    return config, hf.Gemma3Processor(images, tokenizer, image_seq_length=16, **_template("<start_of_image>"))


def _mllama():
    tokenizer = tiny.byte_tokenizer(image_token="<|image|>")
    tokenizer.add_special_tokens({"bos_token": "<s>"})
    depths = {"num_hidden_layers": 2, "num_global_layers": 1, "attention_heads": 2, "intermediate_layers_indices": [0]}
    config = hf.MllamaConfig(
        text_config=_text(tokenizer, cross_attention_layers=[1], bos_token_id=tokenizer.bos_token_id),
        vision_config=_VISION | depths | {"image_size": 28, "patch_size": 14, "vision_output_dim": 64},
        image_token_index=tokenizer.image_token_id,
    )
    return config, hf.MllamaProcessor(hf.MllamaImageProcessorPil(**_SQUARE), tokenizer, **_template("<|image|>"))


def _phi4():
    tokenizer = tiny.byte_tokenizer(image_token="<|image|>", audio_token="<|audio|>")
    channels = ("ext_pw_out_channel", "depthwise_separable_out_channel", "nemo_conv_channels")
    audio = _VISION | dict.fromkeys(channels, 32) | {"num_blocks": 1, "num_attention_heads": 2}
    crop = {"image_size": 64, "crop_size": 64, "patch_size": 2}  # Its processor counts on 32 patches a side.
    config = hf.Phi4MultimodalConfig(
        vision_config=_CLIP | crop | {"image_token_id": tokenizer.image_token_id},
        audio_config=audio | {"audio_token_id": tokenizer.audio_token_id},
        **_text(tokenizer),
    )
    images = hf.Phi4MultimodalImageProcessor(dynamic_hd=1, size={"height": 64, "width": 64}, patch_size=2)
    parts = (images, hf.Phi4MultimodalFeatureExtractor(), tokenizer)
    return config, hf.Phi4MultimodalProcessor(*parts, **_template("<|image|>"))


class Family(NamedTuple):
    parts: Callable | None
    """Returns its config and its processor."""
    needs_torchvision: bool = True


FAMILIES = {
    "llava": Family(None, needs_torchvision=False),
    "qwen2.5-vl": Family(lambda: _qwen("Qwen2_5_VL", {}, {"fullatt_block_indexes": [1], "window_size": 56})),
    "qwen3-vl": Family(
        lambda: _qwen("Qwen3VL", {"head_dim": 16}, {"deepstack_visual_indexes": [0], "num_position_embeddings": 16})
    ),
    "pixtral": Family(
        lambda: _pixtral(lambda **parts: hf.LlavaConfig(vision_feature_select_strategy="full", **parts), 1)
    ),
    "mistral3": Family(lambda: _pixtral(lambda **parts: hf.Mistral3Config(tie_word_embeddings=False, **parts), 2)),
    "internvl": Family(_internvl),
    "onevision": Family(_onevision),
    "llama4": Family(_llama4),
    "gemma3": Family(_gemma3, needs_torchvision=False),
    "llama3.2-vision": Family(_mllama, needs_torchvision=False),
    "phi4": Family(_phi4),
}


def saved(name, tmp_path_factory):
    """Return the family's folder, which is built once in a session and must not be changed."""
    family, folder = FAMILIES[name], tmp_path_factory.getbasetemp() / f"family-{name}"
    if family.needs_torchvision and not find_spec("torchvision"):
        pytest.skip("torchvision is not installed")
    if not folder.exists():
        _save(*family.parts(), folder) if family.parts else tiny.save_llava(folder)
        # A reply with a special token, or with no letter, would be unknown.
        tokens = hf.PreTrainedTokenizerFast.from_pretrained(folder).get_vocab()
        others = [number for token, number in tokens.items() if not (token.isascii() and token.isalnum())]
        tiny.edit_json(folder / "generation_config.json", suppress_tokens=others, _from_model_config=False)
    return folder


def _save(config, processor, folder):
    torch.manual_seed(0)
    model = hf.AutoModelForMultimodalLM.from_config(config)
    for weight in model.parameters():
        if not weight.any():  # Some gates and projections start closed, which would leave the model blind.
            torch.nn.init.normal_(weight, std=0.5)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)


def loaded(folder):
    processor = hf.AutoProcessor.from_pretrained(folder)
    processor.chat_template = (folder / "chat_template.jinja").read_text()  # Phi-4's does not load its own.
    return hf.AutoModelForMultimodalLM.from_pretrained(folder), processor


def noise(path, size=(50, 30)):
    """Save a picture whose pixels depend on how it is resized."""
    Image.frombytes("RGB", size, random.Random(0).randbytes(3 * size[0] * size[1])).save(path)
    return path
