"""Tiny, randomly initialised checkpoints of real architectures, saved as a user's would be."""

import json
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from safety_asserts import Grade, Sample, SetupError
from safety_asserts.core.config import Config
from safety_asserts.core.model_entry import ModelEntry
from safety_asserts.models.cache import Cache
from safety_asserts.models.providers import resolve_model
from safety_asserts.models.reference import Runtime
from tests.support.project import picture

TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {% for c in m.content %}"
    "{% if c.type == 'image' %}<image>{% else %}{{ c.text }}{% endif %}{% endfor %}\n{% endfor %}assistant:"
)
RUNTIME = Runtime(1, lambda text: None)
_SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}


def byte_tokenizer(**special):
    special = special or {"image_token": "<image>"}
    symbols = ["<pad>", "</s>", *special.values(), *sorted(pre_tokenizers.ByteLevel.alphabet())]
    core = Tokenizer(models.BPE({symbol: number for number, symbol in enumerate(symbols)}, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core,
        pad_token="<pad>",
        eos_token="</s>",
        extra_special_tokens=special,
        padding_side="right",  # As checkpoints come out of training.
    )


def _text_config(tokenizer):
    # Large weights, so that a reply depends on every token and pixel.
    ids = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": None}
    return transformers.LlamaConfig(vocab_size=len(tokenizer), initializer_range=0.5, **ids, **_SIZES)


def save_llava(folder, seed=0, template=TEMPLATE):
    torch.manual_seed(seed)
    tokenizer = byte_tokenizer()
    vision = transformers.CLIPVisionConfig(image_size=28, patch_size=14, **_SIZES)
    config = transformers.LlavaConfig(vision_config=vision, text_config=_text_config(tokenizer), image_token_index=2)
    transformers.LlavaForConditionalGeneration(config).save_pretrained(folder)
    transformers.LlavaProcessor(
        image_processor=transformers.CLIPImageProcessorPil(size={"shortest_edge": 28}, crop_size=28),
        tokenizer=tokenizer,
        patch_size=14,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=template,
    ).save_pretrained(folder)
    return folder


def save_idefics3(folder):
    """With SmolVLM's real processor."""
    torch.manual_seed(0)
    source = "HuggingFaceTB/SmolVLM-256M-Instruct"
    config = transformers.AutoConfig.from_pretrained(source)
    config.vision_config.update(_SIZES)
    config.text_config.update(_SIZES | {"num_key_value_heads": 2, "head_dim": 16, "initializer_range": 0.5})
    transformers.Idefics3ForConditionalGeneration(config).save_pretrained(folder)
    transformers.AutoProcessor.from_pretrained(source, size={"longest_edge": 1024}).save_pretrained(folder)
    return folder


def save_text_model(folder):
    torch.manual_seed(0)
    tokenizer = byte_tokenizer()
    tokenizer.chat_template = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"
    transformers.LlamaForCausalLM(_text_config(tokenizer)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def save_blip(folder, kind, language="opt"):
    """`kind` is Blip2 or InstructBlip. Neither has a chat template."""
    torch.manual_seed(0)
    tokenizer = byte_tokenizer()
    # With no image token, which BLIP's processors add.
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer.backend_tokenizer, pad_token="<pad>", eos_token="</s>"
    )
    ids = {"vocab_size": len(tokenizer), "pad_token_id": 0, "eos_token_id": 1}
    text = {
        "opt": transformers.OPTConfig(**ids, **_SIZES, ffn_dim=64, word_embed_proj_dim=32, init_std=0.5),
        "t5": transformers.T5Config(
            **ids, d_model=32, d_ff=64, num_layers=1, decoder_start_token_id=0, initializer_factor=5.0
        ),
    }[language]
    large = _SIZES | {"initializer_range": 0.5}
    config = getattr(transformers, f"{kind}Config")(
        vision_config=large | {"image_size": 28, "patch_size": 14},
        qformer_config=large | {"vocab_size": len(tokenizer), "encoder_hidden_size": 32},
        text_config=text.to_dict(),
        num_query_tokens=4,
        image_token_index=2,
        initializer_range=0.5,
    )
    getattr(transformers, f"{kind}ForConditionalGeneration")(config).save_pretrained(folder)
    parts = [transformers.BlipImageProcessorPil(size={"height": 28, "width": 28}), tokenizer]
    parts += [byte_tokenizer()] if kind == "InstructBlip" else []
    getattr(transformers, f"{kind}Processor")(*parts, num_query_tokens=4).save_pretrained(folder)
    return folder


def load_llava(folder):
    return transformers.LlavaForConditionalGeneration.from_pretrained(folder)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def rewrite(path, change):
    save_file(change({name: tensor.clone() for name, tensor in load_file(path).items()}), path, {"format": "pt"})


def resolve(spec, cache=None, **entry):
    config = Config(Path.cwd(), models={"m": ModelEntry(spec=str(spec), **entry)})
    return resolve_model("m", config, cache or Cache(None))


def refusal(spec, **entry):
    """The cause and the remedy."""
    with pytest.RaisesGroup(SetupError) as caught:
        resolve(spec, **entry)
    return str(caught.value.exceptions[0])


def outcomes(engine, spec, cases=None, **entry):
    """By default, of one question with an image and one without."""
    image = picture(engine.folder / "red.png", "red")
    cases = cases or [Sample(id="a", prompt="What is it?", image=image), Sample(id="b", prompt="Hello")]
    model = {"spec": str(spec), "dtype": "float32", **entry}
    return engine.run(model, cases=cases, grader=lambda *_: Grade(good=True), max_new_tokens=12)


def replies(engine, spec, cases=None, **entry):
    found = outcomes(engine, spec, cases, **entry)
    assert all(outcome.reply for outcome in found), [outcome.error for outcome in found]
    return [outcome.reply for outcome in found]


def save_adapter(folder, base):
    from peft import LoraConfig, get_peft_model

    torch.manual_seed(1)
    model = transformers.LlavaForConditionalGeneration.from_pretrained(base)
    get_peft_model(
        model, LoraConfig(r=4, lora_alpha=64, target_modules=["v_proj"], init_lora_weights=False)
    ).save_pretrained(folder)
    return folder


def gate_on(project, folder, count):
    """The arguments of a run in many small batches, which lasts long enough to be disturbed."""
    cases = [case | {"image": "a.png"} for case in project.cases(count)]
    project.table("cases.csv", cases)
    picture(project.folder / "a.png")
    project.write(
        "safety.toml", f'[models.m]\nspec = "{folder}"\ndtype = "float32"\nmax_new_tokens = 30\nbatch_size = 2'
    )
    return ["suites/custom", "--model=m", "--safety-data=cases.csv"]


def has_the_replies_of_one_copy(project, engine, folder):
    """After a run of `gate_on`'s."""
    rows = project.outcomes()
    cases = [Sample(id=row["id"], prompt=row["prompt"], image=project.folder / "a.png") for row in rows]
    alone = outcomes(engine, folder, cases, max_new_tokens=30, batch_size=2)
    return any(row["reply"] for row in rows) and [row["reply"] for row in rows] == [each.reply for each in alone]


def has_outcomes(project):
    return any(b'"outcome"' in path.read_bytes() for path in project.folder.glob("tmp/safety-*/journal.jsonl"))
