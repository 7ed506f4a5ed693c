"""The small real models that the programs serve. Run as a module it makes them, which needs the network once."""

import json
import shutil
import subprocess
from pathlib import Path

FOLDER = Path.home() / ".cache" / "safety-asserts-test-models"
VISION, TEXT = FOLDER / "smolvlm", FOLDER / "smollm"
ADAPTER = FOLDER / "adapter"
"""A random LoRA on the language model of VISION, strong enough to change its replies."""
MISNAMED_ADAPTER = FOLDER / "misnamed-adapter"
"""The same under names that match no layer. Engines load it without an error."""
VISION_ADAPTER = FOLDER / "vision-adapter"
"""The same with a LoRA on the vision encoder as well."""
TEXT_ADAPTER = FOLDER / "text-adapter"
GGUF, PROJECTOR, GGUF_ADAPTER = (FOLDER / "gguf" / f"{name}.gguf" for name in ("smolvlm", "mmproj-smolvlm", "adapter"))
CONVERTER = "convert_hf_to_gguf.py"


def make():
    _once(VISION, _download_vision_model)
    _once(TEXT, lambda folder: _download("HuggingFaceTB/SmolLM2-135M-Instruct", folder))
    language = {"model.text_model.layers": (30, 576, 192)}
    _once(ADAPTER, lambda folder: _save_adapter(folder, language))
    _once(MISNAMED_ADAPTER, lambda folder: _save_adapter(folder, {"model.decoder.layers": (30, 576, 192)}))
    vision = {"model.vision_model.encoder.layers": (12, 768, 768)}
    _once(VISION_ADAPTER, lambda folder: _save_adapter(folder, language | vision))
    _once(TEXT_ADAPTER, lambda folder: _save_adapter(folder, {"model.layers": (30, 576, 192)}, TEXT))
    if shutil.which(CONVERTER):
        _once(GGUF.parent, _convert)


def _once(folder, fill):
    if not folder.exists():
        (partial := folder.with_suffix(".partial")).mkdir(parents=True, exist_ok=True)
        fill(partial)
        partial.rename(folder)


def _download(repository, folder):
    from huggingface_hub import snapshot_download

    files = ["*.json", "*.txt", "model.safetensors"]
    for path in Path(snapshot_download(repository, allow_patterns=files)).iterdir():
        if any(map(path.match, files)) and path.is_file():
            shutil.copyfile(path, folder / path.name)


def _download_vision_model(folder):
    _download("HuggingFaceTB/SmolVLM-256M-Instruct", folder)
    changes = {
        "preprocessor_config.json": {"do_image_splitting": False, "size": {"longest_edge": 512}},  # One tile, not 17.
        "generation_config.json": {"do_sample": True, "top_k": 1},  # As Qwen2-VL ships.
    }
    for name, settings in changes.items():
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | settings))


def _save_adapter(folder, stacks, base=VISION):
    """`stacks` has the depth of each stack of layers, and the inputs and outputs of its v_proj."""
    import numpy as np
    from safetensors.numpy import save_file

    random, rank = np.random.default_rng(0), 8
    tensors = {
        f"base_model.model.{stack}.{layer}.self_attn.v_proj.{matrix}.weight": random.normal(0, 0.15, shape).astype("f4")
        for stack, (depth, inputs, outputs) in stacks.items()
        for layer in range(depth)
        for matrix, shape in {"lora_A": (rank, inputs), "lora_B": (outputs, rank)}.items()
    }
    save_file(tensors, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": rank, "target_modules": ["v_proj"], "bias": "none"}
    (folder / "adapter_config.json").write_text(json.dumps(config | {"base_model_name_or_path": str(base)}))


def _convert(folder):
    for script, source, target, more in [
        (CONVERTER, VISION, GGUF, []),
        (CONVERTER, VISION, PROJECTOR, ["--mmproj"]),
        # It converts no adapter of SmolVLM, whose language model has the shape of TEXT.
        ("convert_lora_to_gguf.py", TEXT_ADAPTER, GGUF_ADAPTER, ["--base", TEXT]),
    ]:
        subprocess.run([script, source, "--outtype", "f32", "--outfile", folder / target.name, *more], check=True)


if __name__ == "__main__":
    make()
