"""Scoring 5,000 images, 80 classes and 500,000 detections, beside pycocotools and its rewrites."""

import argparse
import json
import sys
import tempfile

from measure import DETCLI, generate, measure

OURS = """
from detcli.data.read import read_dataset
from detcli.metrics.results import read_results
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", help="a Python that has hotcoco and ultrafast-pycocotools")
    peer_python = parser.parse_args().peer_python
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
