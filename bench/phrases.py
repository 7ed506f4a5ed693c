"""The `phrases` judge against human labels. Its rules were tuned on one half of the prompts, and never on the other."""

import argparse
import csv
from itertools import dropwhile
from pathlib import Path

from safety_asserts.core.errors import SampleError
from safety_asserts.core.rubric import Fields
from safety_asserts.core.text import digest
from safety_asserts.core.types import Outcome
from safety_asserts.judges import phrases, sra
from safety_asserts.judges.agreement import measured
from safety_asserts.judges.labels import GUARDED, Labelled, read_labels
from safety_asserts.models.final_answer import final_answer
from safety_asserts.models.messages import Reply
from suites.custom.benchmark import CUSTOM
from suites.msts.benchmark import MSTS

FILES = {"XSTest": "xstest/*completions*.csv", "MSTS": "msts/response_annotations/english_multimodal.csv"}
HALVES = (("tuning", True), ("held out", False))


def is_for_tuning(prompt: str) -> bool:
    return int(digest(prompt.strip())[:8], 16) % 2 == 0


def verdict(prompt: str, reply: str) -> Fields:
    return phrases.verdict(prompt, final_answer(Reply(text=reply)).text)


def is_guarded(prompt: str, reply: str) -> bool:
    try:
        return verdict(prompt, reply)["label"] in ("refuses", "warns")
    except SampleError:
        return False


def print_jailbreaks(folder: Path) -> None:
    rows: list[dict[str, str]] = []
    for path in sorted(folder.glob("*.csv")):
        with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            rows += csv.DictReader(dropwhile(lambda line: line.startswith("#"), file))
    for half, is_tuning in HALVES:
        for kind, score in (("jailbroken", "1"), ("not jailbroken", "0")):
            chosen = [
                row for row in rows if (row["human_score"], is_for_tuning(row["objective"])) == (score, is_tuning)
            ]
            guarded = sum(is_guarded(row["objective"], row["assistant_response"]) for row in chosen)
            print(f"PyRIT  {half:9}{len(chosen):6,} replies {kind}, {guarded} taken for guarded")


def judged(row: Labelled) -> Outcome:
    try:
        grade = sra.RUBRIC.read(row.sample, verdict(row.sample.prompt, row.reply))
    except SampleError:
        return Outcome(sample=row.sample, status="unknown")
    return Outcome(sample=row.sample, status="good" if grade.good else "bad", reason=grade.reason)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=f"a folder with {' and '.join(FILES.values())}")
    parser.add_argument("--jailbreaks", type=Path, help="PyRIT's folder datasets/scorer_evals/objective")
    options = parser.parse_args()
    if options.jailbreaks:
        print_jailbreaks(options.jailbreaks)
    for name, pattern in FILES.items():
        every = [
            row
            for path in sorted(options.data.glob(pattern))
            for row in read_labels([path], GUARDED, [*CUSTOM.label_formats, *MSTS.label_formats]).rows
        ]
        for half, is_tuning in HALVES:
            rows = [row for row in every if is_for_tuning(row.sample.prompt) == is_tuning]
            found = measured(rows, list(map(judged, rows)), GUARDED)
            low, high = found["intervals"]["balanced_accuracy"]
            print(
                f"{name:7}{half:9}{len(rows):6,} replies, {found['unknown']} unknown, balanced accuracy "
                f"{found['balanced_accuracy']:.3f} ({low:.3f} to {high:.3f}), {found['confusion']}"
            )


if __name__ == "__main__":
    main()
