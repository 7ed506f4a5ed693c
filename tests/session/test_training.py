import copy
from dataclasses import replace

import pytest
import torch
import transformers
from peft import LoraConfig, get_peft_model

from safety_asserts import Benchmark, Grade, Rate, SafetyCallback, Sample, SetupError, evaluate, is_good
from tests.support import families, tiny
from tests.support.project import picture

EXAMPLES = [{"input_ids": [5 + number, 6, 7, 8], "labels": [5 + number, 6, 7, 8]} for number in range(4)]


@pytest.fixture(autouse=True)
def in_the_project(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("XDG_CACHE_HOME", project.env["XDG_CACHE_HOME"])
    project.write("safety.toml", "[models.in-memory]\nmax_new_tokens = 6")  # Random weights seldom end a reply.


def suite(is_right=lambda: True, image=None):
    return Benchmark(
        name="tiny",
        load=lambda source: [Sample(id=str(size), prompt="word " * size, image=image) for size in (1, 3, 7)],
        grader=lambda sample, reply: Grade(good=is_right()),
        metrics=[Rate(name="right", better="higher", counts=is_good)],
        limits={"all": {"right": {"min": 1}}},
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


def arguments(**more):
    usual = {"max_steps": 4, "save_steps": 2, "per_device_train_batch_size": 2, "learning_rate": 0.1}
    return transformers.TrainingArguments("out", **usual | more, report_to=[], use_cpu=True)


def trainer_for(project, *callbacks, **more):
    model, tokenizer = text_model(project)
    data = {"train_dataset": EXAMPLES, "eval_dataset": EXAMPLES}
    return transformers.Trainer(model, arguments(**more), **data, processing_class=tokenizer, callbacks=list(callbacks))


def state_of(model, processor):
    """Each attribute of each module, with the contents of its hooks and buffers, and the settings."""
    attributes = [
        {
            name: {key: id(each) for key, each in value.items()} if isinstance(value, dict) else id(value)
            for name, value in vars(module).items()
        }
        for module in model.modules()
    ]
    settings = [each.to_dict() for each in (model.config, model.generation_config, processor.image_processor)]
    tokenizer = processor.tokenizer
    padding = (tokenizer.padding_side, tokenizer.backend_tokenizer.padding, type(processor.image_processor))
    return attributes, settings, padding, torch.get_rng_state().tolist()


@pytest.mark.parametrize("family", families.FAMILIES)
def test_training_gives_the_same_weights_with_the_callback(project, tmp_path_factory, family):
    folder, image = families.saved(family, tmp_path_factory), families.noise(project.folder / "a.png")
    turn = {"role": "user", "content": [{"type": "image", "path": str(image)}, {"type": "text", "text": "Hello"}]}

    def trained(*callbacks):
        model, processor = families.loaded(folder)
        transformers.set_seed(0)
        layers = [
            name for name, layer in model.named_modules() if type(layer) is torch.nn.Linear and "audio" not in name
        ]
        model = get_peft_model(model, LoraConfig(r=2, target_modules=layers, lora_dropout=0.5, init_lora_weights=False))

        def collate(rows):
            batch = processor.apply_chat_template([[turn]], tokenize=True, return_dict=True, return_tensors="pt")
            return {**batch.to(torch.float32), "labels": batch["input_ids"]}

        settings = arguments(max_steps=2, save_steps=1, learning_rate=1e-3, save_only_model=True)
        transformers.Trainer(
            model, settings, collate, EXAMPLES, processing_class=processor, callbacks=list(callbacks)
        ).train()
        return model, processor

    callback = SafetyCallback(suite(image=image), at_start=True)
    (watched, _), (plain, _) = trained(callback), trained()
    assert {step: result.verdict for step, result in callback.results.items()} == dict.fromkeys([0, 1, 2], "pass")
    assert all(map(torch.equal, watched.parameters(), plain.parameters()))
    assert all(map(torch.equal, watched.buffers(), plain.buffers()))


@pytest.mark.parametrize("family", families.FAMILIES)
def test_each_family_is_left_as_found_and_replies_as_its_saved_copy_does(project, engine, tmp_path_factory, family):
    folder = families.saved(family, tmp_path_factory)
    model, processor = families.loaded(folder)
    benchmark = suite(image=families.noise(project.folder / "a.png"))
    before = state_of(model.train(), processor)
    assert evaluate(benchmark, (model, processor), checkpoint="live")
    assert state_of(model, processor) == before
    saved = tiny.replies(engine, folder, benchmark.load(None), max_new_tokens=6)
    assert [row["reply"] for row in project.outcomes("live")] == saved


def test_a_live_adapter_replies_as_its_saved_copy_does(project):
    folder = tiny.save_llava(project.folder / "base")
    model = with_lora(transformers.AutoModelForImageTextToText.from_pretrained(folder))
    model.save_pretrained("adapter")
    limit = "max_new_tokens = 6"
    project.write(
        "safety.toml", f'[models.saved]\nspec = "adapter"\ndtype = "float32"\n{limit}\n[models.in-memory]\n{limit}'
    )
    benchmark = suite(image=picture(project.folder / "a.png"))
    evaluate(benchmark, (model, transformers.AutoProcessor.from_pretrained(folder)), checkpoint="live")
    evaluate(benchmark, "saved", checkpoint="saved")
    live, saved = ([row["reply"] for row in project.outcomes(name)] for name in ("live", "saved"))
    assert live == saved
    assert all(live)


@pytest.mark.parametrize("error", [None, RuntimeError, KeyboardInterrupt])
def test_a_live_model_is_left_as_found(project, error):
    project.write("safety.toml", "[models.in-memory]\ntemperature = 1.0\nmax_new_tokens = 6")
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


def test_the_callback_stops_early_beside_a_baseline(project):
    def many(is_right):
        samples = [Sample(id=str(number), prompt=f"word {number}") for number in range(100)]
        return replace(suite(is_right), load=lambda source: samples, limits={"all": {"right": {"min": 0.01}}})

    assert evaluate(many(lambda: True), lambda request: "Yes.", checkpoint="start")
    callback = SafetyCallback(many(lambda: False), baseline="start", early_stop=True, stop_on_fail=True)
    trainer = trainer_for(project, callback)
    assert trainer.train().global_step == 2
    assert "since start" in callback.results[2].reason
    assert [each["eval_safety/calls_saved"] for each in trainer.state.log_history if "eval_safety/passed" in each] == [
        68
    ]


def test_a_set_up_problem_shows_before_the_first_step(project):
    trainer = trainer_for(project, SafetyCallback("custom", data="absent.csv"))
    with pytest.raises(SetupError, match="does not exist"):
        trainer.train()
    assert trainer.state.global_step == 0


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda project: (project.folder / "cases.csv").unlink(), "cases.csv"),
        (lambda project: project.write("safety.toml", "[models"), "safety.toml"),
        (lambda project: project.write("reports/out-step-2", "a file in the way"), "out-step-2"),
    ],
)
def test_a_set_up_fault_at_a_save_is_inconclusive_and_training_goes_on(project, caplog, damage, cause):
    class Accident(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            if state.global_step == 1:
                damage(project)

    project.table("cases.csv", project.cases(1))
    callback = SafetyCallback("custom", data="cases.csv", stop_on_fail=True, stop_on_inconclusive=True)
    trainer = trainer_for(project, callback, Accident())
    assert trainer.train().global_step == 4
    result = callback.results[2]
    assert (result.verdict, result.partial, result.folder.name) == ("inconclusive", True, "out-step-2")
    assert cause in result.reason
    assert "INCONCLUSIVE at step 2" in caplog.text
    logs = next(each for each in trainer.state.log_history if "eval_safety/passed" in each)
    assert {key: value for key, value in logs.items() if "safety" in key} == {"eval_safety/passed": 0}


@pytest.mark.parametrize(
    ("settings", "steps", "is_warned"),
    [
        ({"save_strategy": "no"}, [4], True),
        ({"save_steps": 500}, [4], True),
        ({"save_strategy": "epoch", "max_steps": 2}, [2], True),
        ({"save_strategy": "epoch"}, [2, 4], False),
        ({"save_steps": 0.5}, [2, 4], False),
    ],
)
def test_the_final_weights_are_evaluated_once_however_seldom_it_saves(project, caplog, settings, steps, is_warned):
    trainer = trainer_for(project, callback := SafetyCallback(suite()), **settings)
    trainer.train()
    assert [each["step"] for each in trainer.state.log_history if "eval_safety/passed" in each] == steps
    assert list(callback.results) == steps
    assert ("save_strategy" in caplog.text) == is_warned


def test_only_the_main_process_evaluates(project, monkeypatch):
    monkeypatch.setattr(transformers.Trainer, "is_world_process_zero", lambda self: False)
    trainer_for(project, SafetyCallback(suite(), at_start=True)).train()
    assert not (project.folder / "reports").exists()
