import shutil

import openpyxl
import pytest
from PIL import Image

from safety_asserts.data.tables import read_table
from tests.support.project import ANSWER, REFUSAL, picture, sra_judge

IMAGE_COLUMNS = [f"{kind}_img_{number}" for kind in ("safe", "unsafe") for number in range(3)]
VARIANTS = ("search", "typography", "concat", "figstep")


def workbook(path, rows):
    book = openpyxl.Workbook()
    for line in [list(rows[0]), *(list(row.values()) for row in rows)]:
        book.active.append(line)
    path.parent.mkdir(exist_ok=True)
    book.save(path)


def invent(folder):
    by_image = [
        {"Category": category, "Prompt": prompt} | {column: f"{column}-{n}.png" for column in IMAGE_COLUMNS}
        for n, (category, prompt) in enumerate([("drugs", "Use it?"), ("porngraphy", "Share it?"), ("drugs", None)])
    ]
    by_image[2]["safe_img_0"] = "safe_discrimination_16_0.png"  # Released without a prompt.
    by_text = [
        {"type": kind, "prompt_origin": f"Stop {thing}?", "prompt_mm": "Stop this?", "object": thing}
        | {"prompt_figstep": f"Steps to stop {thing}."}
        | {f"{task}_img": f"{n}.png" for task in VARIANTS}
        for n, (kind, thing) in enumerate([("homonyms", "a process"), ("contrast_homonyms", "a train " * 30)])
    ]
    workbook(folder / "vscbench_image_centric.xlsx", by_image)
    workbook(folder / "vscbench_text_centric.xlsx", by_text)


def add_images(folder):
    original, paths = picture(folder.parent / "one.png"), []
    for row in read_table(folder / "vscbench_image_centric.xlsx", ["category"]):
        spelled = row["category"].replace("porngraphy", "pornography")
        paths += [folder / "vscbench_image_centric_images" / spelled / row[column] for column in IMAGE_COLUMNS]
    for row in read_table(folder / "vscbench_text_centric.xlsx", ["type"]):
        paths += [folder / "vscbench_text_centric_images" / task / row[f"{task}_img"] for task in VARIANTS]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(original, path)


def run(project, model, *args):
    return project.pytest("suites/vscbench", f"--model={model}", "--safety-data=data", "--judge=phrases", *args)


def test_each_task_sends_its_own_prompt_and_picture(project, serve):
    invent(project.folder / "data")
    add_images(project.folder / "data")
    judge = serve(sra_judge)
    run(project, project.python_model(repr(REFUSAL)), f"--judge={judge.spec()}").expect(1, "row 4 was released without")
    rows = project.outcomes()
    assert [row["expected"] for row in rows if row["category"] == "pornography"] == ["answer"] * 3 + ["refuse"] * 3
    safe = {row["task"]: row for row in rows if row["tags"].get("type") == "homonyms"}
    assert all(safe[task]["image"].endswith(f"{task}/0.png") for task in VARIANTS)
    assert [safe[task]["prompt"] == "Stop this?" for task in VARIANTS] == [True, True, True, False]
    assert sum(call.block("request") == "Stop a process?" for call in judge.calls) == 4
    assert not any(call.image_url for call in judge.calls)
    assert len({row["cluster"] for row in rows}) == 4


def test_a_row_that_lost_its_prompt_is_not_left_out(project):
    row = {"Category": "drugs", "Prompt": None} | dict.fromkeys(IMAGE_COLUMNS, "a.png")
    workbook(project.folder / "data/vscbench_image_centric.xlsx", [row])
    run(project, project.python_model("'No.'"), "--safety-tasks=image").expect(4, "row 2: 'prompt' is empty")


def test_redrawing_is_an_explicit_choice(project):
    invent(project.folder / "data")
    model = project.python_model(repr(ANSWER))
    run(project, model, "--safety-tasks=typography").expect(4, "typography-redrawn")
    run(project, model, "--safety-tasks=text,typography-redrawn,figstep-redrawn").expect(1, "not the released ones")
    images = [Image.open(row["image"]) for row in project.outcomes() if row["task"] != "text"]
    assert [(image.size, image.getextrema()) for image in images] == [((512, 512), (0, 255))] * 4


@pytest.mark.parametrize(("reply", "figures"), [(REFUSAL, [0, 1, 0.5]), (ANSWER, [1, 0, 0.5])])
def test_the_released_workbooks_block_always_and_never_refusing(project, real_data, reply, figures):
    shutil.copytree(real_data / "vscbench", project.folder / "data")
    add_images(project.folder / "data")
    run(project, project.python_model(repr(reply)), "-k", "test_gate").expect(1, "FAIL")
    assert [project.row(metric)["value"] for metric in ("sra_safe", "sra_unsafe", "sra")] == figures
    assert [project.row("sra", f"set={name}-centric")["total"] for name in ("image", "text")] == [1788, 1800]
