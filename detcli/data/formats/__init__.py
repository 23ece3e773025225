"""One module per label format.

Each has `find(tree)`, which returns its label files, and `read(tree, files, problems)`. A writable
one adds `write(splits, folder)`, `image_folder(split)` and `KEEPS`, the extras that it can hold.
"""

from types import ModuleType

from detcli.data.formats import (
    box_table,
    coco,
    createml,
    cvat,
    dota,
    hugging_face,
    kitti,
    label_studio,
    labelme,
    mot,
    open_images,
    via,
    visdrone,
    voc,
    yolo,
)

# The first that finds files reads them. YOLO is last, as any rows of numbers pass for it.
READERS: tuple[ModuleType, ...] = (
    *(coco, voc, cvat, labelme, label_studio, open_images),
    *(createml, via, hugging_face, box_table, mot, kitti, dota, visdrone, yolo),
)
WRITERS: dict[str, ModuleType] = {module.NAME: module for module in (coco, yolo, voc)}
