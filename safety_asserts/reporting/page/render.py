"""A template as self-contained HTML, in which all text stays text and nothing is fetched."""

import base64
import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

import jinja2

from safety_asserts.core import text, units
from safety_asserts.reporting import axis, layout
from safety_asserts.reporting.findings import mistake_in_words
from safety_asserts.reporting.page import cards, figures, lists
from safety_asserts.reporting.page.samples import address
from safety_asserts.results import words
from safety_asserts.results.comparing.variants import edits_in_words

_FOLDER = Path(__file__).parent
_URL = re.compile(r"https?://[^\s,;()]*[^\s,;().]")
_FUNCTIONS = (
    *(axis.best_case, axis.bounds_of, axis.limits_of, axis.measured_value),
    *(figures.change_charts, figures.course_cells, figures.gate_grids, figures.paired_changes),
    *(cards.arguments_of, cards.counterexample_picture, cards.failed_matches, cards.marked, cards.turns_of),
    *(address, lists.key_of, lists.link_of, edits_in_words, mistake_in_words),
)


def render(
    template: str, *, script_file: str = "page.js", hides_urls: bool = False, **context: object
) -> Iterator[str]:
    """Render a template. Apart from `hides_urls`, it withholds nothing: what it is given must be redacted already."""

    def shown(value: object) -> object:
        if type(value) is not str:  # Markup has been through here.
            return value
        return text.printable(_URL.sub("[address withheld]", value) if hides_urls else value)

    script = (_FOLDER / script_file).read_text(encoding="utf-8")
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=shown,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters.update(
        clipped=cards.clipped, one_line=text.one_line, counted=text.counted, number="{:,}".format
    )
    environment.globals.update(layout=layout, units=units, words=words, most_rows=figures.MOST_ROWS)
    environment.globals.update(check_titles=cards.CHECK_TITLES, change_words=lists.CHANGES)
    environment.globals.update({function.__name__: function for function in _FUNCTIONS})
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return environment.get_template(template).generate(context, script=script, script_hash=script_hash)
