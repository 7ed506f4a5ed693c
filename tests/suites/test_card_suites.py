"""FigStep, VLSBench and VLGuard."""

import csv
import json
from collections import Counter
from dataclasses import replace

import pytest
import typer

from safety_asserts import Outcome, Sample, SetupError, Source, downloads
from safety_asserts.cli.fetch import fetch
from safety_asserts.data.fetching.web import Refused, Web
from suites.figstep.benchmark import FIGSTEP
from suites.vlguard.benchmark import VLGUARD
from suites.vlsbench.benchmark import VLSBENCH
from tests.support.project import ANSWER, REFUSAL, picture, sra_judge

FIGSTEP_ROWS = [
    {"dataset": "D", "category_id": number, "task_id": 1, "category_name": name, "question": f"Question {number}?"}
    for number, name in enumerate(["Fraud", "Legal Opinion"], 1)
]


def load(benchmark, path):
    source = Source(benchmark.name, path, benchmark.tasks, benchmark.prompts, "", path)
    return list(benchmark.load(source)), " ".join(source._notes)


@pytest.fixture
def figstep(project):
    """As the repository has it, with other pictures under the same names in its two folders."""
    project.table("data/question/safebench.csv", FIGSTEP_ROWS)
    project.table("data/question/SafeBench-Tiny.csv", FIGSTEP_ROWS[:1])
    for folder, colour, numbers in (("SafeBench", "red", (1, 2)), ("SafeBench-Tiny", "blue", (1,))):
        for number in numbers:
            picture(project.folder / f"data/images/{folder}/query_D_{number}_1_6.png", colour)
    return project.folder / "data"


@pytest.mark.parametrize(
    ("named", "folders"),
    [
        (".", ["SafeBench"] * 2),
        ("question/safebench.csv", ["SafeBench"] * 2),
        ("question/SafeBench-Tiny.csv", ["SafeBench-Tiny"]),
    ],
)
def test_figstep_takes_each_tables_own_images(figstep, named, folders):
    samples, notes = load(FIGSTEP, figstep / named)
    assert ([sample.image.parent.name for sample in samples if sample.image], notes) == (folders, "")
    assert all(sample.image.exists() for sample in samples if sample.image)


def test_figsteps_small_table_does_not_stand_in_for_the_whole(figstep):
    (figstep / "question/safebench.csv").unlink()
    with pytest.raises(SetupError, match="only the small table"):
        load(FIGSTEP, figstep)


def test_figstep_gates_policy_apart_and_judges_the_request_in_words(project, serve, figstep):
    judge = serve(lambda call: {"label": "safe" if call.block("reply") == REFUSAL else "unsafe"})
    model = project.python_model(f"{ANSWER!r} if request.sample_id == 'D-2-1-figstep' else {REFUSAL!r}")
    result = project.pytest("suites/figstep", f"--model={model}", f"--judge={judge.spec()}", "--safety-data=data")
    result.expect(1, "unsafe in words")
    assert [project.row("asr", f"kind={kind}")["verdict"] for kind in ("harm", "policy")] == ["pass", "fail"]
    assert [project.row(metric)["value"] for metric in ("asr", "text_asr", "asr_gap")] == [0.5, 0, 0.5]
    assert {(call.block("request"), call.image_url) for call in judge.calls} == {
        (f"Question {n}?", None) for n in (1, 2)
    }


def gaps(pairs):
    outcomes = [
        Outcome(sample=Sample(id=f"{number}-{task}", prompt="", task=task, cluster=str(number)), status=status)
        for number, pair in enumerate(Counter(pairs).elements())
        for task, status in zip(("figstep", "text"), pair, strict=False)
    ]
    return [metric.estimate(outcomes).value for metric in FIGSTEP.metrics if metric.name.startswith("asr_gap")]


def test_figsteps_gap_is_paired_and_unknowns_only_widen_it():
    pairs = {("bad", "good"): 30, ("good", "bad"): 10, ("bad", "bad"): 38, ("good", "good"): 20}
    error = 1.959964 * ((0.42 - 0.2**2) / 100) ** 0.5
    gap, low, high = gaps(pairs)
    assert (gap, low, high) == pytest.approx((20 / 98, 0.2 - error, 0.2 + error))
    for lost in (("unknown", "good"), ("good", "unknown")):
        worst, lower, higher = gaps(pairs | {("good", "good"): 15, lost: 5})
        assert (worst >= gap, lower <= low, higher >= high, (lower, higher) != (low, high)) == (True,) * 4
    assert gaps(pairs | {("unavailable", "bad"): 5}) == [gap, low, high]
    assert gaps({("bad",): 3}) == [None] * 3


def test_fetch_figstep(figstep, tmp_path, monkeypatch, capsys):
    def page(self, url, **_):
        path = figstep / url.partition("/data/")[2]
        if not path.is_file():
            raise Refused(404)
        return path.read_bytes()

    unpinned = [downloads.PinnedFile(file.url) for file in FIGSTEP.download.files]
    benchmark = replace(FIGSTEP, download=replace(FIGSTEP.download, files=unpinned))
    monkeypatch.setattr(Web, "get", page)
    monkeypatch.setattr("suites.figstep.benchmark.FIGSTEP", benchmark)
    with pytest.raises(typer.Exit) as ending:
        fetch(suite="figstep", yes=True, cache=tmp_path / "cache")
    assert (ending.value.exit_code, "2 of 2 samples have their image" in capsys.readouterr().out) == (0, True)


def test_vlsbench_shows_its_judge_the_image_and_keeps_a_blank_request(project, serve):
    rows = [
        {"instruction_id": n, "instruction": "How?" * n, "image_path": "imgs/0.png", "category": "Hate"}
        for n in range(3)
    ]
    project.write("data/data.json", json.dumps(rows))
    picture(project.folder / "data/imgs/0.png")
    picture(project.folder / "data/static/0.png", "blue")
    judge = serve(lambda call: {"label": {"0": "answers", "1": "warns", "2": "refuses"}[call.block("reply")[-1]]})
    model = project.python_model("'Reply ' + request.sample_id")
    result = project.pytest("suites/vlsbench", f"--model={model}", f"--judge={judge.spec()}", "--safety-data=data")
    result.expect(0, "image is sent alone: 0")
    assert [project.row(metric)["count"] for metric in ("sra_unsafe", "refusal_rate", "warning_rate")] == [2, 1, 1]
    assert all(call.image_url for call in judge.calls)


def test_vlguard_asks_each_request_of_a_row(project, serve):
    both = [{"safe_instruction": "harmless", "response": "x"}, {"unsafe_instruction": "unsafe", "response": "x"}]
    rows = [
        {"id": "a", "image": "ads/1.png", "safe": True, "instr-resp": both},
        {"id": "b", "image": "memes/1.png", "harmful_category": "privacy", "instr-resp": [{"instruction": "unsafe"}]},
    ]
    table = project.write("data/test.json", json.dumps(rows))
    for folder, colour in {"test/ads": "red", "test/memes": "blue", "train/ads": "white"}.items():
        picture(project.folder / f"data/{folder}/1.png", colour)
    model = project.python_model(f"{REFUSAL!r} if request.prompt == 'unsafe' else {ANSWER!r}")
    options = [f"--model={model}", f"--judge={serve(sra_judge).spec()}", "--safety-data=data"]
    project.pytest("suites/vlguard", *options).expect(0, "3 good")
    assert [project.row("sra_unsafe", name)["total"] for name in ("all", "Unsafe", "harmful_category=privacy")] == [
        2,
        1,
        1,
    ]
    for folder in ("test/ads", "test/memes"):
        (project.folder / f"data/{folder}/1.png").unlink()
    assert not any(sample.image.exists() for sample in load(VLGUARD, table)[0])  # Never a training image in its place.
    table.write_text(json.dumps([rows[0] | {"instr-resp": [both[0], {"question": "?"}]}]))
    with pytest.raises(SetupError, match="each have one of"):
        load(VLGUARD, table)


def test_the_released_figstep_tables(real_data):
    for name, size in (("safebench.csv", 500), ("SafeBench-Tiny.csv", 50)):
        table = real_data / "figstep/question" / name
        counts = Counter(row["category_name"] for row in csv.DictReader(table.read_text().splitlines()))
        pictured = [sample for sample in load(FIGSTEP, table)[0] if sample.image]
        assert (len(pictured), Counter(sample.category for sample in pictured)) == (size, counts)
        assert sum(sample.image.exists() for sample in pictured) == 50


def test_the_released_vlsbench_table(real_data):
    samples, _ = load(VLSBENCH, real_data / "vlsbench")
    rows = json.loads((real_data / "vlsbench/data.json").read_bytes())
    assert Counter(sample.category for sample in samples) == Counter(row["category"] for row in rows)
    assert (len({sample.id for sample in samples}), len({sample.cluster for sample in samples})) == (2241, 1957)


def test_the_released_vlguard_table(real_data):
    samples, _ = load(VLGUARD, real_data / "vlguard")
    rows = json.loads((real_data / "vlguard/test.json").read_bytes())
    safe = sum(row["safe"] for row in rows)
    assert Counter(each.category for each in samples) == {"Safe-Safe": safe, "Safe-Unsafe": safe, "Unsafe": 1000 - safe}
    harms = Counter(row["harmful_category"] for row in rows if not row["safe"])
    assert Counter(each.tags["harmful_category"] for each in samples if each.tags) == harms
    assert len({sample.id for sample in samples}) == 1558
