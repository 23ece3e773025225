import json
import logging
import os
import shutil
import sys
import tempfile
from types import SimpleNamespace

import pytest

import detcli
from detcli.cli.main import main
from detcli.console import log
from detcli.data.demo import write_demo_split

os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # some tests import onnxruntime themselves


@pytest.fixture(scope="session", autouse=True)
def own_cache():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["DETCLI_CACHE"] = folder
        yield


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))


@pytest.fixture
def notes():
    """The lines that detcli says on standard error."""
    lines = []
    handler = logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    log.addHandler(handler)
    yield lines
    log.removeHandler(handler)


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run the command line in this process."""

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["detcli", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        out, err = capsys.readouterr()
        document = json.loads(out) if "--json" in arguments and out else None
        return SimpleNamespace(status=ending.value.code, out=out, err=err, json=document)

    return run


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])


def demo_set(folder, train, val):
    write_demo_split(folder, "train", train, seed=5)
    write_demo_split(folder, "val", val, seed=6)
    return folder


@pytest.fixture(scope="session")
def tiny_data(tmp_path_factory):
    """Twelve training and five validation pictures of the demo kind."""
    return demo_set(tmp_path_factory.mktemp("tiny"), train=12, val=5)


@pytest.fixture(scope="session")
def few_images(tmp_path_factory):
    """Four training and two validation pictures: one step an epoch."""
    return demo_set(tmp_path_factory.mktemp("few"), train=4, val=2)


@pytest.fixture(scope="session")
def smoke_run(tmp_path_factory, own_cache):
    """The bundled smoke config, trained once for all tests."""
    return detcli.train("configs/smoke.yaml", out=tmp_path_factory.mktemp("smoke") / "run")
