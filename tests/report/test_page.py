import shutil

import pytest

import detcli
from tests.samples import coco_json, picture, results_json, write

MARKUP = "</script><img src=x onerror=alert(1)>\"'&amp;{{7*7}}"
FILE = "<b onclick='x'>&.jpg"
A, B, C = ((x, 5, 20, 20) for x in (5, 35, 65))


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])


@pytest.fixture
def visit(browser):
    page, surprises = browser.new_context(offline=True).new_page(), []
    for event in ("dialog", "pageerror", "console"):
        page.on(event, lambda what: surprises.append(what))
    page.on(
        "request",
        lambda r: r.url.startswith("data:") or r.is_navigation_request() or surprises.append(r),
    )

    def go(path):
        page.goto(path.resolve().as_uri())
        return page

    yield go
    assert surprises == []


def test_names_stay_text_and_the_controls_work(tmp_path, visit):
    truth = coco_json([(1, 1, A), (1, 2, B)], 1, [MARKUP, "dog"])
    truth["images"][0]["file_name"] = picture(tmp_path / FILE).name
    rows = results_json([(1, 1, A, 0.6), (1, 1, C, 0.9), (1, 2, B, 0.3)])
    files = {"data": write(tmp_path / "t.json", truth), "results": write(tmp_path / "r.json", rows)}
    detcli.evaluate(**files, report=tmp_path / "report.html")
    page = visit(tmp_path / "report.html")
    assert page.locator("img, b[onclick]").count() == 0
    assert page.locator("#classes td").first.inner_text() == MARKUP
    assert page.locator("#ap").inner_text() == "0.750"
    assert "0.750 to" not in page.inner_text("body")  # one image gives no range
    assert (
        page.locator("#suspects figcaption").inner_text() == f"{MARKUP} at 0.90 has no label {FILE}"
    )
    assert "background" in page.locator("#steps").inner_text()

    def shown():
        return [page.locator(f"#worst rect.{kind}:visible").count() for kind in ("tp", "fp", "fn")]

    assert shown() == [2, 1, 0]
    page.locator("#score").fill("0.5")
    assert shown() == [1, 1, 1]
    page.locator("#class").select_option(label="dog")
    assert shown() == [0, 0, 1]


def test_a_runs_report(smoke_run, visit):
    page = visit(smoke_run.folder / "report.html")
    assert page.locator("#ap").inner_text() == f"{smoke_run.score.ap:.3f}"
    assert page.locator(".chart").count() == 4
    assert page.locator("#errors tr").count() == 6
    assert 1 <= page.locator("#steps li").count() <= 3
    assert float(page.locator("#error-calibrated").inner_text()) < 0.15


def test_a_report_without_detections_or_images(tmp_path, visit):
    files = {
        "data": write(tmp_path / "t.json", coco_json([(1, 1, A)])),
        "results": write(tmp_path / "r.json", []),
    }
    detcli.evaluate(**files, report=tmp_path / "report.html")
    assert "Nothing was found" in visit(tmp_path / "report.html").locator("#steps").inner_text()
