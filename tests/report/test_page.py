import io
import shlex

import numpy as np
import pytest
from PIL import Image

import detcli
from detcli.metrics.results import Results
from detcli.metrics.thresholds import class_curves, total
from detcli.report import cases, gallery
from detcli.report import page as report_page
from detcli.report.page import write_report
from tests.report.reports import A, B, C, loaded, untrained_run
from tests.samples import coco_json, picture, random_problem, results_json, write

MARKUP = "</script><img src=x onerror=alert(1)>\"'&amp;{{7*7}}"
FILE = "<b onclick='x'>&#%41 猫.jpg"


@pytest.fixture
def visit(browser):
    """Open a report. It may load pictures from disk, and find them gone; nothing else."""
    surprises = []

    def go(path, **options):
        permissions = ["clipboard-read", "clipboard-write"]
        page = browser.new_page(offline=True, permissions=permissions, **options)
        for event in ("dialog", "pageerror"):
            page.on(event, lambda what: surprises.append(what))
        page.on("console", lambda m: "FILE_NOT_FOUND" in m.text or surprises.append(m))
        local = ("data:", "blob:", path.parent.as_uri())
        page.on("request", lambda r: r.url.startswith(local) or surprises.append(r))
        page.goto(path.as_uri())
        return page

    yield go
    for context in browser.contexts:
        context.close()
    assert surprises == []


def marked_up_report(folder):
    """One image with a true positive of each class, and a false positive on background."""
    truth = coco_json([(1, 1, A), (1, 2, B)], 1, [MARKUP, "dog"])
    truth["images"][0]["file_name"] = picture(folder / FILE).name
    rows = results_json([(1, 1, A, 0.6), (1, 1, C, 0.9), (1, 2, B, 0.3)])
    files = {"data": write(folder / "t.json", truth), "results": write(folder / "r.json", rows)}
    detcli.evaluate(**files, report=folder / "report.html")
    return folder / "report.html"


def random_report(folder, seed):
    table, results = loaded(folder, *random_problem(seed))
    write_report(folder / "report.html", table, results, "r.json")
    return table, results


def cards(page):
    return [text.split("\n") for text in page.locator(".card").all_inner_texts()]


def chips(page):
    texts = page.locator(".chips label").all_text_contents()
    return {kind: int(count) for kind, count in (text.rsplit(" ", 1) for text in texts)}


def copied(page, button):
    button.click()
    button.get_by_text("Copied").wait_for()
    return page.evaluate("navigator.clipboard.readText()")


def test_names_stay_text_and_the_controls_work(tmp_path, visit):
    page = visit(marked_up_report(tmp_path))
    assert page.locator("#classes td").first.inner_text() == MARKUP
    assert page.inner_text("#ap") == "0.750"
    assert "0.750 to" not in page.inner_text("body")  # one image gives no range
    page.click("#steps a")
    assert cards(page) == [[f"{MARKUP} 0.900", "background", FILE]]
    assert chips(page)["likely label mistake"] == 1
    assert copied(page, page.locator("#copy-names")) == FILE
    page.click(".card")
    assert page.inner_text("#viewer-file") == f"{FILE} at [65, 5, 85, 25]"
    assert page.locator("img, b[onclick]").count() == 0
    page.click("#close")

    page.check("[value='all errors']")
    page.fill("[name=score]", "0.5")
    page.select_option("[name=class]", label="dog")
    for _ in range(2):
        assert cards(page) == [["dog", "false negative; nearest: dog 0.300", FILE]]
        page.reload()
    page.select_option("[name=class]", label="all")
    page.select_option("[name=view]", "images")
    assert cards(page) == [["1 false positive, 1 false negative", "1 true positive", FILE]]
    page.fill("[name=file]", "another")
    assert cards(page) == []


@pytest.mark.parametrize("seed", [0, 3])
def test_each_count_leads_to_as_many_cases(tmp_path, visit, seed):
    curves = class_curves(*random_report(tmp_path, seed)).values()
    page = visit(tmp_path / "report.html")
    pairs = page.eval_on_selector_all(
        "#classes a[aria-label], #matrix a, #errors a",
        """links => links.map((link) => {
            const cell = link.closest("#errors td")?.nextElementSibling ?? link;
            link.click();
            const found = document.getElementById("found").textContent.match(/(\\d+) case/)[1];
            return [cell.textContent.trim(), found];
        })""",
    )
    said, found = zip(*pairs)
    assert len(set(said)) > 4 and said == found
    for score in (0.1, 0.3, 0.701, 1):
        page.fill("[name=score]", str(score))
        tp, fp, objects = total(curve.at(score) for curve in curves)
        kinds = ("true positive", "false positive", "false negative")
        assert [chips(page)[kind] for kind in kinds] == [tp, fp, objects - tp]


def test_the_thresholds_are_those_that_predict_picks(tmp_path, visit):
    rng = np.random.default_rng(0)
    truth = coco_json([(n, label, A) for n in range(1, 21) for label in (1, 2)], 20, ["a b", "c"])
    rows = [(n, 1, box, rng.random()) for n in range(1, 21) for box in (A, B)]
    table, raw = loaded(tmp_path, truth, results_json(rows))
    card = untrained_run(tmp_path / "run", table)
    write_report(tmp_path / "p.html", table, raw, str(tmp_path / "run"), card, fitted_here=True)
    shown = Results(raw.image, raw.label, raw.xywh, card.calibration.apply(raw.score))
    front, page = class_curves(table, shown)["a b"].front(), visit(tmp_path / "p.html")
    for figure in ("recall", "precision"):
        page.select_option("#figure", figure)
        for target in (0.05, 0.5, 0.55, 0.85, 1):
            page.fill("#target", str(target))
            threshold, counts, reached = front.pick(figure, target)
            figures = [threshold, counts.precision, counts.recall]
            cells = page.locator("#picks td").all_inner_texts()
            assert list(map(float, cells[1:4])) == pytest.approx(figures, abs=5.1e-4)
            assert cells[5] == "never found"
            assert page.locator(".short").count() == (not reached)
    page.fill("#thresholds [data-fills]", "Bob's $photos")
    every, one = (shlex.split(copied(page, b)) for b in page.locator("#thresholds .copy").all())
    start = ["detcli", "predict", "Bob's $photos", "--model", str(tmp_path / "run")]
    assert every == [*start, "--precision", "1"]
    assert one == [*start, "--classes", "a b", "--score", str(threshold)]


def test_a_copied_command_holds_its_path_whole(tmp_path, visit):
    folder = tmp_path / 'it\'s  a "$set" `x` <i>'
    page = visit(marked_up_report(folder))
    command = shlex.split(copied(page, page.locator("#steps .copy").first))
    assert command == ["detcli", "data", "audit", str(folder / "t.json"), "--out", "audit-t"]


def test_a_case_without_a_crop_is_shown_from_disk(tmp_path, visit, monkeypatch):
    """The photo is stored turned, and is red where its one object is."""
    monkeypatch.setattr(gallery, "MOST_CROPS", 0)
    photo, exif = Image.new("RGB", (400, 200), "blue"), Image.Exif()
    photo.paste("red", (300, 20, 340, 60))
    exif[0x0112] = 6
    truth = coco_json([(1, 1, (300, 20, 40, 40))], size=photo.size)
    truth["images"][0]["file_name"] = FILE
    (tmp_path / "data").mkdir()
    photo.rotate(90, expand=True).save(tmp_path / "data" / FILE, exif=exif)
    write_report(tmp_path / "p.html", *loaded(tmp_path / "data", truth, []), "r.json")

    def colours(page):
        page.evaluate("new Promise((done) => { const i = new Image(); i.onload = done; "
                      "i.src = document.querySelector('.card image').href.baseVal })")  # fmt: skip
        shot = Image.open(io.BytesIO(page.locator(".picture").screenshot())).resize((10, 10))
        return ["RGB"[np.argmax(shot.getpixel(place)[:3])] for place in ((5, 5), (0, 5), (5, 9))]

    page = visit(tmp_path / "p.html")
    assert "holds 0 crops" in page.inner_text("#on-disk")
    assert colours(page) == ["R", "B", "B"]
    moved = (tmp_path / "data").rename(tmp_path / "moved")
    page = visit(tmp_path / "p.html")
    page.wait_for_selector(".absent")
    assert cards(page) == [["cat", "false negative", FILE]]
    page.set_input_files("#folder", moved)
    page.wait_for_selector(".picture:not(.absent)")
    assert colours(page) == ["R", "B", "B"]


def test_a_full_page_keeps_the_worst_images_and_says_so(tmp_path, visit, monkeypatch):
    monkeypatch.setattr(cases, "LIST_BYTES", 1400)
    monkeypatch.setattr(report_page, "DATA_BYTES", 20_000)
    boxes = [(n, 1, (9 * k, 0, 8, 8)) for n in range(1, 11) for k in range(n)]
    for n in range(1, 11):
        picture(tmp_path / f"{n}.jpg")
    write_report(tmp_path / "p.html", *loaded(tmp_path, coco_json(boxes, 10), []), "r.json")
    page = visit(tmp_path / "p.html")
    assert "only the 4 of 10 images" in page.inner_text("#left-out")
    assert page.inner_text("#found") == "34 cases in 4 images"
    embedded = page.locator("script[type='application/json']").all_text_contents()
    assert 15_000 < len("".join(embedded)) <= 20_000


def test_the_keyboard_reaches_every_case(tmp_path, visit):
    truth = coco_json([(n, 1, A) for n in range(1, 33)], 32)
    write_report(tmp_path / "p.html", *loaded(tmp_path, truth, []), "r.json")
    page = visit(tmp_path / "p.html")

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)
        return page.evaluate("document.activeElement.innerText")

    page.focus("#classes a")
    assert press("ArrowRight") == "32"
    assert press("Enter") == "Cases"
    assert press(*["Tab"] * 6).endswith("\n1.jpg")
    assert press("ArrowRight", "ArrowDown").endswith("\n7.jpg")
    press("Enter", *["ArrowRight"] * 24, "w")
    assert page.inner_text("#place") == "31 of 32"
    assert page.get_attribute("#stage svg", "viewBox") == "0 0 100 50"
    press("Escape")
    page.wait_for_selector(".card:focus:has-text('31.jpg')")
    assert len(cards(page)) == 2


def test_a_phone_in_dark_mode(tmp_path, visit):
    options = {"viewport": {"width": 340, "height": 700}, "color_scheme": "dark"}
    page = visit(marked_up_report(tmp_path / ("long" * 30)), **options)
    assert page.evaluate("document.documentElement.scrollWidth") == 340
    assert np.mean(Image.open(io.BytesIO(page.screenshot())).convert("L")) < 60
    assert page.locator(".card .picture").bounding_box()["width"] >= 140


def test_a_runs_report(smoke_run, visit):
    page = visit(smoke_run.folder / "report.html")
    assert page.inner_text("#ap") == f"{smoke_run.score.ap:.3f}"
    assert page.locator(".chart").count() == 5
    assert page.locator("#errors tbody tr").count() == 6
    assert page.locator("#steps li").count() == page.locator("#steps .copy").count() > 0
    assert float(page.inner_text("#error-calibrated")) < 0.15
    assert page.locator(".card image[href^='data:']").count() == page.locator(".card").count() > 0


@pytest.mark.parametrize("boxes", [[(1, 1, A)], [(1, 1, A, {"iscrowd": 1})]])
def test_a_report_without_detections_or_images(tmp_path, visit, boxes):
    write_report(tmp_path / "p.html", *loaded(tmp_path, coco_json(boxes), []), "r.json")
    assert "Nothing was found" in visit(tmp_path / "p.html").inner_text("#steps")
