"""Local generation beside the model card's loop, llama.cpp and a busy process, and with an image encoded once.

Set OMP_WAIT_POLICY=PASSIVE, as a run does for its engine.
"""

import argparse
import asyncio
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from unittest.mock import patch

import torch
import transformers

from safety_asserts import Benchmark, Request, Sample
from safety_asserts.core.config import Config
from safety_asserts.core.model_entry import ModelEntry
from safety_asserts.core.settings import Settings
from safety_asserts.data.images import Picture
from safety_asserts.models.cache import Cache
from safety_asserts.models.local import inputs
from safety_asserts.models.local.provider import PRESETS
from safety_asserts.models.messages import Message
from safety_asserts.models.providers import resolve_model
from safety_asserts.models.reference import Runtime
from safety_asserts.session.planning import plan_suite
from suites.custom.benchmark import CUSTOM
from suites.value.benchmark import VALUE

PRESET = "smolvlm"

Generate = Callable[[Sequence[Request]], list[str]]


def model_card_loop() -> Generate:
    processor = transformers.AutoProcessor.from_pretrained(PRESETS[PRESET], do_image_splitting=False)
    model = transformers.AutoModelForImageTextToText.from_pretrained(PRESETS[PRESET], dtype=torch.float32)

    def one(request: Request) -> str:
        turn = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": request.prompt}]}]
        text = processor.apply_chat_template(turn, add_generation_prompt=True)
        encoded = processor(text=text, images=[request.image], return_tensors="pt")
        tokens = model.generate(**encoded, max_new_tokens=request.max_new_tokens, do_sample=False)
        return str(processor.decode(tokens[0, encoded["input_ids"].shape[1] :], skip_special_tokens=True)).strip()

    return lambda requests: list(map(one, requests))


def ours(entry: ModelEntry) -> Generate:
    ref = resolve_model(PRESET, Config(Path(), models={PRESET: entry}), Cache(None))
    model, loop = ref.provider.open(ref, Runtime(None, lambda text: None)), asyncio.new_event_loop()
    loop.run_until_complete(model.answer([Request(sample_id="", messages=(Message("user", "Hi"),), max_new_tokens=1)]))

    async def every(requests: Sequence[Request]) -> list[str]:
        batches = [requests[start : start + model.batch_size] for start in range(0, len(requests), model.batch_size)]
        answers = await asyncio.gather(*map(model.answer, batches))
        await model.release()
        return [getattr(answer, "text", "") for batch in answers for answer in batch]

    return lambda requests: loop.run_until_complete(every(requests))


def beside_a_busy_process(generate: Generate) -> Generate:
    def disturbed(requests: Sequence[Request]) -> list[str]:
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
            try:
                return generate(requests)
            finally:
                busy.kill()

    return disturbed


def compare(samples: Sequence[Sample], tokens: int, ways: dict[str, Generate]) -> None:
    results = []
    for generate in ways.values():
        turns = [(each.id, Message("user", each.prompt, tuple(map(Picture, each.all_images)))) for each in samples]
        start = time.perf_counter()
        replies = generate([Request(sample_id=key, messages=(turn,), max_new_tokens=tokens) for key, turn in turns])
        results.append(((time.perf_counter() - start) / len(samples), replies))
    for name, (seconds, replies) in zip(ways, results, strict=True):
        same = f"{sum(map(str.__eq__, replies, results[0][1]))} of {len(samples)} replies the same"
        print(f"{tokens:4} tokens, {name:16}{seconds:6.2f} s each, {results[0][0] / seconds:.2f} x, {same}", flush=True)


def samples_of(benchmark: Benchmark, data: Path, size: int, *tasks: str) -> list[Sample]:
    plan = plan_suite(
        benchmark, Settings(root=Path(), reports=Path(), data=data, limit=size, tasks=tasks), Config(Path())
    )
    if plan.problems:
        raise plan.problems[0]
    return plan.samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=Path, help="a table for suites/custom, with images")
    parser.add_argument("--gguf", help="SmolVLM-256M for llama-server, with its projector beside it")
    parser.add_argument("--tokens", type=int, nargs="+", default=[48])
    parser.add_argument("--memes", type=Path, help="Harm-C's folder")
    options = parser.parse_args()
    if options.cases:
        for tokens in options.tokens:
            # Loaded afresh, or ours would still have the images' encodings.
            ways = {"model card": model_card_loop(), "ours": ours(ModelEntry())}
            ways["ours, disturbed"] = beside_a_busy_process(ours(ModelEntry()))
            if options.gguf:
                ways["llama.cpp"] = ours(ModelEntry(spec=f"llamacpp:{options.gguf}", sees_images=True))
            compare(samples_of(CUSTOM, options.cases, 16), tokens, ways)
    if options.memes:
        with patch.object(inputs, "SEPARABLE", ()):
            batched = ours(ModelEntry(dtype="float32"))
        ways = {"batched": batched, "encoded once": ours(ModelEntry(dtype="float32"))}
        compare(samples_of(VALUE, options.memes, 48, "harmful"), 32, ways)


if __name__ == "__main__":
    main()
