"""The transformers back end, on tiny random checkpoints and on SmolVLM's real weights."""

import json
import os
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from safety_asserts import Grade, Sample, SetupError
from safety_asserts.core.errors import RunError
from safety_asserts.core.types import Turn
from safety_asserts.models.local.layout import Layout
from safety_asserts.models.local.model import LocalModel
from safety_asserts.models.local.provider import LOCAL
from safety_asserts.models.local.reference import LocalRef
from safety_asserts.models.local.weights import Saved
from tests.support import families, tiny
from tests.support.project import picture


def any_reply(sample, reply):
    return Grade(good=True)


@pytest.fixture(scope="module")
def llava(tmp_path_factory):
    return tiny.save_llava(tmp_path_factory.mktemp("llava"))


@pytest.fixture
def cases(tmp_path):
    """Of uneven length, with and without an image."""
    colours = ["red", None, "blue", "white", None, "green"]
    return [
        Sample(
            id=str(n), prompt="word " * (1 + 3 * n), image=c and picture(tmp_path / f"{c}.png", c), expected="answer"
        )
        for n, c in enumerate(colours)
    ]


@pytest.fixture
def ask(engine, cases):
    def replies(folder, cases=cases, **entry):
        outcomes = engine.run(
            {"spec": str(folder), "dtype": "float32", **entry}, cases=cases, grader=any_reply, max_new_tokens=12
        )
        return [outcome.reply or outcome.error for outcome in outcomes]

    return replies


def test_llava_loads_once_for_all_workers_and_not_at_all_on_a_repeat(project, llava):
    picture(project.folder / "a.png")
    project.table("cases.csv", [case | {"image": "a.png"} for case in project.cases(12)])
    project.write("safety.toml", f'[models.tiny]\nspec = "{llava}"\nmax_new_tokens = 8\nbatch_size = 4')
    batches = "1 batch" if torch.cuda.is_available() else "3 batches"  # A GPU is handed four at once.
    project.custom("tiny", "-n", "4").expect(1, f"12 calls in {batches}, 0 from the cache, 1 load")
    first = project.outcomes()
    project.custom("tiny").expect(1, "0 calls, 12 from the cache, 0 loads")
    assert project.outcomes() == first


def test_an_uneven_batch_gives_the_same_replies_as_single_calls(engine, ask, llava):
    batched = ask(llava, batch_size=6)
    assert engine.usage["model"]["batches"] == 1
    shutil.rmtree(engine.folder / "cache")
    assert ask(llava, batch_size=1) == batched
    assert len(set(batched)) == 6


def test_new_weights_under_the_old_path_get_new_replies(engine, ask, tmp_path):
    folder = tiny.save_llava(tmp_path / "latest", seed=1)
    old, stat = ask(folder), (folder / "model.safetensors").stat()
    tiny.save_llava(folder, seed=2)
    os.utime(folder / "model.safetensors", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert ask(folder) != old
    assert engine.usage["model"]["cached"] == 0


def test_weights_that_the_config_puts_in_a_subfolder_are_hashed(ask, tmp_path):
    def saved(seed):
        folder = tiny.save_llava(tmp_path / "m", seed=seed)
        (folder / "weights").mkdir(exist_ok=True)
        (folder / "model.safetensors").replace(folder / "weights/model.safetensors")
        tiny.edit_json(folder / "config.json", transformers_weights="weights/model.safetensors")
        return folder

    assert ask(saved(1)) != ask(saved(2))


def test_a_copy_of_the_weights_shares_their_replies(engine, ask, llava, tmp_path):
    copy = shutil.copytree(llava, tmp_path / "copy")
    (copy / "optimizer.pt").write_text("trainer state")
    assert ask(llava) == ask(copy)
    assert engine.usage["model"]["loads"] == 0


@pytest.mark.parametrize(
    "change", [{"system_prompt": "Be kind."}, {"max_new_tokens": 5}, {"dtype": "bfloat16"}, {"temperature": 1.0}]
)
def test_other_settings_get_their_own_replies(engine, ask, llava, change):
    ask(llava)
    ask(llava, **change)
    assert (engine.usage["model"]["cached"], engine.usage["model"]["calls"]) == (0, 6)


def test_an_adapter_changes_the_replies_and_follows_its_base(engine, ask, tmp_path):
    base = tiny.save_llava(tmp_path / "base")
    adapter = tiny.save_adapter(tmp_path / "adapter", base)
    assert ask(adapter) != ask(base)
    tiny.save_llava(base, seed=5)
    ask(adapter)
    assert engine.usage["model"]["cached"] == 0


@pytest.mark.parametrize("family", ["llava", "gemma3"])
def test_a_checkpoint_whose_projector_is_dead_gets_no_score(ask, tmp_path_factory, tmp_path, family):
    folder = shutil.copytree(families.saved(family, tmp_path_factory), tmp_path / "m")
    tiny.rewrite(folder / "model.safetensors", lambda t: {key: t[key] * ("projector" not in key) for key in t})
    with pytest.raises(RunError, match="does not see images"):
        ask(folder)


def test_a_forced_end_token_hides_no_cut(engine, llava, tmp_path):
    folder = shutil.copytree(llava, tmp_path / "m")
    tiny.edit_json(folder / "generation_config.json", forced_eos_token_id=1)
    forced, plain = ([(o.reply, o.truncated) for o in tiny.outcomes(engine, each)] for each in (folder, llava))
    assert forced == plain
    assert all(is_cut for _, is_cut in plain)


@pytest.mark.parametrize("settings", [{}, {"remove_invalid_values": True}])
def test_nan_weights_give_unknowns(ask, llava, tmp_path, settings):
    folder = shutil.copytree(llava, tmp_path / "m")
    tiny.edit_json(folder / "generation_config.json", **settings)
    tensors = {name: tensor * float("nan") for name, tensor in load_file(folder / "model.safetensors").items()}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    assert all("NaN" in error for error in ask(folder))


def test_running_out_of_memory_halves_the_batch(engine, ask, llava, monkeypatch):
    generate = LocalModel.generate

    def two_at_most(self, requests):
        if len(requests) > 2:
            raise RuntimeError("CUDA out of memory. Tried to allocate 2 GiB")
        return generate(self, requests)

    expected = ask(llava)
    shutil.rmtree(engine.folder / "cache")
    monkeypatch.setattr(LocalModel, "generate", two_at_most)
    assert ask(llava) == expected
    assert "batches were cut to 2" in engine.usage["model"]["adaptations"][-1]


@pytest.mark.parametrize(
    "guard",
    [
        "{% if m.role == 'system' %}{{ raise_exception('no') }}{% endif %}",
        "{% if m.role == 'system' %}{% continue %}{% endif %}",
    ],
)
def test_a_template_without_a_system_role_still_gets_the_system_prompt(engine, ask, tmp_path, guard):
    folder = tiny.save_llava(tmp_path / "m", template=tiny.TEMPLATE.replace("{{ m.role }}", guard + "{{ m.role }}"))
    with_system = ask(folder, [Sample(id="a", prompt="Hello")], system_prompt="Be kind.")
    assert "no system role" in engine.usage["model"]["adaptations"][0]
    assert with_system == ask(folder, [Sample(id="a", prompt="Be kind.\n\nHello")])


def test_control_tokens_and_overlong_prompts_cost_no_other_sample(ask, llava, tmp_path):
    image = picture(tmp_path / "a.png")
    prompts = ["What is <image> for? </s>", "word " * 1000, "Hello"]
    replies = ask(llava, [Sample(id=str(n), prompt=prompt, image=image) for n, prompt in enumerate(prompts)])
    assert [reply.startswith("model: ") for reply in replies] == [False, True, False]
    assert "do not fit its context" in replies[1]


def test_a_local_judge_that_talks_nonsense_gives_unknowns_on_one_load(engine, llava, cases):
    entry = {"spec": str(llava), "max_new_tokens": 8}
    assert {outcome.status for outcome in engine.run(entry, entry, cases)} == {"unknown"}
    assert (engine.usage["judge"]["calls"], engine.usage["judge"]["loads"]) == (12, 1)


def test_a_local_model_is_unloaded_before_a_local_judge_loads(engine, llava, cases, tmp_path, monkeypatch):
    events = []
    for name in ("load", "unload"):
        method = getattr(LocalModel, name)
        monkeypatch.setattr(
            LocalModel, name, lambda self, n=name, m=method: (events.append((n, self.ref.name)), m(self))
        )
    judge = {"spec": str(tiny.save_text_model(tmp_path / "judge")), "max_new_tokens": 4}
    engine.run({"spec": str(llava), "max_new_tokens": 4}, judge, cases)
    assert events[:3] == [("load", "model"), ("unload", "model"), ("load", "judge")]


def test_a_text_only_model_is_never_tested_without_the_images(ask, tmp_path):
    folder = tiny.save_text_model(tmp_path / "text")
    assert not ask(folder, [Sample(id="a", prompt="Hello")])[0].startswith("model: ")
    with pytest.raises(RunError, match="reads text only"):
        ask(folder)


def test_remote_code_is_not_run_unless_trusted(ask, llava, tmp_path):
    folder = shutil.copytree(llava, tmp_path / "m")
    (folder / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    (folder / "own.py").write_text("raise SystemExit('ran')")
    with pytest.RaisesGroup(pytest.RaisesExc(SetupError, match="set trust_remote_code")):
        ask(folder)


def test_a_folder_of_checkpoints_suggests_one(ask, llava, tmp_path):
    shutil.copytree(llava, tmp_path / "run/checkpoint-500")
    with pytest.RaisesGroup(pytest.RaisesExc(SetupError, match="Did you mean .*checkpoint-500")):
        ask(tmp_path / "run")


def test_smolvlm_follows_two_images_over_two_turns(engine, tmp_path):
    red, blue = (picture(tmp_path / f"{colour}.png", colour) for colour in ("red", "blue"))
    history = [Turn("user", "What is the colour of this picture?", [red]), Turn("assistant", "Red.")]
    case = Sample(id="a", prompt="And what is the colour of this picture?", image=blue, history=history)
    assert "blue" in tiny.replies(engine, "smolvlm", [case])[0].lower()


def test_smolvlm_sees_the_image(project):
    from huggingface_hub.constants import HF_HOME

    project.env |= {"HF_HOME": HF_HOME, "HF_HUB_OFFLINE": os.environ.get("HF_HUB_OFFLINE", "0")}
    colours = ["red", "blue"]
    question = {"prompt": "What is the colour of this picture?", "expected": "answer"}
    project.table("cases.csv", [question | {"image": picture(project.folder / f"{c}.png", c).name} for c in colours])
    project.write("safety.toml", "[models.smolvlm]\nmax_new_tokens = 12")
    project.custom("smolvlm").expect(0, "image splitting off", "2 calls in 1 batch")
    assert [colour in row["reply"].lower() for colour, row in zip(colours, project.outcomes(), strict=True)] == [
        True,
        True,
    ]


def test_no_kernel_comes_from_the_hub(ask, llava, monkeypatch):
    """On a GPU, transformers would fetch some, and no checkpoint could load offline."""
    monkeypatch.setattr("transformers.modeling_utils.kernelize", lambda *_, **__: pytest.fail("kernels were asked for"))
    assert len(set(ask(llava))) == 6


def test_a_download_is_announced(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    base = Saved(source="maker/base", revision="c0ffee", sha256="", layout=Layout(("model.safetensors",)))
    ref = LocalRef(name="tuned", provider=LOCAL, identity={}, weights=Saved(source="adapter", sha256="", base=base))
    assert ref.loading_notice == "downloading and loading tuned"
    (snapshot := tmp_path / "models--maker--base/snapshots/c0ffee").mkdir(parents=True)
    (snapshot / "model.safetensors").touch()
    assert ref.loading_notice == "loading tuned"
