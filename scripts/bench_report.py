"""The report on 5,000 images, 80 classes and 500,000 detections: its size, and the time to write
it and to open it in Chromium. It fails if the page passes 10 MB or takes over a second to open.
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from measure import generate
from playwright.sync_api import sync_playwright

from detcli.data.read import read_dataset
from detcli.engine.kernels import compile_kernels
from detcli.metrics.read import read_results
from detcli.report.page import write_report

AFTER_PAINT = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
OPENED = f"{AFTER_PAINT}.then(() => performance.now())"
FILTERED = f"""async () => {{
    const start = performance.now();
    document.querySelector("#classes a").click();
    await {AFTER_PAINT};
    return performance.now() - start;
}}"""


def write_images(folder: Path, count: int) -> None:
    """Links to one 640 px picture, with noise at every scale so that it compresses like a photo."""
    rng = np.random.default_rng(0)
    layers = [cv2.resize(rng.normal(0, 22, (n, n, 3)), (640, 640)) for n in (5, 20, 80, 320)]
    first = folder / f"{1:012d}.jpg"
    cv2.imwrite(str(first), (128 + sum(layers)).clip(0, 255).astype(np.uint8))
    for number in range(2, count + 1):
        os.link(first, folder / f"{number:012d}.jpg")


def open_in_browser(report: Path, rounds: int) -> np.ndarray:
    """(rounds, 3) milliseconds: from the request to the first paint with cases, the CPU time of
    the page's process until then, and from a click on a class to the paint of its cases."""
    times = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(rounds):
            page = browser.new_page(offline=True)
            session = page.context.new_cdp_session(page)
            session.send("Performance.enable")
            page.goto(report.as_uri())
            opened = page.evaluate(OPENED)
            used = {
                m["name"]: m["value"] for m in session.send("Performance.getMetrics")["metrics"]
            }
            listed = page.inner_text("#found")
            times.append((opened, 1000 * used["ProcessTime"], page.evaluate(FILTERED)))
            crops = page.inner_text("#on-disk").partition(":")[0]
            whole = page.locator("#left-out").count() == 0
            page.close()
    print(f"{listed}, {'which are all' if whole else 'with some left out'}. {crops}.")
    return np.array(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=5000)
    parser.add_argument("--keep", type=Path, help="an empty folder to work in, which stays")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).resolve()
        generate("truth_and_results", folder, options.images)
        write_images(folder, options.images)
        table = read_dataset(folder / "truth.json").splits["train"]
        results, report = read_results(folder / "results.json", table), folder / "report.html"
        compile_kernels()
        begun = time.process_time()
        write_report(report, table, results, "results.json")
        seconds, megabytes = time.process_time() - begun, report.stat().st_size / 1e6
        print(f"{megabytes:.2f} MB, written in {seconds:.1f} CPU s")
        times = open_in_browser(report, rounds=3)
    for title, column in zip(("Opening", "its CPU time", "Showing a class's cases"), times.T):
        print(f"{title}: {np.median(column):.0f} ms ({column.min():.0f} to {column.max():.0f})")
    if megabytes >= 10 or np.median(times[:, 0]) > 1000:
        sys.exit("Over the limit.")


if __name__ == "__main__":
    main()
