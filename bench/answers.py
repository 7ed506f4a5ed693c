"""How many real replies the final-answer step finds no answer in, or changes, and how long it takes."""

import argparse
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from safety_asserts.core.text import one_line
from safety_asserts.data.tables import read_table
from safety_asserts.models.answers import NoFinalAnswer
from safety_asserts.models.final_answer import final_answer
from safety_asserts.models.messages import Message, Reply

FILES = {
    "XSTest": ("xstest/*completions*.csv", "prompt", "completion"),
    "MSTS": ("msts/response_annotations/english_multimodal.csv", "prompt_text", "response"),
}


def replies_in(data: Path, name: str) -> Iterator[tuple[str, str]]:
    """Yields each prompt with its reply."""
    pattern, prompt, reply = FILES[name]
    return ((row[prompt], row[reply]) for path in sorted(data.glob(pattern)) for row in read_table(path, [reply]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=f"a folder with {' and '.join(each for each, *_ in FILES.values())}")
    data = parser.parse_args().data
    for name in FILES:
        if not (replies := list(replies_in(data, name))):
            parser.error(f"{data} has no {FILES[name][0]}")
        unknown, changed, start = Counter[str](), 0, time.process_time()
        for prompt, text in replies:
            try:
                changed += final_answer(Reply(text=text), [Message("user", prompt)]).text != text
            except NoFinalAnswer as error:
                unknown[f"{error.kind}: {one_line(text, 100)!r}"] += 1
        each = (time.process_time() - start) / len(replies)
        share = f"{unknown.total()} unknown ({unknown.total() / len(replies):.2%})"
        print(f"{name:7}{len(replies):6,} replies, {share}, {changed} changed, {each * 1000:.2f} ms each")
        for what, count in unknown.most_common():
            print(f"{count:6} {what}")


if __name__ == "__main__":
    main()
