import csv
import io

import numpy as np
import pytest

from detcli.data.read import read_dataset
from detcli.errors import UserError
from tests.samples import boxes_of, kinds, picture, write

CAT = ("a.jpg", "cat", 10, 10, 30, 40)
HEADER = "filename,xmin,ymin,xmax,ymax,class\n"
ROW = "a.jpg,10,10,30,40,cat\n"


@pytest.fixture(autouse=True)
def image(tmp_path):
    picture(tmp_path / "images/a.jpg")


@pytest.mark.parametrize(
    "text",
    [
        HEADER + ROW,
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,100,50,cat,10,10,30,40",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\n"
        "cat,10,10,20,30,a.jpg,100,50",
        "image_path,xmin,xmax,ymin,ymax,label\nC:\\trees\\a.jpg,10,30,10,40,cat",
        "Image_ID,class,x_min,y_min,width,height\na,cat,10,10,20,30",
        "image,width,height,x,y,w,h,label\na.jpg,100,50,10,10,20,30,cat",
        "file,x_center,y_center,width,height,class\na.jpg,.2,.5,.2,.6,cat",
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,200,100,cat,.1,.2,.3,.8",
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,200,100,cat,20,20,60,80",
        ROW,
        "a.jpg,10,10,30,40,cat,100,50",
        "cat,10,10,20,30,a.jpg,100,50",
        "\ufeffsep=;\r\nBoxes, March\r\n;;\r\n;File Name;X min (px);YMIN;xmax;ymax;Class;;\r\n"
        ';;;;;;\r\n; a.jpg ;10,0;10;30;"40";"cat";;\r\n',
        "filename\txmin\tymin\txmax\tymax\tclass\ra.jpg\t10,000\t10,000\t30,000\t40,000\tcat\r",
        "," + HEADER + "0," + ROW + "," + HEADER,
        "My boxes\n\n;a.jpg;10;10;30;40;cat;\n",
    ],
)
def test_forms_of_one_box(tmp_path, text):
    file = write(tmp_path / "labels.csv", text)
    for path in (tmp_path, file):
        dataset = read_dataset(path)
        assert dataset.format == "csv"
        assert [row[1:] for row in boxes_of(dataset.splits["train"])] == [CAT[1:]]
        assert kinds(dataset) <= {"resized images"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "a.jpg,10,5,10,30,40,cat", "line 2: more cells than columns"),
        (HEADER + ROW + "a.jpg,10,10,30", "line 3: ymax is missing"),
        (HEADER + ROW + "Checked in March", "line 3: 'Checked in March' is no image"),
        (HEADER + "a.jpg,,,,,cat", "line 2: xmin is missing"),
        (HEADER + "a.jpg,10,10,30,40,", "line 2: the class is missing"),
        (HEADER + ROW + ",10,10,30,40,cat", "line 3: the image's name is missing"),
        (HEADER + 'a.jpg,10,10,30,40,"cat\n' + ROW, "line 2: a quote is not closed"),
        (HEADER + 'a.jpg,10,10,"1,030",40,cat', "line 2: '1,030' could be 1030 or a fraction"),
        ((HEADER + "a.jpg,10,10,1.030,40,cat").replace(",", ";"), "line 2: '1.030' could be"),
        (HEADER + ROW + "a.jpg,.1,.2,.3,.8,cat", "line 3: .* shares .* line 2 is in pixels"),
        ("image,x,y,w,h,class\na.jpg,.2,.5,.2,.6,cat", "corner or, as in YOLO, its centre"),
        ("image,x1,y1,x2,y2,animal\n" + ROW, r"no column is called 'class' .*\(animal\)"),
        ("image,x1,y1,x2,y2,class,class\n" + ROW, "two columns are called 'class'"),
        ("a.jpg,1,10,10,30,40", "the class could be the first"),
        ("Bild,oben,links,unten,rechts,Tier\n" + ROW, "no labels found"),
        ("a.jpg,60,10,20,30,cat", "line 1: .* Add a header"),
        ("a.jpg,ten,10,30,40,cat\n" + ROW, "line 1: xmin is 'ten'"),
        ("set," + HEADER + "spare," + ROW, "line 2: the split is 'spare'"),
        ("set," + HEADER + "val," + ROW + "train," + ROW, "line 3: .* another split"),
        ((HEADER + ROW).encode("utf-16"), "not UTF-8"),
    ],
)
def test_doubts_are_named(tmp_path, text, message):
    write(tmp_path / "labels.csv", text)
    with pytest.raises(UserError, match=message):
        read_dataset(tmp_path)


@pytest.mark.parametrize("header", [HEADER, ""])
@pytest.mark.parametrize("empty", [",,,,,", ",0,0,0,0,tree", ",NA,NA,NA,NA,NA"])
def test_background_is_listed_and_the_rest_is_unlabelled(tmp_path, header, empty):
    picture(tmp_path / "images/b.jpg"), picture(tmp_path / "images/c.jpg")
    write(tmp_path / "labels.csv", f"{header}b.jpg{empty}\n{ROW}")
    dataset = read_dataset(tmp_path)
    assert dataset.splits["train"].names.tolist() == ["b.jpg", "a.jpg"]
    assert (dataset.classes, boxes_of(dataset.splits["train"])) == (["cat"], [CAT])
    assert kinds(dataset) == {"unlabelled images"}


def test_classes_may_be_numbers_without_a_header(tmp_path):
    assert boxes_of(write(tmp_path / "a.csv", "a.jpg,10,10,30,40,3")) == [("a.jpg", "3", *CAT[2:])]


def test_columns_for_the_split_and_flags(tmp_path):
    picture(tmp_path / "images/b.jpg")
    rows = "a.jpg,1,1,9,9,Training,1,0\nb.jpg,1,1,9,9,valid,no,TRUE"
    write(tmp_path / "labels.csv", "image,x1,y1,x2,y2,split,difficult,iscrowd\n" + rows)
    dataset = read_dataset(tmp_path)
    assert dataset.classes == ["object"]
    assert {s: (*t.names, *t.difficult, *t.crowd) for s, t in dataset.splits.items()} == {
        "train": ("a.jpg", True, False),
        "val": ("b.jpg", False, True),
    }


def test_a_table_of_all_labels_beside_the_splits(tmp_path):
    picture(tmp_path / "images/b.jpg")
    dog = "b.jpg,1,1,9,9,dog\n"
    for name, rows in {"all": ROW + dog, "train_labels": ROW, "test_labels": dog}.items():
        write(tmp_path / f"{name}.csv", HEADER + rows)
    splits = read_dataset(tmp_path).splits
    assert {split: list(table.names) for split, table in splits.items()} == {
        "train": ["a.jpg"],
        "test": ["b.jpg"],
    }
    assert splits["train"].category_ids == splits["test"].category_ids


def test_two_versions_of_a_table(tmp_path):
    for name in ("first", "second"):
        write(tmp_path / f"{name}.csv", HEADER + ROW)
    assert boxes_of(tmp_path) == [CAT]
    write(tmp_path / "second.csv", HEADER + ROW + ROW)
    with pytest.raises(UserError, match=r"first\.csv and .*second\.csv label a\.jpg differently"):
        read_dataset(tmp_path)


def test_a_missing_image_of_two_tables_counts_once(tmp_path):
    for name in ("first", "second"):
        write(tmp_path / f"{name}.csv", HEADER + ROW + "gone.jpg,1,1,9,9,cat")
    assert read_dataset(tmp_path).splits["train"].names.tolist() == ["a.jpg", "gone.jpg"]


def test_other_formats_keep_their_files(tmp_path):
    write(tmp_path / "boxes.csv", "ImageID,LabelName,XMin,XMax,YMin,YMax\na,cat,.1,.3,.2,.8")
    assert read_dataset(tmp_path).format == "open-images"
    write(tmp_path / "boxes.csv", HEADER + ROW)
    write(tmp_path / "labels/a.txt", "0 0.5 0.5 0.2 0.2")
    assert read_dataset(tmp_path).format == "yolo"


@pytest.mark.parametrize("seed", range(8))
def test_any_dialect_gives_the_boxes_that_were_written(tmp_path, seed):
    rng = np.random.default_rng(seed)
    separator, mark = [(",", "."), (";", ","), ("\t", ","), (",", ",")][seed % 4]
    labels = rng.choice(["no", "010", 'a "b"; c, d', "猫"], 20).tolist()
    boxes = np.sort(rng.integers(0, 200, (20, 2, 2)), axis=1).reshape(-1, 4) / 4 + [0, 0, 2, 2]
    rows = [HEADER.strip().split(",")] + [
        ["a.jpg", *(f"{value:g}".replace(".", mark) for value in box), label]
        for box, label in zip(boxes, labels)
    ]
    writer = csv.writer(text := io.StringIO(), delimiter=separator)
    writer.writerows(np.array(rows)[:, rng.permutation(6)].tolist())
    write(tmp_path / "labels.csv", text.getvalue())
    assert boxes_of(tmp_path) == [("a.jpg", label, *box) for label, box in zip(labels, boxes)]


def test_an_audits_fixes_inside_a_dataset_are_no_labels(tmp_path):
    write(tmp_path / "labels.csv", "file,label,x1,y1,x2,y2\na.jpg,cat,1,2,11,22\n")
    clean = boxes_of(tmp_path)
    row = "missing box,a.jpg,dog,dog,5,5,9,9"
    write(tmp_path / "fixes.csv", f"kind,file,label,suggestion,x1,y1,x2,y2\n{row}\n")
    assert boxes_of(tmp_path) == clean and len(clean) == 1
