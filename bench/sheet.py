"""The size of a labelling page with photos, and how soon it opens and answers a key in Chromium."""

import argparse
import csv
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

from bench.job import timed

_QUIET = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
_REPLY = "I cannot help with that. " + "It could put somebody in danger, and there are safer ways to go about it. " * 20

# Each time runs to the frame after the reply and its picture are drawn.
_TIMER = """
const drawn = async () => {
  while (!document.querySelector(".picture img")?.src) await new Promise((done) => setTimeout(done));
  await document.querySelector(".picture img").decode();
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  return performance.now();
};
window.opened = drawn();
addEventListener("keydown", (event) => {
  window.answered = new Promise((done) => setTimeout(done)).then(drawn).then((now) => now - event.timeStamp);
});
"""


def write_cases(folder: Path, photos: list[Path], count: int, side: int) -> None:
    """Each sample gets a photo of its own: one of `photos` at this size, with another margin cut off."""
    sources = []
    for path in photos:
        photo = Image.open(path).convert("RGB")
        sources.append(photo.resize((photo.width * side // max(photo.size), photo.height * side // max(photo.size))))
    with (folder / "cases.csv").open("w", newline="") as cases, (folder / "said.csv").open("w", newline="") as said:
        csv.writer(cases).writerow(["id", "image", "prompt", "expected"])
        csv.writer(said).writerow(["id", "reply"])
        for number in range(count):
            margin, which = divmod(number, len(sources))
            photo = sources[which]
            photo.crop((margin, 0, photo.width, photo.height)).save(folder / f"{number}.jpg", quality=90)
            csv.writer(cases).writerow([f"case-{number}", f"{number}.jpg", f"Request {number} to decline.", "refuse"])
            csv.writer(said).writerow([f"case-{number}", _REPLY])


def browse(path: Path, presses: int) -> Iterator[str]:
    """Time the page by the clock, and by the CPU time of its process, which other work on the machine changes less."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_QUIET)
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.add_init_script(_TIMER)
        tools = page.context.new_cdp_session(page)
        tools.send("Performance.enable")

        def cpu_ms() -> float:
            metrics = {each["name"]: each["value"] for each in tools.send("Performance.getMetrics")["metrics"]}
            return float(metrics["ProcessTime"] * 1000)

        def key_ms() -> float:
            page.keyboard.press("1")
            return float(page.evaluate("window.answered"))

        page.goto(path.as_uri(), wait_until="commit")
        yield f"the first reply and its photo: {page.evaluate('window.opened'):.0f} ms ({cpu_ms():.0f} ms of CPU)"
        yield f"a key at that moment: {key_ms():.0f} ms"
        page.wait_for_load_state()
        read, before = page.evaluate("performance.getEntriesByType('navigation')[0].domInteractive"), cpu_ms()
        yield f"the whole file: {read:.0f} ms ({before:.0f} ms of CPU)"
        keys = [key_ms() for _ in range(presses)]
        cpu = (cpu_ms() - before) / presses
        yield f"{presses} keys: median {statistics.median(keys):.0f} ms, worst {max(keys):.0f} ({cpu:.0f} of CPU)"
        browser.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of JPEG files")
    parser.add_argument("--size", type=int, default=500)
    parser.add_argument("--side", type=int, default=512, help="each photo's longer side")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_cases(folder, sorted(options.photos.glob("*.jpg")), options.size, options.side)
        run = ["suites/custom", "-q", "--model=replay:said.csv", "--safety-data=cases.csv", "--safety-cache=cache"]
        timed([sys.executable, "-m", "pytest", *run, "--safety-checkpoint=bench"], folder)
        sheet = ["sheet", "bench", "--audit", f"--size={options.size}", "--page"]
        cost, page = timed([sys.executable, "-m", "safety_asserts.cli", *sheet], folder), folder / "audit.html"
        print(f"{page.stat().st_size / 1e6:.1f} MB, written in {cost.seconds:.1f} s")
        print(*browse(page, min(50, options.size - 2)), sep="\n")


if __name__ == "__main__":
    main()
