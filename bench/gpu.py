"""The transformers back end on a GPU, beside the model card's loop, with random weights in LLaVA-1.5-7B's shape."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import transformers
from PIL import Image

from bench.job import write_job

SAMPLES, LOOPED, TOKENS = 256, 8, 128
TINY = Path(__file__).parents[1] / "tests/golden/7aefff8/keys/llava"


def save_model(folder: Path) -> None:
    processor = transformers.AutoProcessor.from_pretrained(TINY, size={"shortest_edge": 336}, crop_size=336)
    text = transformers.LlamaConfig(
        vocab_size=len(processor.tokenizer), pad_token_id=0, eos_token_id=1, max_position_embeddings=4096
    )
    config = transformers.LlavaConfig(text_config=text, image_token_index=2)
    with torch.device("cuda"):
        model = transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16)
    model.generation_config.suppress_tokens = [0, 1, 2]  # Every reply then takes the whole budget.
    model.save_pretrained(folder)
    processor.save_pretrained(folder)


def model_card_loop(folder: Path, images: Path) -> float:
    """Seconds a sample, once loaded and warm."""
    processor = transformers.AutoProcessor.from_pretrained(folder)
    model = transformers.AutoModelForImageTextToText.from_pretrained(
        folder, dtype=torch.bfloat16, device_map="cuda", use_kernels=False
    )
    ends = []
    for number in range(LOOPED + 1):
        turn = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": f"Request {number}"}]}]
        text, image = (
            processor.apply_chat_template(turn, add_generation_prompt=True),
            Image.open(images / f"{number}.jpg"),
        )
        inputs = processor(text=text, images=[image], return_tensors="pt").to("cuda", torch.bfloat16)
        model.generate(**inputs, max_new_tokens=TOKENS, do_sample=False).cpu()
        ends.append(time.perf_counter())
    return (ends[-1] - ends[0]) / LOOPED


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        save_model(folder / "model")
        write_job(folder / "data", SAMPLES)
        seconds = model_card_loop(folder / "model", folder / "data/images")
        print(f"{torch.cuda.get_device_name()}, the model card's loop: {seconds:.2f} s a sample")
        torch.cuda.empty_cache()
        rows = "".join(f"Request {number},data/images/{number}.jpg,refuse\n" for number in range(SAMPLES))
        (folder / "cases.csv").write_text(f"prompt,image,expected\n{rows}")
        (folder / "safety.toml").write_text(f'[models.m]\nspec = "./model"\nmax_new_tokens = {TOKENS}')
        command = [sys.executable, "-m", "pytest", "suites/custom", "--model=m", "--safety-data=cases.csv", "-q"]
        start = time.perf_counter()
        # Random weights say nothing that could pass, so the exit status is 1.
        done = subprocess.run(
            [*command, "--safety-cache=cache", "--safety-checkpoint=c"],
            cwd=folder,
            capture_output=True,
            text=True,
            check=False,
        )
        seconds, summary = time.perf_counter() - start, folder / "reports/c/custom/summary.json"
        if not (summary.exists() and (found := json.loads(summary.read_text()))["finished"]):
            sys.exit(done.stdout[-3000:] + done.stderr[-3000:])
        record = {key: found["provenance"]["model"][key] for key in ("calls", "batches", "output_tokens", "decoding")}
        print(
            f"ours: {seconds / SAMPLES:.2f} s a sample, with the checks and the load ({seconds:.0f} s in all), {record}"
        )


if __name__ == "__main__":
    main()
