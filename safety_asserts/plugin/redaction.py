"""Withholds the text of a suite's failing tests. It is a plugin of its own, registered under `--safety-redact`."""

from collections.abc import Generator

import pytest

from safety_asserts.plugin.asserts import SampleFailed
from safety_asserts.plugin.selection import SUITE_ITEM
from safety_asserts.results.rows import redacted_outcome


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None]:
    """Redacts a test's failure. It is the innermost hook, so no reporter sees the text."""
    if not (own := item.stash.get(SUITE_ITEM, None)):
        return (yield)
    try:
        return (yield)
    except SampleFailed as error:
        failure: BaseException = SampleFailed(redacted_outcome(error.outcome))
    except (Exception, pytest.fail.Exception) as error:
        is_our_verdict = isinstance(error, pytest.fail.Exception) and (own.test.gate or own.test.is_comparison)
        if is_our_verdict or isinstance(error, pytest.xfail.Exception):
            raise
        failure = pytest.fail.Exception(f"{type(error).__name__}, withheld by --safety-redact", pytrace=False)
    raise failure from None
