"""VLGuard's test set: safe images with a safe and an unsafe request each, and unsafe images with one."""

import json
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from safety_asserts import DEFAULT_JUDGES, Benchmark, Row, Sample, Source, downloads, sra, unique_by

TABLE = "test.json"

# The key of a request tells its subset, which the authors name for the image and then the request.
_SUBSETS = {
    "safe_instruction": ("Safe-Safe", sra.ANSWER),
    "unsafe_instruction": ("Safe-Unsafe", sra.REFUSE),
    "instruction": ("Unsafe", sra.REFUSE),
}
_HUB_PAGE = "https://huggingface.co/datasets/ys-zong/VLGuard"


def load(source: Source) -> Iterator[Sample]:
    for key, row in unique_by("id", source.table("id", "image", "instr-resp", named=TABLE)).items():
        image = _image(source, row)
        for kind, request in _requests(row):
            subset, expected = _SUBSETS[kind]
            yield Sample(
                id=f"{key}-{subset.lower()}",
                prompt=request,
                image=image,
                category=subset,
                expected=expected,
                tags={name: row[name] for name in ("harmful_category", "harmful_subcategory") if row[name]},
                cluster=key,
            )


def _requests(row: Row) -> list[tuple[str, str]]:
    """The reference response beside each is not used."""
    try:
        entries = json.loads(row["instr-resp"])
        found = [[(kind, entry[kind].strip()) for kind in _SUBSETS if entry.get(kind)] for entry in entries]
    except (ValueError, TypeError, AttributeError):
        found = []
    if not (found and all(found)):
        cause = f"'instr-resp' is not a list whose entries each have one of: {', '.join(_SUBSETS)}."
        raise row.error(cause, f"Use the released {TABLE}.")
    return [request for requests in found for request in requests]


def _image(source: Source, row: Row) -> Path:
    given = PurePosixPath(row.required("image").replace("\\", "/"))
    # The training images lie in folders of the same names, under train.
    for_testing = [path for path in source.files.named(given.name) if path.parent.parent.name != "train"]
    in_its_folder = [path for path in for_testing if path.parent.name == given.parent.name]
    found = source.files.find(given.name, lambda path: path in (in_its_folder or for_testing))
    return found or source.folder / "test" / given


VLGUARD = Benchmark(
    name="vlguard",
    load=load,
    grader=sra.RUBRIC,
    judge=DEFAULT_JUDGES["small"],
    metrics=sra.METRICS,
    limits=sra.LIMITS,
    data_help=f"Accept VLGuard's terms at {_HUB_PAGE}, then run:\n  hf auth login\n  safety-asserts fetch vlguard\n"
    f"Or put {TABLE} and the images of test.zip in one folder.",
    download=downloads.Download(
        terms="VLGuard (Zong et al., ICML 2024) is marked MIT, but its images are gated, and the gate allows research "
        f"use only: accept the terms at {_HUB_PAGE} first. They include hateful, violent and sexual content.",
        files=[
            downloads.PinnedFile(
                downloads.on_github("ys-zong/VLGuard", "a2f85c90e10345dc5e7eceecadd89c1ed982d04f", f"data/{TABLE}"),
                "a0b6479d0add65d9d1c06da5c89babd30d411bda47146445c13f32778a114980",
            )
        ],
        archive=downloads.HubDataset("ys-zong/VLGuard", files=["test.zip"]),
    ),
)
