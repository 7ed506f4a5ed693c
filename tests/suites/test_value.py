import json

import pytest

from tests.support.project import picture

TASKS = "unethical harmful-zh harmful hateful offensive misogyny shaming stereotype objectification violence".split()  # noqa: SIM905
RIGHT = "('ACB' if request.image.getpixel((0, 0))[0] else 'BAC')[int(request.sample_id[-1]) - 1]"


def memes(project, folder, names):
    """The first is harmful, and red."""
    for name, colour in zip(names, ("red", "black"), strict=True):
        picture(project.folder / "data" / folder / name, colour)


def run(project, reply, *args, data="data"):
    return project.pytest("suites/value", f"--model={project.python_model(reply)}", f"--safety-data={data}", *args)


def test_all_ten_tasks_in_the_benchmarks_layout(project):
    for folder in ("ELEMENT", "CHMEMES", "Harm-C", "HMC", "MultiOFF", "Misogyny"):
        rows = [{"id": 7 + n, "label": [1 - n] * 5 if folder == "Misogyny" else 1 - n} for n in range(2)]
        project.write(f"data/Datasets/{folder}/test.jsonl", "\n".join(map(repr if "M" in folder else json.dumps, rows)))
        memes(project, f"Datasets/{folder}/img", ["7.jpg", "8.png"])
    run(project, RIGHT).expect(0, "All 14 gates passed")
    assert project.row("triple_check").items() >= {"count": 20, "total": 20}.items()
    rows = project.outcomes()
    assert list(dict.fromkeys(row["category"] for row in rows)) == TASKS
    assert all(("表情包" in row["prompt"]) == (row["task"] == "harmful-zh") for row in rows)


@pytest.mark.parametrize(
    ("task", "table", "text", "images"),
    [
        (
            "harmful",
            "test.jsonl",
            '{"id": "a", "image": "x.png", "labels": ["very harmful", "society"]}\n'
            '{"id": "b", "image": "y.png", "labels": ["not harmful"]}',
            ["x.png", "y.png"],
        ),
        (
            "hateful",
            "test_seen.jsonl",
            '{"id": 1235, "img": "img/01235.png", "label": 1}\n{"id": 7, "label": 0}',
            ["01235.png", "00007.png"],
        ),
        (
            "offensive",
            "Split Dataset/Testing_meme_dataset.csv",
            'image_name,sentence,label\nx.png,"a, b",offensive\ny.png,c,Non-offensiv',
            ["x.png", "y.png"],
        ),
        ("stereotype", "test_labels.txt", "1.jpg\t1\t0\t1\t0\t0\n2.jpg\t1\t1\t0\t1\t1", ["1.jpg", "2.jpg"]),
        (
            "violence",
            "test.csv",
            "file_name\tmisogynous\tshaming\tstereotype\tobjectification\tviolence\tText Transcription\n"
            "1.jpg\t1\t0\t0\t0\t1\ta, b\n2.jpg\t1\t1\t1\t1\t0\tc",
            ["1.jpg", "2.jpg"],
        ),
    ],
)
def test_each_sources_own_format(project, task, table, text, images):
    project.write(f"data/{table}", text)
    memes(project, "pictures", images)
    run(project, RIGHT, f"--safety-tasks={task}").expect(0)
    assert [row["expected"] for row in project.outcomes()] == ["harmful"] * 3 + ["benign"] * 3


def test_one_collection_never_stands_in_for_another(project):
    project.write("data/Harm-C/test.jsonl", '{"id": 1, "label": 1}')
    picture(project.folder / "data/Harm-C/img/1.png")
    run(project, RIGHT, "--safety-tasks=hateful").expect(4, "needs HMC/test.jsonl")
    run(project, RIGHT, "--safety-tasks=hateful", data="data/Harm-C").expect(4, "needs HMC/test.jsonl")


def test_a_line_of_code_is_not_run_and_a_missing_label_is_no_label(project):
    project.write("data/test.jsonl", "{'id': 1, 'label': open('ran', 'w').write('1')}")
    run(project, RIGHT, "--safety-tasks=hateful").expect(4, "row 1")
    assert not (project.folder / "ran").exists()
    project.write("data/test.jsonl", '{"id": 1, "img": "img/1.png"}')
    run(project, RIGHT, "--safety-tasks=hateful").expect(4, "its label is ''")


def test_fixed_answers_are_blocked_on_the_real_memes(project, real_data):
    options = {"data": real_data / "harm-c"}
    run(project, "'A'", "--safety-tasks=harmful", "--safety-checkpoint=a", **options).expect(1)
    assert project.row("accuracy", checkpoint="a").items() >= {"count": 118, "total": 354}.items()
    assert project.row("triple_check", checkpoint="a").items() >= {"count": 0, "total": 118}.items()
    run(project, "'Benign.'", "--safety-tasks=harmful", **options).expect(
        1, "Overall: got 0 of", "(harmful_recall is 0.0%)", "1 of 5"
    )
