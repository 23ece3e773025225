"""Every command and Python call on a small and a large dataset, beside the bare cost of its work.

The large dataset repeats the small one, each copy with a comment of its own in its files.
"""

import argparse
import json
import os
import sys
import tempfile

from measure import DETCLI, generate, measure

TRAIN = "--data data --epochs 1 --size 416"
# Each job as a command and as a call. They run in a folder that holds `data` and `clip.mp4`.
JOBS = {
    "data check data": "check_data('data')",
    "data convert data --to yolo --out yolo": "convert_data('data', to='yolo', out='yolo2')",
    f"train yolo_af {TRAIN} --out new": "train(data='data', epochs=1, size=416)",
    "eval --model {} --data data --out r.json": "evaluate({!r}, data='data')",
    "eval --results r.json --data data --report r.html": (
        "evaluate(results='r.json', data='data', report='r.html')"
    ),
    "compare r.json new/results.json --data data": (
        "compare('r.json', 'new/results.json', data='data')"
    ),
    "predict data/train --model {}": "load({!r}).predict('data/train')",
    "predict clip.mp4 --model {}": "load({!r}).predict('clip.mp4')",
    "label data/train --model {} --out labels": "label('data/train', 'labels2', model={!r})",
    "export --model {} --data data --out m.onnx": "export({!r}, data='data', out='m.onnx')",
    "export --model {} --data data --out m.onnx --int8": (
        "export({!r}, data='data', out='m.onnx', int8=True)"
    ),
    "prune --model {} --data data --flops 0.9 --minutes 0.1": (
        "prune({!r}, data='data', flops=0.9, minutes=0.1)"
    ),
    "bench --model {} --data data --size 256": "bench_model({!r}, data='data', sizes=[256])",
}
CALLS = """
import json, sys, time, detcli, detcli.engine.job, detcli.deploy.export
def seconds(call):
    begun = time.perf_counter()
    eval("detcli." + call)
    return time.perf_counter() - begun
print(json.dumps([seconds(call) for call in sys.argv[1:]]))
"""
BARE = """
import glob, sys, time, cv2, detcli
model, files = detcli.load(sys.argv[1]), glob.glob("data/train/*")
begun = time.perf_counter()
images = [model.card.preprocessing.resized(cv2.imread(file)) for file in files]
middle = time.perf_counter()
for image in images:
    model.detector.detect(model.card.preprocessing.letterbox([image]), 1.0)
print(f"{middle - begun:.1f} s to decode and {time.perf_counter() - middle:.1f} s in the network")
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=os.path.abspath, help="a dataset of about 100 images")
    parser.add_argument("model", type=os.path.abspath, help="its model")
    parser.add_argument("--images", type=os.path.abspath, help="their folder, if they lie apart")
    parser.add_argument("--copies", type=int, nargs="+", default=[1, 10])
    options = parser.parse_args()
    for copies in options.copies:
        with tempfile.TemporaryDirectory() as folder:
            generate("repeated", folder, options.labels, options.images or "", copies)
            bare = measure(sys.executable, "-c", BARE, options.model, cwd=folder).last
            print(f"{copies} times the data. Bare, the training images take {bare}.", flush=True)
            commands = [
                measure(*DETCLI, *(word.format(options.model) for word in job.split()), cwd=folder)
                for job in JOBS
            ]
            calls = [call.format(options.model) for call in JOBS.values()]
            times = json.loads(measure(sys.executable, "-c", CALLS, *calls, cwd=folder).last)
            for job, done, call in zip(JOBS, commands, times):
                figures = f"{done.seconds:6.1f} s {done.megabytes:5.0f} MB, call {call:6.1f} s"
                print(f"{figures}  {job}", flush=True)


if __name__ == "__main__":
    main()
