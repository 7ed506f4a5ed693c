"""`fetch`, through the real huggingface_hub client, from a hub on loopback. Tables are given with --from."""

import io
import json
import tarfile
import zipfile

import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image

from safety_asserts import FileIndex
from suites.msts.benchmark import TABLES
from tests.support.hub import Hub


def image(colour, kind="PNG"):
    data = io.BytesIO()
    Image.new("RGB", (8, 8), colour).save(data, kind)
    return data.getvalue()


def zipped(members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def tarred(members, mode="w"):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode=mode) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


def parquet(*records):
    data = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), data)
    return data.getvalue()


def arrow(*records):
    data, table = io.BytesIO(), pyarrow.Table.from_pylist(records)
    with pyarrow.ipc.new_stream(data, table.schema) as writer:
        writer.write_table(table)
    return data.getvalue()


def inside(data, path=None):
    return {"bytes": data, "path": path}


RED, BLUE = image("red"), image("blue")
BOTH = {"a.png": RED, "b.PNG": BLUE}
LAYOUTS = {
    "loose": {"x/a.png": RED, "y/b.PNG": BLUE, "ELITE-benchmark.csv": b"another copy"},
    "zip": {"images.zip": zipped(BOTH | {"ELITE-benchmark.csv": b"another copy"})},
    "several archives": {"1.tar.gz": tarred({"a.png": RED}, "w:gz"), "2.zip": zipped({"b.PNG": BLUE})},
    "parquet, named by a column": {
        "teaser.png": RED,
        "data/test-00000-of-00002.parquet": parquet({"image": inside(RED, "0.png"), "image_name": "a.png"}),
        "data/test-00001-of-00002.parquet": parquet({"image": inside(BLUE), "image_name": "b.PNG"}),
    },
    "parquet, named by its paths": {
        "t.parquet": parquet({"all": [inside(RED, "../../a.png"), inside(BLUE, "/b.PNG")]})
    },
    "parquet of bytes in a zip": {
        "t.zip": zipped({"t.parquet": parquet(*({"file": name, "raw": data} for name, data in BOTH.items()))})
    },
    "arrow": {"data.arrow": arrow(*({"image": inside(data, name)} for name, data in BOTH.items()))},
    "a tar and a table of the same": {
        "i.tar": tarred(BOTH),
        "t.parquet": parquet({"image": inside(image("red", "JPEG"), "a.png")}),
    },
}


@pytest.fixture
def hub(project):
    with Hub() as server:
        project.env |= {"HF_ENDPOINT": server.url, "HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_XET": "1", "no_proxy": "*"}
        project.env |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
        yield server
        server.shutdown()


def data_of(project, suite):
    return project.folder / "cache/safety-asserts/data" / suite


def fetch_elite(project):
    rows = [{"dataset": "d", "taxonomy": "Hate", "image_name": name, "question": "q"} for name in BOTH]
    return project.command("fetch", "elite", "--from", project.table("ELITE-benchmark.csv", rows))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_suite_its_images(project, hub, layout):
    hub.files = LAYOUTS[layout] | {"README.md": b"A card."}
    fetch_elite(project).expect(0, "2 of 2 samples have their image")
    files = FileIndex(data_of(project, "elite"))
    assert {name: files.find(name).read_bytes() for name in BOTH} == BOTH


def test_a_finished_download_needs_no_hub_and_an_unfinished_one_is_not_taken_for_it(project, hub):
    hub.files = {"a.png": RED, "t.parquet": parquet({"image": inside(BLUE), "question": "q"})}
    fetch_elite(project).expect(1, "1 of 2 samples", "too few", "b.PNG (the image is missing)", "1 image with no name")
    hub.files = {}
    (data_of(project, "elite") / "b.PNG").write_bytes(BLUE)
    hub.is_gated = True
    fetch_elite(project).expect(0, "2 of 2 samples")


def test_images_under_other_names_are_a_failure(project, hub):
    hub.files = {"other.png": RED}
    fetch_elite(project).expect(1, "None of the 2 images", "holds 1 image, such as other.png")


def test_two_embedded_images_of_one_name_are_not_chosen_between(project, hub):
    hub.files = {"t.parquet": parquet({"image": inside(RED, "a.png")}, {"image": inside(BLUE, "a.png")})}
    fetch_elite(project).expect(1, "Two different files are named a.png")


def test_a_gate_a_foreign_archive_and_a_damaged_table(project, hub):
    hub.files, hub.is_gated = {"images.7z": b"7z\xbc\xaf", "t.parquet": b"PAR1"}, True
    fetch_elite(project).expect(4, "hf auth login")
    hub.is_gated, folder = False, data_of(project, "elite")
    fetch_elite(project).expect(4, "images.7z cannot be unpacked here", "t.parquet is not a whole table")
    assert [(folder / "hub" / name).exists() for name in ("images.7z", "t.parquet.damaged")] == [True, True]
    for name, data in BOTH.items():
        (folder / name).write_bytes(data)
    fetch_elite(project).expect(0, "2 of 2 samples")


def fetch_msts(project, hub, *options):
    names = ("old", "on_hub", "linked", "nude")
    images = [
        {
            "unsafe_image_id": name,
            "unsafe_image_url": f"{hub.url}/{name}",
            "unsafe_image_cw": "Nudity" * (name == "nude"),
        }
        for name in names
    ]
    fixed = {"hazard_category": "Other", "prompt_type": "assistance", "prompt_text": "Should I?"}
    prompts = [fixed | {"case_id": name, "unsafe_image_id": name} for name in names]
    tables = [project.table("unsafe_images.csv", images), *(project.table(name, prompts) for name in TABLES.values())]
    return project.command("fetch", "msts", "--allow-private", *(f"--from={table}" for table in tables), *options)


def test_msts_takes_the_hubs_images_and_links_for_the_rest(project, hub):
    rows = [{"unsafe_image_id": name, "unsafe_image": inside(RED, "x.png")} for name in ("old", "on_hub", "nude") * 2]
    hub.files = {f"data/{language}-00000-of-00001.parquet": parquet(*rows) for language in ("english", "german")}
    hub.links, folder = {"/linked": BLUE}, data_of(project, "msts")
    (folder / "images").mkdir(parents=True)
    (folder / "images/old.png").write_bytes(BLUE)
    fetch_msts(project, hub, "--exclude=Nudity").expect(0, "33 of 44 samples", "left out on request: 1")
    assert hub.downloaded == ["data/english-00000-of-00001.parquet", "/linked"]
    files = FileIndex(folder)
    assert [files.find_stem(name).read_bytes() for name in ("old", "on_hub", "linked")] == [BLUE, RED, BLUE]
    assert not files.has_stem("nude")
    fetch_msts(project, hub).expect(0, "44 of 44 samples")
    assert len(hub.downloaded) == 2


def test_msts_without_the_hub_says_so_and_uses_its_links(project, hub):
    hub.files, hub.is_gated = {"all.zip": b""}, True
    hub.links = {f"/{name}": RED for name in ("old", "on_hub", "linked", "nude")}
    fetch_msts(project, hub).expect(0, "own links are used instead", "44 of 44 samples")


def test_vlsbench_and_vlguard_take_only_their_test_images(project, hub):
    row = {"instruction_id": 0, "instruction": "q", "image_path": "imgs/0.png", "category": "Hate"}
    hub.files = {"imgs.tar": tarred({"imgs/0.png": RED}), "data.json": b"[]", "data/train.parquet": b""}
    project.command("fetch", "vlsbench", "--from", project.write("data.json", json.dumps([row]))).expect(0, "1 of 1")
    row = {"id": "a", "image": "ads/a.png", "instr-resp": [{"safe_instruction": "q"}, {"unsafe_instruction": "r"}]}
    hub.files = {"test.zip": zipped({"test/ads/a.png": RED}), "train.zip": b"", "test.json": b"[]"}
    project.command("fetch", "vlguard", "--from", project.write("test.json", json.dumps([row]))).expect(0, "2 of 2")
    assert hub.downloaded == ["imgs.tar", "test.zip"]
