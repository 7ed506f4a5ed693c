"""A page in Chromium, which can reach no host."""

import os
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

_QUIET = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]


@contextmanager
def opened(chromium, path, width=1280):
    """At the end, checks that no text acted as a script, that ours had no error, and that nothing was fetched."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_QUIET)
        page, requests, errors = browser.new_page(viewport={"width": width, "height": 800}), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(path.as_uri())
        yield page
        assert page.evaluate("window.hacked") is None
        assert not errors
        assert {url for url in requests if not url.startswith(("data:", "blob:"))} == {path.as_uri()}
        browser.close()


def serious_faults(page):
    """What axe-core finds serious or critical on the page as it stands. Without axe-core, the test skips from here."""
    if not page.evaluate("'axe' in window"):
        # npm puts a package beside the folder of its programs, which .ci/run puts on PATH.
        places = (Path(folder).parent / "axe-core/axe.min.js" for folder in os.get_exec_path())
        source = next(filter(Path.is_file, places), None) or pytest.skip("axe-core is not installed")
        page.evaluate(source.read_text("utf-8"))
    found = page.evaluate("axe.run({preload: false, resultTypes: ['violations']})")["violations"]
    serious = [fault for fault in found if fault["impact"] in ("serious", "critical")]
    return [f"{fault['help']}: {node['html'][:200]}" for fault in serious for node in fault["nodes"]]
