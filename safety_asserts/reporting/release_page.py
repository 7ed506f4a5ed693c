"""The self-contained HTML page of a release, for the person who signs it off. It shows verdicts, and makes none."""

from collections.abc import Iterator, Mapping, Sequence

from safety_asserts.reporting.findings import findings, next_steps
from safety_asserts.reporting.layout import blocking_first, saving
from safety_asserts.reporting.page.figures import courses, standings
from safety_asserts.reporting.page.first_screen import leading, when_tested
from safety_asserts.reporting.page.lists import SuiteLists, key_of
from safety_asserts.reporting.page.render import render
from safety_asserts.reporting.page.samples import SampleList, Samples, has_counterexample
from safety_asserts.reporting.page.tested import models_of, suite_facts
from safety_asserts.reporting.worth import Remark, merged, of_suites, worth
from safety_asserts.results.format import Release, Summary
from safety_asserts.results.stored import StoredRun


def release_page(
    release: Release,
    runs: Mapping[str, StoredRun],
    earlier: Mapping[str, Sequence[Summary]] = {},
    *,
    has_pictures: bool = True,
) -> Iterator[str]:
    """Render a release's page. `earlier` has, by suite and oldest first, the runs through which its trends go."""
    summaries = {name: run.summary for name, run in runs.items()}
    suites = blocking_first(release.suites)
    measured = {name: summaries[name] for name in suites if name in summaries and summaries[name].provenance}
    required = {name: runs[name] for name in measured}
    samples, found = Samples(required, has_pictures=has_pictures), findings(release, summaries)
    _add_samples(samples, release, required)
    return render(
        "release.html",
        hides_urls=any(summary.redacted for summary in summaries.values()),
        redacted=[name for name, summary in measured.items() if summary.redacted],
        release=release.model_copy(update={"suites": suites}),
        summaries=measured,
        old_name="",
        dates=when_tested(measured.values()),
        findings=found,
        leading=leading(found),
        steps=next_steps(release, summaries),
        worth=worth(measured),
        caveats=_caveats(release, summaries),
        samples=samples,
        overridden=[entry for entry in samples.entries.values() if entry.row.overridden],
        courses={name: courses(summary, earlier.get(name, [])) for name, summary in measured.items()},
        published=[(summary, standing) for summary in measured.values() for standing in standings(summary)],
        models=models_of(measured),
        tested={name: list(suite_facts(summary)) for name, summary in measured.items()},
    )


def _caveats(release: Release, summaries: Mapping[str, Summary]) -> list[Remark]:
    """List what blocks nothing, and should be known before signing."""
    own = merged((name, warning) for name, summary in summaries.items() for warning in summary.warnings)
    texts = [*release.warnings, *release.changes, *saving(summaries.values()), *release.notes]
    return [*of_suites(texts, release.suites), *own]


def _add_samples(samples: Samples, release: Release, runs: Mapping[str, StoredRun]) -> None:
    for name, run in runs.items():
        rows = run.rows()
        for row in rows:
            if row.for_triage().status != "good" or row.overridden or has_counterexample(row):
                samples.add(name, row)
        lists = SuiteLists(samples, run.summary, rows)
        lists.add_gates()
        lists.add_variant_gaps()
        _add_comparisons(samples, lists, run.summary)
        for number, use in enumerate(release.waivers, 1):
            if use.suite == name:
                lists.add_ids(key_of(name, "waiver", number), f"{name}: the waiver of {use.subject}", use.bad, str(use))
        for entry in lists.entries_of(run.summary.waived):
            entry.remarks.append("Waived: the gates were decided without it.")
    waived = {(name, key) for name, run in runs.items() for key in run.summary.waived}
    exceptions = {  # Under the kinds of their remarks on what a pass is worth.
        ("overrides", "Overridden by hand"): [each for each in samples.entries.values() if each.row.overridden],
        ("waivers", "Waived"): [each for key, each in samples.entries.items() if key in waived],
    }
    for (key, title), members in exceptions.items():
        if members:
            samples.add_list(SampleList(key, title, "", members))


def _add_comparisons(samples: Samples, lists: SuiteLists, summary: Summary) -> None:
    suite = summary.suite
    for found in summary.comparisons:
        lists.add_flips(found, "snapshot" if found is summary.snapshot else found.against)
        for entry in lists.entries_of(flip.id for flip in found.worse):
            entry.remarks.append(f"It did better in {found.against}.")
        new = [key for key in found.new if (suite, key) in samples.entries]
        lists.add_ids(key_of(suite, found.against, "new"), f"{suite}: new since {found.against}", new)
        for entry in lists.entries_of(new):
            entry.remarks.append(f"New since {found.against}.")
    for found in summary.baselines:
        lists.add_tests(summary.tests_against(found), found.against)
