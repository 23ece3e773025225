"""One module per label format.

Each has `find(tree)`, which returns its label files, and `read(tree, files, problems)`. A writable
one adds `write(splits, folder)`, `image_folder(split)` and `KEEPS`, the extras that it can hold.
"""

from types import ModuleType

from detcli.data.formats import coco, cvat, label_studio, labelme, open_images, voc, yolo

READERS: tuple[ModuleType, ...] = (coco, voc, cvat, labelme, label_studio, open_images, yolo)
WRITERS: dict[str, ModuleType] = {module.NAME: module for module in (coco, yolo, voc)}
