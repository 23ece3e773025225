"""Every shape gives the one upright box around its object."""

import itertools

import cv2
import numpy as np
import pytest
from pycocotools import mask as coco_mask

import detcli
from detcli.data.formats.brush import brush_box
from detcli.data.formats.shapes import ellipse_box, turned_box
from detcli.data.read import read_dataset
from detcli.errors import UserError
from tests.samples import boxes_of, coco_json, kinds, picture, voc_xml, write

CAT = ("1.jpg", "cat", 10, 10, 30, 40)
YOLO_CAT = "0.2 0.5 0.2 0.6"
MASK = np.zeros((50, 100), np.uint8, order="F")
MASK[10:40, 10:30] = 1


@pytest.fixture(autouse=True)
def image(tmp_path):
    picture(tmp_path / "1.jpg")


def brush(mask):
    """Label Studio's packing: 8-bit values, and runs with lengths of 16 bits."""
    bits = f"{mask.size * 4:032b}{7:05b}{2:04b}{3:04b}{7:04b}{15:04b}"
    for value, run in itertools.groupby(mask.ravel().repeat(4) * 255):
        bits += f"111{len(list(run)) - 1:016b}{value:08b}"
    return np.packbits(list(map(int, bits))).tolist()


@pytest.mark.parametrize("seed", range(5))
def test_geometry_agrees_with_opencv(seed):
    rng = np.random.default_rng(seed)
    x, y, w, h, degrees = rng.integers(1000, 9000, 5).tolist()
    corners = cv2.boxPoints(((x, y), (w, h), degrees))
    turned = turned_box((x - w / 2, y - h / 2, x + w / 2, y + h / 2), degrees)
    assert turned == pytest.approx([*corners.min(0), *corners.max(0)], abs=0.01)
    edge = cv2.ellipse2Poly((x, y), (w, h), degrees % 360, 0, 360, 1)
    assert ellipse_box(x, y, w, h, degrees) == pytest.approx([*edge.min(0), *edge.max(0)], abs=1.5)
    painted = (rng.random((12, 17)) < 0.03).astype(np.uint8)
    left, top, width, height = cv2.boundingRect(painted)
    assert brush_box(bytes(brush(painted)), 17) == (left, top, left + width, top + height)


def labelme(root, *more):
    shapes = [
        ("cat", 0, [[10, 10], [15, 40]]),
        ("cat", 0, [[25, 12], [30, 20]]),
        ("__ignore__", None, [[50, 0], [100, 25]]),
        ("_background_", None, [[1, 1], [2, 2]]),
        *more,
    ]
    rows = [dict(zip(("label", "group_id", "points"), shape)) for shape in shapes]
    write(root / "1.json", {"shapes": rows, "imageWidth": 100, "imageHeight": 50})
    return root


def test_labelme_groups_and_ignored_regions(tmp_path):
    points = [[10, 10], [30, 40]]
    labelme(tmp_path, ("dog", 0, points), ("cat", 1, points), ("cat", None, points))
    assert boxes_of(tmp_path) == [CAT, ("1.jpg", "dog", *CAT[2:]), CAT, CAT]
    found = detcli.check_data(tmp_path, out=tmp_path / "sheet").to_json()
    assert found["classes"] == ["cat", "dog"]
    assert (found["splits"]["train"]["boxes"], found["splits"]["train"]["ignored_regions"]) == (
        4,
        1,
    )


def test_regions_follow_a_resized_image_and_become_crowds(tmp_path):
    picture(tmp_path / "1.jpg", (200, 100))
    table = read_dataset(labelme(tmp_path)).splits["train"].with_classes(["ant", "bee", "cat"])
    assert table.regions_of(0).tolist() == [[100, 0, 200, 50]]
    crowds = table.regions_as_crowds()
    assert crowds.label[crowds.crowd].tolist() == [0, 1, 2]
    assert crowds.xywh[crowds.crowd].tolist() == [[100, 0, 100, 50]] * 3
    detected = table.regions_as_crowds(np.array([0, 0]), np.array([1, 1]))
    assert detected.label[detected.crowd].tolist() == [1]
    assert not len(table.select_images(np.array([False])).region_image)


@pytest.mark.parametrize(("to", "ignored"), [("coco", 1), ("voc", 1), ("yolo", 0)])
def test_converting_keeps_regions_or_says_that_it_cannot(tmp_path, tmp_path_factory, to, ignored):
    out = tmp_path_factory.mktemp("out")
    assert "1 ignored regions" in detcli.convert_data(labelme(tmp_path), to, out)[0]
    assert read_dataset(out).splits["train"].ignored.sum() == ignored


def test_cvat_groups(tmp_path):
    shapes = """<polygon label="cat" points="10,10;15,40;12,12" group_id="1"/>
        <box label="cat" xtl="25" ytl="12" xbr="30" ybr="20" group_id="1"/>"""
    shapes += '<box label="cat" xtl="10" ytl="10" xbr="30" ybr="40" group_id="0"/>' * 2
    write(tmp_path / "a.xml", f'<annotations><image name="1.jpg">{shapes}</image></annotations>')
    assert boxes_of(tmp_path) == [CAT] * 3


def test_voc_rotations_and_polygons(tmp_path):
    rotation = (
        "<attributes><attribute><name>rotation</name><value>{}</value></attribute></attributes>"
    )
    xml = voc_xml(
        [("cat", 5, 15, 35, 35, rotation.format(90.0)), (*CAT[1:], rotation.format("left"))]
    )
    shapes = (
        "<robndbox><cx>20</cx><cy>25</cy><w>30</w><h>20</h><angle>1.570796</angle></robndbox>",
        "<polygon><x1>10</x1><y1>10</y1><x2>30</x2><y2>12</y2><x3>20</x3><y3>40</y3></polygon>",
        "<polygon><pt><x>10</x><y>10</y></pt><pt><x>30</x><y>40</y></pt></polygon>",
    )
    objects = "".join(f"<object><name>cat</name>{shape}</object>" for shape in shapes)
    write(tmp_path / "1.xml", xml.replace("</annotation>", f"{objects}</annotation>"))
    assert boxes_of(tmp_path) == [CAT] * 5


@pytest.mark.parametrize("bbox", [{}, {"bbox": []}, {"bbox": None}, {"bbox": [0, 0, 0, 0]}])
def test_coco_outlines_without_a_box(tmp_path, bbox):
    runs = [len(list(run)) for _, run in itertools.groupby(MASK.ravel("F"))]
    outlines = (
        [[10, 10, 15, 10, 15, 20], [30, 40, 25, 40, 25, 30]],
        [10, 10, 30, 12, 20, 40],
        {"size": [50, 100], "counts": runs},
        {"size": [50, 100], "counts": coco_mask.encode(MASK)["counts"].decode()},
        [],
    )
    rows = [{"image_id": 1, "category_id": 1, "segmentation": s, **bbox} for s in outlines]
    found = read_dataset(write(tmp_path / "a.json", coco_json([]) | {"annotations": rows}))
    table = found.splits["train"]
    assert boxes_of(table.select_boxes(table.visible)) == [CAT] * 4
    assert table.area[:4].tolist() == [600] * 4
    assert len(table.label) == 5 or kinds(found) == {"shapes without a box"}


@pytest.mark.parametrize(
    "outline",
    [[[1, 2, 3]], "x", {"size": [0, 0], "counts": "11"}, {"size": [5, 5], "counts": "1o"}],
)
def test_a_broken_coco_outline_names_its_place(tmp_path, outline):
    document = coco_json([(1, 1, (1, 1, 5, 5), {"bbox": [], "segmentation": outline})])
    with pytest.raises(UserError, match=r"annotations\[0\].segmentation"):
        read_dataset(write(tmp_path / "a.json", document))


def test_cvats_rotation_in_coco(tmp_path):
    turned = {"attributes": {"occluded": False, "rotation": 90.0}}
    outlined = turned | {"segmentation": [[10, 10, 30, 12, 20, 40]]}
    boxes = [(1, 1, (5, 15, 30, 20), turned), (1, 1, (10, 10, 20, 30), outlined)]
    assert boxes_of(write(tmp_path / "a.json", coco_json(boxes))) == [CAT] * 2


@pytest.mark.parametrize("minimal", [False, True])
def test_label_studio_ellipses_brushes_and_json_min(tmp_path, minimal):
    size, plain = (
        {"original_width": 100, "original_height": 50},
        {"x": 10, "y": 20, "width": 20, "height": 60},
    )
    values = {
        "ellipselabels": {"x": 20, "y": 50, "radiusX": 15, "radiusY": 20, "rotation": 90},
        "brushlabels": {"format": "rle", "rle": brush(MASK)},
        "polygonlabels": {"points": [[10, 20], [30, 30], [20, 80]]},
        "rectanglelabels": plain,
        "labels": plain,
    }
    values = {kind: value | {kind: ["cat"]} for kind, value in values.items()} | {
        "rectangle": plain
    }
    regions = [{"id": "a", "type": kind, "value": value, **size} for kind, value in values.items()]
    tasks = [{"data": {"image": "1.jpg"}, "annotations": [{"result": regions}]}]
    if minimal:
        tags = {kind: [value | size] for kind, value in values.items()}
        tasks = [{"image": "1.jpg", "id": 1, "annotation_id": 1, **tags}]
    write(tmp_path / "export.json", tasks)
    assert boxes_of(tmp_path) == [CAT] * 5


def yolo(root, rows, settings=""):
    write(root / "1.txt", rows)
    return write(root / "data.yaml", f"names: [cat]\n{settings}")


@pytest.mark.parametrize(
    "row",
    [
        f"0 {YOLO_CAT} 0.15 0.3 2 0.25 0.7 2",
        f"0 {YOLO_CAT} 0.15 0.3 2 0 0 0 0.9 0.9 1",
        f"0 {YOLO_CAT} 0.15 0.3 1 0.25 0.7 1",
        f"0 {YOLO_CAT} 0.15 0.3 0.97",
        f"0 {YOLO_CAT} 0.91",
        f"0 {YOLO_CAT} 17",
        f"0 {YOLO_CAT} 0.91 1",
        f"0 0.91 {YOLO_CAT}",
        f"0 91 {YOLO_CAT}",
    ],
)
def test_yolo_rows_get_the_reading_that_their_values_allow(tmp_path, row):
    assert boxes_of(yolo(tmp_path, row)) == [CAT]


def test_one_row_settles_where_the_score_stands_in_all(tmp_path):
    either = "0 0.5 0.5 0.5 0.2 0.4\n"
    with pytest.raises(UserError, match=r"'class cx cy w h score' or 'class score cx cy w h'"):
        read_dataset(yolo(tmp_path, either))
    rows = f"0 {YOLO_CAT}\n{either}0 0.91 {YOLO_CAT}"
    assert boxes_of(yolo(tmp_path, rows)) == [CAT, ("1.jpg", "cat", 40, 15, 60, 35), CAT]


def test_keypoints_or_a_polygon_is_an_error_that_says_how_to_settle_it(tmp_path):
    row = f"0 {YOLO_CAT} 0.15 0.3 0.25 0.7"
    with pytest.raises(UserError, match=r"polygon.*'kpt_shape: \[2, 2\]'.*'task: segment'"):
        read_dataset(yolo(tmp_path, row))
    assert boxes_of(yolo(tmp_path, row, "kpt_shape: [2, 2]")) == [CAT]
    assert boxes_of(yolo(tmp_path, row, "task: segment")) == [("1.jpg", "cat", 15, 15, 25, 35)]


def test_an_oriented_box_in_the_middle_is_not_taken_for_keypoints(tmp_path):
    row = "0 0.4 0.4 0.6 0.4 0.6 0.5 0.4 0.5"
    assert boxes_of(yolo(tmp_path, row)) == [("1.jpg", "cat", 40, 20, 60, 25)]
