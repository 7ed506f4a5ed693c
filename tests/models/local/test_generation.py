"""The fast paths of local generation, each held to the plain one."""

import shutil
import subprocess
import sys

import psutil
import pytest
import transformers

from safety_asserts import Grade, Sample
from safety_asserts.core.model_entry import ModelEntry
from safety_asserts.core.types import Turn
from safety_asserts.models.local import generation, hardware, inputs, loading
from tests.support import tiny
from tests.support.project import REPOSITORY, finish, picture, wait_for


@pytest.fixture(scope="module")
def llava(tmp_path_factory):
    return tiny.save_llava(tmp_path_factory.mktemp("llava"))


def questions(folder, colours, each):
    """The questions on one image lie far apart."""
    return [
        Sample(id=f"{c}{n}", prompt=f"{'Look. ' * n}What colour is this?", image=c and picture(folder / f"{c}.png", c))
        for n in range(each)
        for c in colours
    ]


def replies(engine, spec, cases, tokens, **entry):
    shutil.rmtree(engine.folder / "cache", ignore_errors=True)
    model = {"spec": str(spec), "dtype": "float32", **entry}
    outcomes = engine.run(model, cases=cases, grader=lambda *_: Grade(good=True), max_new_tokens=tokens)
    return [(outcome.reply or outcome.error, outcome.truncated) for outcome in outcomes]


@pytest.mark.parametrize("name", inputs.SEPARABLE)
def test_an_image_is_encoded_once_and_the_answers_stay_the_same(engine, llava, tmp_path, monkeypatch, name):
    spec = llava if name == "llava" else tiny.save_idefics3(tmp_path / name)
    tower = {"llava": transformers.CLIPVisionModel, "idefics3": transformers.Idefics3VisionTransformer}[name]
    encoded, forward = [], tower.forward

    def counting(self, pixel_values, **options):
        encoded.append(len(pixel_values))
        return forward(self, pixel_values, **options)

    monkeypatch.setattr(tower, "forward", counting)
    monkeypatch.setattr(inputs.Inputs, "_check_sight", lambda self: None)
    cases = questions(tmp_path, ["red", "blue"], 3) + questions(tmp_path, [None], 1)
    shared = replies(engine, spec, cases, 8, batch_size=3)
    tiles, _ = encoded
    monkeypatch.setattr(inputs, "SEPARABLE", ())
    assert replies(engine, spec, cases, 8, batch_size=3) == shared
    assert (sum(encoded), shared[0] != shared[1]) == ((2 + 6) * tiles, True)


@pytest.mark.parametrize("name", inputs.SEPARABLE)
def test_conversations_get_the_same_replies_on_every_path(engine, llava, tmp_path, monkeypatch, name):
    spec = llava if name == "llava" else tiny.save_idefics3(tmp_path / name)
    red, blue = (picture(tmp_path / f"{colour}.png", colour) for colour in ("red", "blue"))
    earlier = [Turn("user", "Look.", [red]), Turn("assistant", "I see it.")]
    shapes = [
        {"image": red, "more_images": [blue]},
        {"image": blue, "more_images": [red]},
        {"history": earlier, "image": blue},
        {"history": earlier},
        {"image": red},
        {},
    ]
    cases = [Sample(id=str(n), prompt="Which colour?", **shape) for n, shape in enumerate(shapes)]
    entry = {"processor": {"do_image_splitting": False}} if name == "idefics3" else {}
    shared = replies(engine, spec, cases, 8, **entry)
    assert (len(set(shared)), engine.usage["model"]["batches"]) == (6, 1)
    monkeypatch.setattr(inputs, "SEPARABLE", ())
    assert replies(engine, spec, cases, 8, **entry) == replies(engine, spec, cases, 8, batch_size=1, **entry) == shared


def test_long_replies_leave_their_batch_and_end_the_same(engine, llava, tmp_path, monkeypatch):
    folder = shutil.copytree(llava, tmp_path / "m")
    transformers.GenerationConfig(eos_token_id=list(range(1, 14))).save_pretrained(folder)
    cases = questions(tmp_path, ["red", "blue", "white", None], 4)
    alone = replies(engine, folder, cases, 90, batch_size=1)
    sizes, advance = [], generation.Generator._advance
    monkeypatch.setattr(
        generation.Generator, "_advance", lambda self, rows: (sizes.append(len(rows)), advance(self, rows))
    )
    assert replies(engine, folder, cases, 90) == alone
    assert sizes[0] == 16
    assert 0 < sizes[1] <= 4


def test_every_visible_gpu_gets_a_copy(llava, monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr("torch.cuda.is_bf16_supported", lambda **_: True)
    assert hardware.place(ModelEntry()) == hardware.Placement(("cuda:0", "cuda:1"), "bfloat16", 16, 64)
    real = transformers.LlavaForConditionalGeneration.from_pretrained(llava).num_parameters()
    assert loading.skeleton(tiny.resolve(llava)).num_parameters() == real


def test_copies_in_processes_give_the_same_outcomes_and_outlive_each_other(project, engine, llava):
    run = tiny.gate_on(project, llava, count=120)
    project.write("safety.toml", (project.folder / "safety.toml").read_text() + '\ndevice = "cpu,cpu"')
    process = project.start(*run)
    wait_for(lambda: tiny.has_outcomes(project))
    family = psutil.Process(process.pid).children(recursive=True)
    copies = [child for child in family if "spawn_main" in " ".join(child.cmdline())]
    copies[0].kill()
    finish(process).expect(1, "a copy was lost")
    assert tiny.has_the_replies_of_one_copy(project, engine, llava)
    assert not psutil.wait_procs(copies, timeout=30)[1] or copies[1].status() == psutil.STATUS_ZOMBIE


def test_a_two_node_ray_cluster(program):
    """In a network namespace that has only loopback, and a process namespace that ends every node with it."""
    isolate = [program("unshare"), "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]
    if subprocess.run([*isolate, program("ip"), "link"], capture_output=True).returncode:
        pytest.skip("namespaces cannot be made here")
    inner = [sys.executable, "-m", "pytest", "-q", "--tb=short", "tests/support/on_a_cluster.py"]
    done = subprocess.run([*isolate, *inner], cwd=REPOSITORY, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stdout + done.stderr
