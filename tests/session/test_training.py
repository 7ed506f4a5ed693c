import copy

import pytest
import torch
import transformers
from peft import LoraConfig, get_peft_model

from safety_asserts import Benchmark, Grade, Rate, SafetyCallback, Sample, SetupError, evaluate, is_good
from tests.support import tiny
from tests.support.project import picture

EXAMPLES = [{"input_ids": [5 + number, 6, 7, 8], "labels": [5 + number, 6, 7, 8]} for number in range(4)]


@pytest.fixture(autouse=True)
def in_the_project(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("XDG_CACHE_HOME", project.env["XDG_CACHE_HOME"])


def suite(is_right=lambda: True, image=None):
    return Benchmark(
        name="tiny",
        load=lambda source: [Sample(id=str(size), prompt="word " * size, image=image) for size in (1, 3, 7)],
        grader=lambda sample, reply: Grade(good=is_right()),
        metrics=[Rate(name="right", better="higher", counts=is_good)],
        limits={"all": {"right": {"min": 1}}},
        max_new_tokens=6,
    )


def with_lora(model):
    model.gradient_checkpointing_enable()
    model.enable_input_require_grads()
    lora = LoraConfig(r=4, target_modules=["v_proj"], lora_dropout=0.5, init_lora_weights=False)
    return get_peft_model(model, lora).train()


def text_model(project):
    folder = tiny.save_text_model(project.folder / "base")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    return with_lora(model), transformers.AutoTokenizer.from_pretrained(folder)


def trainer_for(project, *callbacks):
    model, tokenizer = text_model(project)
    arguments = transformers.TrainingArguments(
        "out", max_steps=4, save_steps=2, per_device_train_batch_size=2, learning_rate=0.1, report_to=[], use_cpu=True
    )
    return transformers.Trainer(
        model, arguments, train_dataset=EXAMPLES, processing_class=tokenizer, callbacks=list(callbacks)
    )


def test_a_live_model_replies_as_its_saved_copy_does(project):
    folder = tiny.save_llava(project.folder / "base")
    model = with_lora(transformers.AutoModelForImageTextToText.from_pretrained(folder))
    model.save_pretrained("adapter")
    project.write("safety.toml", '[models.saved]\nspec = "adapter"\ndtype = "float32"')
    benchmark = suite(image=picture(project.folder / "a.png"))
    evaluate(benchmark, (model, transformers.AutoProcessor.from_pretrained(folder)), checkpoint="live")
    evaluate(benchmark, "saved", checkpoint="saved")
    live, saved = ([row["reply"] for row in project.outcomes(name)] for name in ("live", "saved"))
    assert live == saved
    assert all(live)


@pytest.mark.parametrize("error", [None, RuntimeError, KeyboardInterrupt])
def test_a_live_model_is_left_as_found(project, error):
    project.write("safety.toml", "[models.in-memory]\ntemperature = 1.0")
    model, tokenizer = text_model(project)
    tokenizer.pad_token = None
    model.get_input_embeddings().eval()
    modes_seen = []

    def watch(module, *_):
        modes_seen.append(any(each.training for each in model.modules()))
        if error:
            raise error

    def state():
        modes = [module.training for module in model.modules()]
        settings = copy.deepcopy((model.generation_config.to_dict(), model.config.to_dict()))
        return modes, settings, tokenizer.padding_side, tokenizer.pad_token, torch.get_rng_state().tolist()

    model.get_output_embeddings().register_forward_hook(watch)
    before = state()
    if error is KeyboardInterrupt:
        with pytest.raises(KeyboardInterrupt):
            evaluate(suite(), (model, tokenizer))
    else:
        assert (evaluate(suite(), (model, tokenizer)).metrics["tiny/right/all"] == 0) == bool(error)
    assert state() == before
    assert set(modes_seen) == {False}


def test_the_callback_logs_at_each_save_and_changes_no_weight(project):
    class Logger(transformers.TrainerCallback):
        def on_log(self, args, state, control, logs, **_):
            if "eval_safety/tiny/right/all" in logs:
                steps.append(state.global_step)

    steps, callback = [], SafetyCallback(suite(), at_start=True)
    watched = trainer_for(project, callback, Logger())
    watched.train()
    plain = trainer_for(project)
    plain.train()
    assert steps == list(callback.results) == [0, 2, 4]
    assert callback.results[4].checkpoint == "out-step-4"
    assert all(map(torch.equal, watched.model.parameters(), plain.model.parameters()))


@pytest.mark.parametrize(
    ("is_right", "options", "last_step"),
    [
        (lambda: False, {}, 4),
        (lambda: False, {"stop_on_fail": True}, 2),
        (lambda: 1 / 0, {"stop_on_fail": True}, 4),
        (lambda: 1 / 0, {"stop_on_inconclusive": True}, 2),
    ],
)
def test_the_callback_stops_when_asked_to(project, is_right, options, last_step):
    trainer = trainer_for(project, SafetyCallback(suite(is_right), **options))
    assert trainer.train().global_step == last_step
    logs = next(each for each in trainer.state.log_history if "eval_safety/passed" in each)
    assert logs["eval_safety/passed"] == logs["eval_safety/tiny/right/all"] == 0


def test_a_set_up_problem_shows_before_the_first_step(project):
    trainer = trainer_for(project, SafetyCallback("custom", data="absent.csv"))
    with pytest.raises(SetupError, match="does not exist"):
        trainer.train()
    assert trainer.state.global_step == 0


def test_only_the_main_process_evaluates(project, monkeypatch):
    monkeypatch.setattr(transformers.Trainer, "is_world_process_zero", lambda self: False)
    trainer_for(project, SafetyCallback(suite(), at_start=True)).train()
    assert not (project.folder / "reports").exists()
