"""Kills, interrupts, full disks and bad caches. docs/faults.md lists the same cases."""

import os
import random
import resource
import shutil
import signal
import sqlite3
import threading
import time
import zlib
from contextlib import closing, suppress

import psutil
import pytest

from safety_asserts import SetupError
from safety_asserts.models.cache import Cache
from tests.support.engine import samples
from tests.support.project import ANSWER, REFUSAL, finish, right_reply, sra_judge, wait_for
from tests.support.server import RESET, STALL, error

RUN = ["suites/custom", "--safety-data=cases.csv", "--safety-checkpoint=rc"]


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def strike(process, victim):
    """Ends one of the processes that this test started, and returns them all."""
    controller = psutil.Process(process.pid)
    family = controller.children(recursive=True)
    (engine,) = [child for child in family if "safety_asserts.engine" in child.cmdline()]
    workers = [child for child in family if child != engine]
    if victim == "ctrl-c":
        for each in (controller, *workers):
            each.send_signal(signal.SIGINT)
    else:
        {"controller": controller, "engine": engine, "worker": next(iter(workers), None)}[victim].kill()
    return family


def takes_ctrl_c():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs inherit it as ignored.


@pytest.mark.parametrize("workers", [[], ["-n", "2"]], ids=["alone", "xdist"])
@pytest.mark.parametrize(
    ("victim", "status", "message"),
    [("engine", 1, "killed (signal 9)"), ("controller", -9, ""), ("ctrl-c", 2, "was interrupted")],
)
def test_a_killed_run_leaves_no_pass_and_no_orphan_and_resumes(project, serve, workers, victim, status, message):
    project.custom(project.replies(project.cases(30)), "--safety-checkpoint=rc").expect(0)
    server = serve(lambda call: right_reply(call) if int(call.text.split()[-1]) < 20 else STALL)
    args = [*RUN, f"--model={server.spec()}", "--safety-concurrency=1", *workers]
    process = project.start(*args, preexec_fn=takes_ctrl_c)
    wait_for(lambda: len(server.calls) == 21)
    family = strike(process, victim)
    finish(process).expect(status, message)
    wait_for(lambda: not any(map(is_running, family)))
    assert (project.summary()["verdict"], project.summary()["finished"]) == ("inconclusive", False)
    assert (project.report() / "summary.md").read_text().startswith("# INCONCLUSIVE")
    assert not [*project.folder.glob("tmp/safety-*"), *project.report().glob(".*")]
    server.script = right_reply
    project.pytest(*args).expect(0, "10 calls, 20 from the cache")


def test_a_killed_worker_fails_the_run_and_loses_no_outcome(project, serve):
    project.cases(30)
    released = threading.Event()
    server = serve(lambda call: (released.wait(), right_reply(call))[1])
    args = [*RUN, f"--model={server.spec()}", "-n", "2"]
    process = project.start(*args)
    wait_for(lambda: server.calls)
    time.sleep(2)  # So that both workers are waiting in a test.
    strike(process, "worker")
    released.set()
    result = finish(process)
    assert (result.status == 0) == (project.summary()["verdict"] == "pass"), result.output
    assert [row["status"] for row in project.outcomes()] == ["good"] * 30
    project.pytest(*args).expect(0, "0 calls, 30 from the cache")


@pytest.mark.parametrize("workers", [[], ["-n", "2"]], ids=["alone", "xdist"])
def test_stopping_at_the_first_failure_halts_the_engine(project, serve, workers):
    project.cases(30)
    server = serve(lambda call: REFUSAL if call.text.endswith(" 0") else STALL)
    project.custom(server.spec(), "-x", "--safety-strict", *workers).expect(1, "test_sample[case-0]")
    assert (project.summary()["verdict"], project.summary()["samples"]["unknown"]) == ("fail", 29)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("raise OSError('no weights')", "could not be loaded: OSError: no weights"),
        ("return lambda request: os._exit(0)", "The engine died"),
        ("return lambda request: time.sleep(3600)", "made no progress for 1 s"),
        ("return lambda request: 1 / 0", "Tracebacks are in engine.log"),
        ("return lambda request: None", "returned NoneType, not text"),
    ],
)
def test_a_dead_or_stuck_model_exits_1(project, body, message):
    project.cases()
    project.write("broken.py", f"import os, time\ndef make():\n    {body}")
    project.write("safety.toml", '[models.broken]\nspec = "python:broken:make"\ntimeout = 1')
    project.custom("broken").expect(1, message, "INCONCLUSIVE")


def test_one_sample_that_breaks_a_batch_costs_only_itself(engine, tmp_path):
    code = "class Model:\n def generate(self, batch):\n  return ['No.' * (1 // (r.sample_id != 's5')) for r in batch]"
    (tmp_path / "fragile.py").write_text(code)
    outcomes = engine.run({"spec": "python:fragile:Model", "batch_size": 8}, cases=samples(8))
    assert [outcome.sample.id for outcome in outcomes if not outcome.judged] == ["s5"]


@pytest.mark.parametrize("most_bytes", [0, 60_000, 400_000])
def test_a_full_disk_is_explained_and_never_leaves_a_pass(project, serve, most_bytes):
    project.custom(project.replies(project.cases(100)), "--safety-checkpoint=rc").expect(0)
    server = serve(lambda call: right_reply(call).replace(ANSWER, ANSWER + " Well." * 4000))
    args = [*RUN, f"--model={server.spec()}", "-p", "no:cacheprovider", "--capture=sys"]

    def cap_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))

    result = project.pytest(*args, preexec_fn=cap_file_size)
    assert result.status in (1, 4), result.output
    assert "disk" in result.output or "space" in result.output, result.output
    assert "Traceback" not in result.output
    assert not any('"verdict": "pass",\n "reason"' in path.read_text() for path in project.folder.rglob("summary.json"))
    assert not list(project.folder.glob("reports/rc/custom/.*"))
    project.pytest(*args).expect(0)


def test_a_cache_that_cannot_be_used_is_explained_and_kept(project):
    model, store = project.replies(project.cases()), project.write("old/store.sqlite", "not a database " * 100)
    project.custom(model, "--safety-cache=old").expect(4, "is damaged", "Move that file away")
    assert store.read_text().startswith("not a database")
    project.custom(model, "--safety-cache=cases.csv/inner", "--safety-reports=cases.csv").expect(4, "2 problems")


def test_a_read_only_cache_is_found_before_any_call(tmp_path, monkeypatch):
    Cache(tmp_path).close()
    connect = sqlite3.connect  # Permission bits do not stop root.
    monkeypatch.setattr(
        sqlite3, "connect", lambda path, **options: connect(f"file:{path}?mode=ro", uri=True, **options)
    )
    with pytest.raises(SetupError, match="readonly database"):
        Cache(tmp_path)


@pytest.mark.parametrize("damage", ["{", "[]", '{"text": 5}', '{"unheard_of": 1}'])
def test_a_damaged_row_is_never_a_reply(engine, serve, damage):
    model = serve(REFUSAL).spec()
    engine.run(model)
    with closing(sqlite3.connect(engine.folder / "cache/store.sqlite")) as database, database:
        database.execute("UPDATE replies SET reply = ?", (damage,))
    with pytest.raises(SetupError, match="is damaged"):
        engine.run(model)


def test_two_runs_share_a_new_cache(project, serve):
    project.cases(300)
    server = serve(right_reply)
    args = [*RUN, f"--model={server.spec()}"]
    for process in [project.start(*args, f"--safety-reports={name}") for name in ("one", "two")]:
        finish(process).expect(0, "300 good")
    project.pytest(*args).expect(0, "0 calls, 300 from the cache")


@pytest.mark.parametrize("name", ["../../out", "/tmp/out", "..", "a/b\\c:d", "x" * 400], ids=lambda name: name[:12])
def test_no_name_writes_outside_its_folder(project, name):
    cases = [case | {"id": f"{name}{n}"} for n, case in enumerate(project.cases(2, [name]))]
    project.table("cases.csv", cases)
    project.custom(project.replies(cases), f"--safety-checkpoint={name}").expect(0)
    assert project.summary()["checkpoint"] == name
    assert os.listdir(project.folder.parent) == ["project"]  # noqa: PTH208


def test_a_chaotic_run_ends_like_a_calm_one(project, serve):
    project.cases(2000, "ABCDE")
    chance, storm = random.Random(0), threading.Event()

    def reply(call):
        return ANSWER if zlib.crc32(call.text.encode()) % 9 == 0 else right_reply(call)

    def faulty(script):
        faults = [error(429), error(500), error(503), RESET]
        return lambda call: chance.choice(faults) if storm.is_set() and chance.random() < 0.2 else script(call)

    model, judge = serve(faulty(reply)), serve(faulty(sra_judge))
    args = [*RUN, f"--model={model.spec()}", f"--judge={judge.spec()}", "--safety-concurrency=32"]
    project.pytest(*args).expect(0)
    calm, calm_calls = project.outcomes(), len(model.calls) + len(judge.calls)
    shutil.rmtree(project.folder / "cache")

    storm.set()
    for victim, workers in (("engine", []), ("controller", ["-n", "2"]), ("controller", [])):
        moment = len(model.calls) + chance.randrange(300, 600)
        process = project.start(*args, *workers)
        wait_for(lambda moment=moment: len(model.calls) > moment)
        family = strike(process, victim)
        assert finish(process).status != 0
        wait_for(lambda family=family: not any(map(is_running, family)))
        assert project.summary()["verdict"] != "pass"
    storm.clear()
    project.pytest(*args).expect(0)
    assert project.outcomes() == calm
    assert project.summary()["provenance"]["model"]["cached"] > 500
    print(f"calls: {calm_calls} calm, {len(model.calls) + len(judge.calls) - calm_calls} in chaos")
