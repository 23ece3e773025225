"""One round of labelling against a real Label Studio, which this starts on the loopback address.

    python scripts/label_studio_round.py DATASET PATH/TO/label-studio [--size 256] [--epochs 10]

Install Label Studio in an environment of its own. DATASET's labels stand in for the person: a first
model trains on some of its images, `label --pick` takes more, most of those are corrected through
the API, and the export is joined and trained on. Each step's outcome is checked.
"""

import argparse
import io
import json
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
import urllib.request
import zipfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

import detcli
from detcli.data.convert import write_dataset
from detcli.data.picking import shuffled
from detcli.data.read import read_dataset
from detcli.data.table import Dataset, Table

FIRST, PICKED, OPENED = 50, 30, 24  # images; of the tasks that are not opened, one is skipped


class Server:
    """Label Studio's HTTP API."""

    def __init__(self, port: int, token: str) -> None:
        self.url, self.token = f"http://127.0.0.1:{port}", token
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def get(self, path: str, body: bytes | None = None) -> bytes:
        headers = {"Authorization": f"Token {self.token}", "Content-Type": "application/json"}
        with self.opener.open(urllib.request.Request(self.url + path, body, headers)) as response:
            return response.read()

    def post(self, path: str, document: Any) -> Any:
        return json.loads(self.get(path, json.dumps(document).encode()))


@contextmanager
def label_studio(program: str, root: Path) -> Iterator[Server]:
    """A new server that serves the files in `root`, and reports to nobody."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    server = Server(port, secrets.token_hex(20))
    settings = {
        "LOCAL_FILES_SERVING_ENABLED": "true",
        "LOCAL_FILES_DOCUMENT_ROOT": str(root),
        "BASE_DATA_DIR": os.path.abspath("studio"),
        "HOST": server.url,
        "USERNAME": "round@example.com",
        "PASSWORD": secrets.token_hex(12),
        "USER_TOKEN": server.token,
        "COLLECT_ANALYTICS": "false",
        "LATEST_VERSION_CHECK": "false",
        "SENTRY_DSN": "",
        "FRONTEND_SENTRY_DSN": "",
    }
    environment = os.environ | {f"LABEL_STUDIO_{key}": value for key, value in settings.items()}
    command = [program, "start", "--no-browser", "--enable-legacy-api-token"]
    command += ["--internal-host", "127.0.0.1", "--port", str(port)]
    with open("studio.log", "w") as log:
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
    try:
        while not answers(server):
            if process.poll() is not None:
                raise SystemExit(Path("studio.log").read_text())
            time.sleep(1)
        yield server
    finally:
        process.terminate()
        process.wait()


def answers(server: Server) -> bool:
    try:
        return bool(server.get("/health"))
    except OSError:
        return False


def regions(truth: Table, name: str) -> list[dict[str, Any]]:
    """An image's true boxes, as the editor would send them."""
    row = [Path(file).name for file in truth.files].index(name)
    width, height = truth.sizes[row].tolist()
    shares = 100 * truth.xywh[truth.rows(row)] / (width, height, width, height)
    common = {"type": "rectanglelabels", "from_name": "label", "to_name": "image"}
    common |= {"original_width": width, "original_height": height}
    values = (
        dict(zip(("x", "y", "width", "height"), box)) | {"rectanglelabels": [truth.classes[label]]}
        for box, label in zip(shares.tolist(), truth.label[truth.rows(row)])
    )
    return [common | {"id": f"drawn{n}", "value": value} for n, value in enumerate(values)]


def correct(server: Server, folder: Path, truth: Table) -> set[str]:
    """Import the tasks as the docs say, work on some, and export. Returns the opened images."""
    interface = (folder / "label-studio.xml").read_text()
    project = server.post("/api/projects", {"title": "round", "label_config": interface})["id"]
    server.post("/api/storages/localfiles", {"project": project, "path": str(folder / "images")})
    tasks = json.loads((folder / "label-studio.json").read_text())
    imported = server.post(f"/api/projects/{project}/import", tasks)
    assert imported["task_count"] == imported["prediction_count"] == PICKED
    export = f"/api/projects/{project}/export?download_all_tasks=true&download_resources=false"
    tasks, opened = json.loads(server.get(f"{export}&exportType=JSON")), set()
    for task in tasks[:OPENED]:
        name = unquote(task["data"]["image"]).rpartition("/")[2]
        assert server.get(task["data"]["image"]) == (folder / "images/train" / name).read_bytes()
        server.post(f"/api/tasks/{task['id']}/annotations", {"result": regions(truth, name)})
        opened.add(name)
    skipped = {"result": [], "was_cancelled": True}
    server.post(f"/api/tasks/{tasks[OPENED]['id']}/annotations", skipped)
    for kind in ("JSON", "JSON_MIN"):
        Path(f"{kind}.json").write_bytes(server.get(f"{export}&exportType={kind}"))
    for kind in ("COCO", "YOLO"):
        zipfile.ZipFile(io.BytesIO(server.get(f"{export}&exportType={kind}"))).extractall(kind)
    return opened


def check_join(export: str, into: str, truth: Table, opened: set[str]) -> None:
    """The opened images have the true boxes, and no other counts as checked."""
    print(export, detcli.join(export, into))
    table = read_dataset(into).splits["train"]
    assert set(table.names[~table.model_labelled]) == opened
    rows = {Path(file).name: row for row, file in enumerate(truth.files)}
    for row in np.flatnonzero(~table.model_labelled):
        own, true = table.rows(row), truth.rows(rows[table.names[row]])
        assert np.allclose(table.xywh[own], truth.xywh[true], atol=1.1)
        names = [table.classes[label] for label in table.label[own]]
        assert names == [truth.classes[label] for label in truth.label[true]]


def go_round(truth: Table, program: str, **length: int) -> None:
    first = truth.select_images(np.isin(truth.files, shuffled(truth.files, 1)[:FIRST]))
    write_dataset(Dataset(Path("source"), "coco", {"train": first}), "coco", "first")
    before = detcli.train("yolo_af", data="first", out="runs/before", **length).folder
    detcli.label(truth.files.tolist(), "labelled", model=before, pick=PICKED, runtime="torch")
    with label_studio(program, folder := Path("labelled").resolve()) as server:
        print("Label Studio", json.loads(server.get("/api/version"))["release"])
        opened = correct(server, folder, truth)
    for export in ("JSON_MIN.json", "COCO", "YOLO"):
        check_join(export, shutil.copytree("labelled", f"with-{export}"), truth, opened)
    check_join("JSON.json", "labelled", truth, opened)
    data = ["first", "labelled"]
    after = detcli.train("yolo_af", data=data, start_from=before, out="runs/after", **length).folder
    val = [set((run / "val_images.txt").read_text().splitlines()) for run in (before, after)]
    assert val[0] <= val[1] and {Path(file).name for file in val[1] - val[0]} <= opened
    print(detcli.compare(before, after).ap)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("program", type=os.path.abspath)
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--keep", metavar="DIR", help="An empty folder to work in, which stays.")
    options = parser.parse_args()
    truth = read_dataset(options.dataset).splits["train"]
    with tempfile.TemporaryDirectory() as scratch, chdir(options.keep or scratch):
        go_round(truth, options.program, size=options.size, epochs=options.epochs)


if __name__ == "__main__":
    main()
