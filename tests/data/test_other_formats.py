import numpy as np
import pytest

from detcli.data.read import read_dataset
from detcli.errors import UserError
from tests.samples import SHARED, boxes_of, kinds, needs_real_data, picture, write

CAT = ("a.jpg", "cat", 10, 10, 30, 40)


@pytest.fixture(autouse=True)
def image(tmp_path):
    picture(tmp_path / "images/a.jpg")


def test_cvat_shapes(tmp_path):
    shapes = """<box label="cat" xtl="10" ytl="10" xbr="30" ybr="40"/>
        <box label="cat" xtl="5" ytl="15" xbr="35" ybr="35" rotation="90"/>
        <polygon label="cat" points="10,10;30,12;20,40"/>
        <ellipse label="cat" cx="20" cy="25" rx="15" ry="10" rotation="90"/>
        <mask label="cat" rle="0, 600" left="10" top="10" width="20" height="30">
          <attribute name="difficult">true</attribute></mask>
        <points label="cat" points="1,1"/>"""
    image = f'<image name="a.jpg" subset="Validation" width="100" height="50">{shapes}</image>'
    write(tmp_path / "annotations.xml", f"<annotations>{image}</annotations>")
    found = read_dataset(tmp_path)
    assert boxes_of(found.splits["val"]) == [CAT] * 5
    assert found.splits["val"].difficult.tolist() == [False] * 4 + [True]
    assert kinds(found) == {"shapes without a box"}


def test_cvat_tracks(tmp_path):
    for frame in range(2):
        picture(tmp_path / f"frames/frame_00000{frame}.PNG")
    corners = 'xtl="10" ytl="10" xbr="30" ybr="40"'
    track = "".join(f'<box frame="{n}" outside="{n}" {corners}/>' for n in range(2))
    write(tmp_path / "a.xml", f'<annotations><track label="cat">{track}</track></annotations>')
    table = read_dataset(tmp_path).splits["train"]
    assert len(table) == 2
    assert [row[1:] for row in boxes_of(table)] == [CAT[1:]]


def test_labelme_shapes(tmp_path):
    shapes = [
        {"label": "cat", "shape_type": "rectangle", "points": [[30, 40], [10, 10]]},
        {"label": "cat", "points": [[10, 10], [30, 12], [20, 40]]},
        {"label": "dog", "shape_type": "circle", "points": [[20, 20], [23, 24]]},
        {"label": "dog", "shape_type": "point", "points": [[1, 1]]},
    ]
    write(tmp_path / "a.json", {"shapes": shapes, "imagePath": "..\\images\\a.jpg"})
    assert boxes_of(tmp_path) == [CAT, CAT, ("a.jpg", "dog", 15, 15, 25, 25)]


def test_label_studio_regions(tmp_path):
    def region(kind, **value):
        return {
            "id": kind,
            "type": kind,
            "original_width": 100,
            "original_height": 50,
            "value": value,
        }

    plain = {"x": 10, "y": 20, "width": 20, "height": 60}
    regions = [
        region("rectanglelabels", **plain, rectanglelabels=["cat"]),
        region(
            "rectanglelabels", x=30, y=20, width=30, height=40, rotation=90, rectanglelabels=["cat"]
        ),
        region("polygonlabels", points=[[10, 20], [30, 30], [20, 80]], polygonlabels=["cat"]),
        region("rectangle", **plain),
        region("labels", **plain, labels=["cat"]) | {"id": "rectangle"},
    ]
    done = [{"result": regions}, {"result": [], "was_cancelled": True}]
    tasks = [
        {"data": {"image": "/data/upload/1/0a1b2c3d-a.jpg"}, "annotations": done},
        {"data": {"image": "/data/local-files/?d=pets/b%20c.jpg"}, "annotations": []},
        {"data": {"image": "/storage-data/uploaded/?filepath=upload/1/d.jpg"}, "annotations": []},
    ]
    write(tmp_path / "export.json", tasks)
    assert boxes_of(tmp_path) == [CAT] * 4
    assert kinds(read_dataset(tmp_path)) == {"unlabelled images"}


@pytest.mark.parametrize(
    "text",
    [
        "ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf\na,/m/1,0.1,0.3,0.2,0.8,1\n",
        '\ufeffimageid,labelname,xmin,xmax,ymin,ymax,isgroupof\r\na.jpg,cat,"0,1","0,3","0,2","0,8",1',
        "Boxes\n\nLabelName;ImageID;XMin;XMax;YMin;YMax;IsGroupOf\n;;;\ncat;a;0,1;0,3;0,2;0,8;1",
        "ImageID\tLabelName\tXMin\tXMax\tYMin\tYMax\tIsGroupOf\na\tcat\t.1\t.3\t.2\t.8\tTRUE",
    ],
)
def test_open_images(tmp_path, text):
    write(tmp_path / "boxes.csv", text)
    write(tmp_path / "class-descriptions-boxable.csv", "/m/1,cat\n")
    assert boxes_of(tmp_path) == [CAT]
    assert read_dataset(tmp_path).splits["train"].crowd.all()


def test_ids_and_accents_as_a_spreadsheet_leaves_them(tmp_path):
    picture(tmp_path / "images/7.jpg")
    rows = "7.0,caf\u00e9,.1,.3,.2,.8\na,cafe\u0301,.1,.3,.2,.8"
    write(tmp_path / "b.csv", f"ImageID,LabelName,XMin,XMax,YMin,YMax\n{rows}")
    assert [row[:2] for row in boxes_of(tmp_path)] == [("7.jpg", "café"), ("a.jpg", "café")]


def test_unquoted_decimal_commas_are_not_misread(tmp_path):
    write(tmp_path / "b.csv", "ImageID,LabelName,XMin,XMax,YMin,YMax\na,cat,0,1,0,3,0,2,0,8")
    with pytest.raises(UserError, match=r"line 2: more cells than columns"):
        read_dataset(tmp_path)


@needs_real_data
@pytest.mark.parametrize("export", ["cvat", "voc", "darknet", "labelme", "openimages"])
def test_the_real_exports_agree(export):
    def ordered(name):
        rows = sorted(boxes_of(SHARED / "exports" / name), key=lambda r: (*r[:2], *np.round(r[2:])))
        return [row[:2] for row in rows], np.array([row[2:] for row in rows])

    (names, boxes), (coco_names, coco_boxes) = ordered(export), ordered("coco")
    assert len(names) == 273
    assert names == coco_names
    assert np.abs(boxes - coco_boxes).max() <= 1
