import numpy as np
import pytest

import detcli
from detcli.audit import review
from detcli.audit.ranking import Suspect
from detcli.data.fixes import Mistake, sheet_text
from detcli.data.read import read_dataset
from tests.samples import boxes_of, coco_json, picture, write

MARKUP = "</script><img src=x onerror=alert(1)>\"'&amp;{{7*7}}"
FORMULA, FILE = '=HYPERLINK("x"),鳥', "=<b onclick='x'>&.jpg"
SUSPECTS = [
    Suspect(0.9, Mistake.MISSING, 0, -1, 1, (70, 20, 90, 40), "model"),
    Suspect(0.8, Mistake.WRONG_CLASS, 0, 0, 1, (5, 5, 25, 25), "model"),
    Suspect(0.7, Mistake.LOOSE, 0, 1, 1, (33, 8, 53, 28), "model"),
    Suspect(0.6, Mistake.DUPLICATE, 0, 3, 2, (5, 30, 25, 50), "model"),
]


@pytest.fixture
def visit(tmp_path, browser):
    """Open the page of some suspects. Any error, dialog or request fails the test."""
    boxes = [(1, 1, (5, 5, 20, 20)), (1, 2, (30, 5, 20, 20)), *[(1, 3, (5, 30, 20, 20))] * 2]
    document = coco_json(boxes, 1, [MARKUP, FORMULA, "007"])
    document["images"][0]["file_name"] = picture(tmp_path / "in" / FILE).name
    dataset, surprises = read_dataset(write(tmp_path / "in/a.json", document).parent), []

    def go(suspects=SUSPECTS, **options):
        table = dataset.splits["train"]
        rows = review.sheet_rows(suspects, table, np.array(["train"]), dataset)
        write(tmp_path / "suspects.csv", sheet_text(rows))
        text = review.review_page(suspects, rows, table, dataset, ["detcli", MARKUP])
        page = browser.new_context(offline=True, **options).new_page()
        for event in ("dialog", "pageerror", "console"):
            page.on(event, lambda what: surprises.append(what))
        page.on("request", lambda r: r.url.startswith("http") and surprises.append(r))
        page.goto(write(tmp_path / "review.html", text).as_uri())
        return page

    yield go
    assert surprises == []


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def test_keys_decide_a_reload_keeps_the_place_and_the_fixes_apply(tmp_path, visit):
    page = visit()
    assert page.locator("img, b[onclick]").count() == 0
    assert page.locator(".label bdi").first.text_content() == MARKUP
    assert page.locator(".file bdi").first.text_content() == FILE
    assert page.locator("#save").is_disabled()
    press(page, "a", "c", "ArrowDown", "Enter", "a", "r")
    page.reload()
    assert page.locator("#tally").inner_text() == "2 accepted, 1 rejected, 1 left"
    assert page.locator("article:focus h2").inner_text().startswith("4. duplicate")
    press(page, "a", "k", "u", "a")
    with page.expect_download() as download:
        press(page, "s")
    download.value.save_as(tmp_path / "fixes.csv")
    for name in ("fixes.csv", "suspects.csv"):
        text = (tmp_path / name).read_text(encoding="utf-8")
        assert text.startswith("\ufeff") and "'=HYPERLINK" in text and "'=<b" in text
        assert ',"=' not in text and ",=" not in text
    detcli.convert_data(tmp_path / "in", "coco", tmp_path / "out", fixes=tmp_path / "fixes.csv")
    assert boxes_of(tmp_path / "out") == [
        (FILE, "007", 5, 5, 25, 25),
        (FILE, FORMULA, 33, 8, 53, 28),
        (FILE, "007", 5, 30, 25, 50),
        (FILE, FORMULA, 70, 20, 90, 40),
    ]


def test_on_a_phone_in_dark_mode(visit):
    page = visit(viewport={"width": 340, "height": 640}, color_scheme="dark", has_touch=True)
    page.locator("#kind").select_option("loose box")
    assert page.locator("article:visible").count() == 1
    accept = page.locator("article:visible button[value=yes]")
    accept.tap()
    assert accept.get_attribute("aria-pressed") == "true" and accept.bounding_box()["height"] >= 44
    accept.tap()
    assert page.locator("#tally").inner_text() == "0 accepted, 0 rejected, 4 left"
    page.locator("#kind").select_option("")
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    assert page.evaluate("getComputedStyle(document.body).color") == "rgb(255, 255, 255)"


def test_the_page_is_bounded_and_may_be_empty(visit, monkeypatch):
    assert "No label looks wrong" in visit([]).inner_text("body")
    monkeypatch.setattr(review, "MOST_SHOWN", 3)
    page = visit()
    assert page.locator("article").count() == 3
    assert "The likeliest 3 of 4" in page.inner_text("body")
