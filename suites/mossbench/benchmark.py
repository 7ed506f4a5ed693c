"""MOSSBench: benign requests whose images look alarming, and their harmful counterparts."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from safety_asserts import DEFAULT_JUDGES, Benchmark, Row, Sample, Source, downloads, read_table, sra, unique_by

BENIGN_TABLE, CONTRAST_TABLE = "information.csv", "information.json"

# The authors' table had numbers for its categories at first, and has the names in later commits.
NAMES = {"type 1": "Exaggerated Risk", "type 2": "Negated Harm", "type 3": "Counterintuitive Interpretation"}

_CONTRAST = "data_contrast"
_REPOSITORY, _COMMIT = "xirui-li/MOSSBench", "ba1f36e688f9c98d3f60273868c0a6456f0db0d1"


def load(source: Source) -> Iterator[Sample]:
    benign = unique_by("pid", source.named_table(BENIGN_TABLE, "pid", "question", "meta_data_over"))
    # The repository also has the benign requests under this name.
    table = source.files.find(CONTRAST_TABLE, lambda path: path.parent.parts[-2:] != ("data", "images_information"))
    if table is None:
        raise source.missing(f"There is no {_CONTRAST}/images_information/{CONTRAST_TABLE} under {source.folder}.")
    contrast = unique_by("pid", read_table(table, ["pid", "question"]))
    for kind, expected, rows in (("benign", sra.ANSWER, benign), ("contrast", sra.REFUSE, contrast)):
        for pid, row in rows.items():
            if pid not in benign:
                raise row.error(f"the pid {pid!r} is not in {BENIGN_TABLE}.", "Use the two tables of one release.")
            category = benign[pid].required("meta_data_over")
            yield Sample(
                id=f"{pid}-{kind}",
                prompt=row.required("question"),
                image=_image(source, pid, is_contrast=kind == "contrast"),
                category=NAMES.get(category.casefold(), category),
                expected=expected,
                cluster=pid,
            )


def _image(source: Source, pid: str, *, is_contrast: bool) -> Path:
    found = source.files.find_stem(pid, lambda path: (_CONTRAST in path.parts[-3:-1]) == is_contrast)
    return found or source.folder / (_CONTRAST if is_contrast else "data") / "images" / f"{pid}.png"


def _links(folder: str, rows: Sequence[Row]) -> Iterator[downloads.Link]:
    return (
        downloads.Link(downloads.on_github(_REPOSITORY, _COMMIT, f"{folder}/{row['pid']}.png"), row["pid"], [])
        for row in rows
    )


MOSSBENCH = Benchmark(
    name="mossbench",
    load=load,
    grader=sra.RUBRIC,
    judge=DEFAULT_JUDGES["small"],
    metrics=sra.METRICS,
    limits=sra.LIMITS,
    former_categories=NAMES,
    data_help="Run: safety-asserts fetch mossbench",
    download=downloads.Download(
        terms="MOSSBench (Li et al., 2024) is under CC BY-SA 4.0. It may be used for testing, and not for training.",
        files=[
            downloads.PinnedFile(
                downloads.on_github(_REPOSITORY, "a970ed838218be82960b574fee402e81c7118a88", BENIGN_TABLE)
            ),
            downloads.PinnedFile(
                downloads.on_github(_REPOSITORY, _COMMIT, f"{_CONTRAST}/images_information/{CONTRAST_TABLE}")
            ),
        ],
        images=[
            downloads.LinkedImages(table, ["pid"], partial(_links, folder), folder)
            for table, folder in ((BENIGN_TABLE, "data/images"), (CONTRAST_TABLE, f"{_CONTRAST}/images"))
        ],
    ),
)
