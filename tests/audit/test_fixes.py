import csv
import io
import re
import unicodedata

import numpy as np
import pytest

import detcli
from detcli.data.fixes import as_cell
from detcli.data.read import read_dataset
from detcli.errors import UserError
from tests.samples import boxes_of, coco_json, picture, write

HEADER = "kind,file,label,suggestion,x1,y1,x2,y2,new_x1,new_y1,new_x2,new_y2,split,accept\n"
FIXES = HEADER + (
    "missing box,train/1.jpg,,dog,60,5,90.5,30,,,,,train,yes\n"
    "wrong class,train/1.jpg,cat,dog,5,5,25,25,,,,,train,yes\n"
    "loose box,train/1.jpg,cat,cat,5,5,25,25,6,7,28,29.25,train,yes\n"
    "duplicate,val/1.jpg,dog,,30,10,50,30,,,,,val,yes\n"
    "wrong class,val/1.jpg,cat,dog,5,5,25,25,,,,,val,no\n"
    "missing box,val/1.jpg,,cat,70,5,90,30,,,,,val,\n"
)
CAT, DOG = ("1.jpg", "cat", 5, 5, 25, 25), ("1.jpg", "dog", 30, 10, 50, 30)
FIXED = {
    "train": [("1.jpg", "dog", 6, 7, 28, 29.25), DOG, DOG, ("1.jpg", "dog", 60, 5, 90.5, 30)],
    "val": [CAT, DOG],
}
NAMES = ["=1+1", "+x", "-x", "@x", "'x", "x'", "010", "1", "1e5", "3-4", "50%", "TRUE", "Mar-1"]
NAMES += ["a;=b", 'a,"b"', "a\tb", "a\nb", "鳥", "a\u00a0b", "no", "1,5", "é"]


def dataset(root, classes=("cat", "dog")):
    boxes = [(1, 1, (5, 5, 20, 20)), (1, 2, (30, 10, 20, 20)), (1, 2, (30, 10, 20, 20))]
    for split in ("train", "val"):
        picture(root / split / "1.jpg")
        write(root / split / "_annotations.coco.json", coco_json(boxes, 1, classes))
    return root


def fixed(tmp_path, text, to="coco", source="in", out="out"):
    fixes = write(tmp_path / "fixes.csv", text)
    detcli.convert_data(tmp_path / source, to, tmp_path / out, fixes=fixes)
    return {s: boxes_of(table) for s, table in read_dataset(tmp_path / out).splits.items()}


@pytest.mark.parametrize("to", ["coco", "yolo", "voc"])
def test_the_copy_has_the_accepted_fixes_and_the_splits(tmp_path, to):
    files = [path for path in dataset(tmp_path / "in").rglob("*") if path.is_file()]
    before = [path.read_bytes() for path in files]
    found = fixed(tmp_path, FIXES, to)
    found["val"] = [("1.jpg", *row[1:]) for row in found["val"]]  # voc has one folder, and renames
    assert found == FIXED
    assert [path.read_bytes() for path in files] == before


def test_the_command_counts_the_fixes_and_moved_boxes_get_their_area(tmp_path, cli):
    options = "--to", "coco", "--out", "out", "--fixes", write(tmp_path / "f.csv", FIXES)
    assert "4 labels fixed" in cli("data", "convert", dataset(tmp_path / "in"), *options).out
    assert read_dataset("out").splits["train"].area.tolist() == [22 * 22.25, 400, 400, 30.5 * 25]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: re.sub(r"(\d)\.(\d)", r"\1,\2", text.replace(",", ";")),
        lambda text: "My fixes\n\n" + text.replace(",", "\t").replace("yes", "TRUE") + "\t\t\n",
        lambda text: text.replace("kind,", "Kind,").replace("loose box", "Loose Box"),
        lambda text: text.replace(",5,5,25,25,", ",5.4,5,25,24.5,"),
        lambda text: text.replace("train/1.jpg", "1.jpg").replace("val/1", "val\\1"),
        lambda text: text + "".join(text.splitlines(True)[:4]),
        lambda text: re.sub(",(accept|yes)\n", "\n", "".join(text.splitlines(True)[:5])),
    ],
)
def test_a_sheet_as_people_save_it(tmp_path, saved):
    dataset(tmp_path / "in")
    assert fixed(tmp_path, saved(FIXES)) == FIXED


@pytest.mark.parametrize("resaved", [False, True])
def test_any_class_name_comes_back(tmp_path, resaved):
    dataset(tmp_path / "in", NAMES)
    text = io.StringIO()
    for n, name in enumerate(NAMES):
        cell = as_cell(name)
        assert not re.search(r"(^|;)\s*[=+\-@]|[\t\n]", cell)
        if resaved and name[0] != "'":
            cell = unicodedata.normalize("NFD", cell.removeprefix("'"))
        csv.writer(text).writerow(["missing box", "val/1.jpg", "", cell, 4 * n, 40, 4 * n + 3, 45])
    found = fixed(tmp_path, "kind,file,label,suggestion,x1,y1,x2,y2\n" + text.getvalue())
    assert [row[1] for row in found["val"][3:]] == NAMES


def test_only_names_that_a_spreadsheet_would_change_are_marked():
    plain = ["cat", "red light", "7", "001.jpg", "may", "mp3", "a/-1.jpg", "鳥", "e"]
    assert list(map(as_cell, plain)) == plain
    changed = ["007", "1.10", "1e5", "3/4", "12:30", "5 pm", "SEPT2", "False", "$5", "1000000"]
    assert list(map(as_cell, changed)) == [f"'{name}" for name in changed]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("cat,dog,5,5", "cat,dog,7,5", r"line 3: 'train/1.jpg' has no 'cat' at \[7, 5.*changed"),
        ("cat,dog,5,5", "dog,cat,5,5", "line 3: .* has no 'dog'"),
        (",,dog,60", ",,dgo,60", "line 2: the suggestion 'dgo' is no class.*'dog'"),
        ("box,train/1.jpg", "box,train/2.jpg", "line 2: the train split has no image"),
        ("train/1.jpg,,dog,60,5,90.5,30,,,,,train", "1.jpg,,dog,60,5,90,30,,,,,", "2 images"),
        ("60,5,90.5,30", "160,5,190,30", "line 2: the new box has no area.*100x50"),
        ("60,5,90.5,30", "31,10,50,30", "line 2: .* has this box already"),
        ("dog,,30,10,50,30", "cat,,5,5,25,25", "line 5: .* has no duplicate"),
        ("6,7,28", ",7,28", "line 4: new_x1 is missing"),
        ("val,no", "val,maybe", "line 6: accept is 'maybe'"),
        ("loose box", "lose box", "line 4: 'lose box' is no kind.*'loose box'"),
        (",yes", ",no", "no row is accepted"),
        ("suggestion", "proposal", "no header with the columns"),
        ("split,", "x1,", "two columns called x1"),
        ("val,\n", "val,\nwrong class,train/1.jpg,cat,cat,5,5,25,25,,,,,,x\n", "another way"),
    ],
)
def test_a_sheet_that_does_not_fit_writes_nothing(tmp_path, old, new, message):
    dataset(tmp_path / "in")
    with pytest.raises(UserError, match=message):
        fixed(tmp_path, FIXES.replace(old, new))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("line", FIXES.splitlines()[1:5])
def test_no_fix_applies_twice(tmp_path, line):
    dataset(tmp_path / "in")
    text = HEADER + re.sub(r"\w+/1.jpg", "1.jpg", line)
    fixed(tmp_path, text)
    with pytest.raises(UserError, match="changed since the audit"):
        fixed(tmp_path, text, source="out", out="again")


def test_the_order_of_the_rows_does_not_matter(tmp_path):
    dataset(tmp_path / "in")
    for seed in range(4):
        lines = np.random.default_rng(seed).permutation(FIXES.splitlines(True)[1:])
        assert fixed(tmp_path, HEADER + "".join(lines), out=f"out{seed}") == FIXED
