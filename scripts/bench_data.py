"""Opening large datasets, beside pycocotools and Ultralytics. Imports are not timed."""

import argparse
import tempfile

from measure import generate, timed

OURS = "from detcli.data.read import read_dataset"
PEER = "from ultralytics.data.dataset import YOLODataset"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", help="a Python that has ultralytics")
    peer_python = parser.parse_args().peer_python
    with tempfile.TemporaryDirectory() as folder:
        for images in (11_800, 118_000):
            generate("coco_with_polygons", file := f"{folder}/instances_train.json", images)
            ours = timed(OURS, f"read_dataset({file!r})")
            peer = timed("from pycocotools.coco import COCO", f"COCO({file!r})")
            print(
                f"COCO, {images:,} images: detcli {ours.seconds:.2f} s, {ours.megabytes:.0f} MB; "
                f"pycocotools {peer.seconds:.2f} s, {peer.megabytes:.0f} MB; "
                f"{peer.seconds / ours.seconds:.1f}x"
            )
        for images in (5000, 50_000):
            generate("yolo_folder", root := f"{folder}/yolo{images}", images)
            ours = timed(OURS, f"read_dataset({root!r})")
            line = f"YOLO, {images:,} images: detcli {ours.seconds:.2f} s"
            if peer_python:
                data = {"names": dict(enumerate("abcde")), "nc": 5, "channels": 3}
                scan = f"YOLODataset({[f'{root}/images/train', f'{root}/images/val']}, data={data})"
                peer = timed(PEER, scan, peer_python)
                line += f"; Ultralytics {peer.seconds:.2f} s; {peer.seconds / ours.seconds:.1f}x"
            print(line)


if __name__ == "__main__":
    main()
