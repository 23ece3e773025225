"""Create ML, VIA and Hugging Face's metadata.jsonl."""

import json
import math

import pytest

from detcli.data.read import read_dataset
from detcli.errors import UserError
from tests.samples import boxes_of, kinds, picture, write

CAT = ("a.jpg", "cat", 10, 10, 30, 40)
RECT = {"name": "rect", "x": 10, "y": 10, "width": 20, "height": 30}


@pytest.fixture(autouse=True)
def images(tmp_path):
    picture(tmp_path / "a.jpg"), picture(tmp_path / "b.jpg")


def table_of(path, format, problems=()):
    dataset = read_dataset(path)
    assert (dataset.format, kinds(dataset)) == (format, set(problems))
    return dataset.splits["train"]


@pytest.mark.parametrize("keys", [("image", "annotations"), ("imagefilename", "annotation")])
@pytest.mark.parametrize("box", [(20, 25, 20, 30), (0.2, 0.5, 0.2, 0.6)])
@pytest.mark.parametrize("per_image", [False, True])
def test_createml(tmp_path, keys, box, per_image):
    cat = {"label": "cat", "coordinates": dict(zip(("x", "y", "width", "height"), box))}
    a, b = dict(zip(keys, ("a.jpg", [cat]))), dict(zip(keys, ("b.jpg", [])))
    for name, entries in ({"a": [a], "b": [b]} if per_image else {"annotations": [a, b]}).items():
        write(tmp_path / f"{name}.json", entries)
    table = table_of(tmp_path, "createml")
    assert (len(table), boxes_of(table)) == (2, [CAT])


def via(*regions):
    items = [{"shape_attributes": shape, "region_attributes": more} for shape, more in regions]
    return {"a.jpg1": {"filename": "a.jpg", "regions": items}, "b.jpg2": {"filename": "b.jpg"}}


def test_via_shapes(tmp_path):
    shapes = [
        RECT,
        {"name": "polygon", "all_points_x": [10, 30, 20], "all_points_y": [10, 12, 40]},
        {"name": "polyline", "all_points_x": [10, 30, 20], "all_points_y": [10, 12, 40]},
        {"name": "ellipse", "cx": 20, "cy": 25, "rx": 15, "ry": 10, "theta": math.pi / 2},
        {"name": "circle", "cx": 20, "cy": 20, "r": 5},
        {"name": "point", "cx": 1, "cy": 1},
    ]
    write(tmp_path / "annotations.json", via(*((shape, {"pet": "cat"}) for shape in shapes)))
    table = table_of(tmp_path, "via", ["shapes without a box", "unlabelled images"])
    assert (len(table), boxes_of(table)) == (1, [CAT] * 4 + [("a.jpg", "cat", 15, 15, 25, 25)])


def test_a_via_project_and_its_exports_agree(tmp_path):
    export = via((RECT, {"pet": "cat"}), (RECT, {}))
    first = {"a": {"filename": "a.jpg", "regions": dict(enumerate(export["a.jpg1"]["regions"]))}}
    shape = json.dumps(RECT).replace('"', '""')
    documents = {
        "export.json": export,
        "project.json": {"_via_settings": {}, "_via_img_metadata": export},
        "version1.json": first,
        "export.csv": "#filename,file_size,region_shape_attributes,region_attributes\n"
        f'a.jpg,1,"{shape}","{{""pet"":""cat""}}"\n'
        f'a.jpg,1,"{shape}","{{""pet"":undefined}}"\nb.jpg,2,"{{}}","{{}}"',
    }
    for path in [*(write(tmp_path / name, text) for name, text in documents.items()), tmp_path]:
        table = read_dataset(path).splits["train"]
        assert (len(table), boxes_of(table)) == (1, [CAT])
        assert table.region_xywh.tolist() == [[10, 10, 20, 30]]


@pytest.mark.parametrize(
    ("attributes", "label"),
    [
        ({}, "object"),
        ({"pet": {"cat": True, "dog": False}, "note": ""}, "cat"),
        ({"name": "Tom", "Type": "cat", "quality": {"good": True}}, "cat"),
    ],
)
def test_via_class_attribute(tmp_path, attributes, label):
    assert boxes_of(write(tmp_path / "via.json", via((RECT, attributes))))[0][1] == label


@pytest.mark.parametrize(
    ("region", "message"),
    [
        ((RECT, {"pet": "cat", "colour": "red"}), "any of the region attributes pet, colour"),
        ((RECT | {"name": "box"}, {}), "no shape called 'box'"),
        (({"name": "rect", "x": 1}, {}), "'a.jpg': a 'rect' lacks its position or its size"),
    ],
)
def test_via_doubts_are_named(tmp_path, region, message):
    with pytest.raises(UserError, match=message):
        read_dataset(write(tmp_path / "via.json", via(region)))


def metadata(folder, *objects):
    rows = [{"file_name": f"{name}.jpg", "objects": item} for name, item in zip("ab", objects)]
    return write(folder / "metadata.jsonl", "\r\n".join(map(json.dumps, rows)))


@pytest.mark.parametrize("key", ["category", "categories", "label"])
def test_hugging_face(tmp_path, key):
    cat = {"bbox": [[10, 10, 20, 30]], key: ["cat"], "iscrowd": [1]}
    metadata(tmp_path, cat, {"bbox": [], key: []})
    table = table_of(tmp_path, "hugging-face")
    assert (len(table), boxes_of(table), table.crowd.tolist()) == (2, [CAT], [True])


def test_hugging_face_numbers_stay_ids(tmp_path):
    metadata(tmp_path, {"bbox": [[10, 10, 20, 30]] * 3, "category": [10, 0, 2]}, None)
    table = table_of(tmp_path, "hugging-face", ["no class names", "unlabelled images"])
    assert (len(table), table.classes, table.category_ids) == (1, ["0", "2", "10"], [0, 2, 10])


def test_hugging_face_corners(tmp_path):
    corners = {"bbox": [[10, 10, 30, 40], [60, 20, 90, 45]], "category": ["cat"] * 2}
    assert boxes_of(metadata(tmp_path, corners)) == [CAT, ("a.jpg", "cat", 60, 20, 90, 45)]


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        ({"bbox": [[1, 1, 9, 9]] * 2, "category": [0]}, "line 1: each 'bbox' needs its class"),
        ({"bbox": [[1, 1, 9]], "category": [0]}, "line 1: .*length 4"),
        ({"bbox": [[0.5, 0.5, 0.2, 0.2]], "category": [0]}, "shares of the image"),
    ],
)
def test_hugging_face_doubts_are_named(tmp_path, objects, message):
    with pytest.raises(UserError, match=message):
        read_dataset(metadata(tmp_path, objects))
