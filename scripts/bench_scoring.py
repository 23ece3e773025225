"""Scoring 5,000 images, 80 classes and 500,000 detections, beside pycocotools and its rewrites.

With --memory: the peak memory of `eval` on 50,000 images and five million detections.
"""

import argparse
import json
import resource
import sys
import tempfile

from measure import DETCLI, generate, measure

OURS = """
from detcli.data.read import read_dataset
from detcli.metrics.read import read_results
from detcli.metrics.scores import Metric
table = read_dataset("truth.json").splits["train"]
results = read_results("results.json", table)
def score(): return Metric().score(table, results).stats
"""
PEER = """
{imports}
truth = COCO("truth.json")
results = truth.loadRes("results.json")
def score():
    scorer = COCOeval(truth, results, "bbox")
    scorer.evaluate(); scorer.accumulate(); scorer.summarize()
    return list(map(float, scorer.stats))
"""
BEST_OF = """
import json, time
times = []
for _ in range({rounds}):
    begun = time.perf_counter(); stats = score(); times.append(time.perf_counter() - begun)
print(json.dumps([min(times), stats]))
"""
ONE_CLASS = """
import pathlib, re
for file in map(pathlib.Path, ("truth.json", "results.json")):
    file.write_bytes(re.sub(rb'"category_id": ?[0-9]+', b'"category_id":1', file.read_bytes()))
"""


def memory(classes: int) -> None:
    """`eval` with its default metric, which pycocotools scores."""
    with tempfile.TemporaryDirectory() as folder:
        generate("truth_and_results", folder, 50_000)
        if classes == 1:
            measure(sys.executable, "-c", ONE_CLASS, cwd=folder)
        command = (*DETCLI, "eval", "--results", "results.json", "--data", "truth.json", "--json")
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        run = measure(*command, cwd=folder)
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        fast = measure(*command, "--metric", "coco-fast", cwd=folder)
    stats = (json.loads(done.last)["stats"] for done in (run, fast))
    gap = max(abs(a - b) for a, b in zip(*stats))
    print(f"coco: {run.megabytes:.0f} MB, {seconds:.0f} CPU s; off coco-fast by {gap:.0e}")
    print(f"coco-fast: {fast.megabytes:.0f} MB, {fast.seconds:.0f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", help="a Python that has hotcoco and ultrafast-pycocotools")
    parser.add_argument("--memory", type=int, choices=(1, 80), help="with this many classes")
    options = parser.parse_args()
    if options.memory:
        return memory(options.memory)
    peer_python = options.peer_python
    imports = "from pycocotools.coco import COCO; from pycocotools.cocoeval import COCOeval"
    scorers = {"pycocotools": (sys.executable, PEER.format(imports=imports), 1)}
    scorers["detcli"] = (sys.executable, OURS, 7)
    for name in ("hotcoco", "ultrafast_pycocotools") if peer_python else ():
        scorers[name] = (peer_python, PEER.format(imports=f"from {name} import COCO, COCOeval"), 7)
    with tempfile.TemporaryDirectory() as folder:
        generate("truth_and_results", folder, 5000)
        runs = {
            name: measure(python, "-c", code + BEST_OF.format(rounds=rounds), cwd=folder)
            for name, (python, code, rounds) in scorers.items()
        }
        reference = runs["pycocotools"]
        for name, run in runs.items():
            seconds, stats = json.loads(run.last)
            gap = max(abs(a - b) for a, b in zip(stats, json.loads(reference.last)[1]))
            print(
                f"{name}: matching and accumulation {seconds:.3f} s; off pycocotools by {gap:.0e}"
            )
        command = [
            "eval",
            "--results",
            "results.json",
            "--data",
            "truth.json",
            "--metric",
            "coco-fast",
        ]
        ours = min(measure(*DETCLI, *command, cwd=folder) for _ in range(3))
        print(
            f"Whole command: detcli {ours.seconds:.2f} s, {ours.megabytes:.0f} MB; pycocotools "
            f"{reference.seconds:.1f} s, {reference.megabytes:.0f} MB; "
            f"{reference.seconds / ours.seconds:.1f}x"
        )


if __name__ == "__main__":
    main()
