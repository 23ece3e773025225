"""The programs of docs/serving.md, on servers that these tests start on this machine."""

import json
import shutil
import subprocess
import sys
import threading
from functools import partial
from http.client import HTTPConnection
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from PIL import Image

import detcli
from tests.deploy.exports import assert_gives, documented

WEB = Path(__file__).parent / "browser/node_modules/onnxruntime-web/dist"
PAGE = """<script type="importmap">
{"imports": {"onnxruntime-web": "/dist/ort.wasm.bundle.min.mjs"}}</script>"""
CALL = """async () => {
  const { detect } = await import("/detect.mjs");
  return detect(await (await fetch("photo.jpg")).blob());
}"""


@pytest.fixture
def expected(smoke_run, exported):
    """What `predict` finds in photo.jpg, which lies on its side as a phone saves it."""
    Path("model.onnx").symlink_to(exported)
    image, exif = Image.open(smoke_run.example), Image.Exif()
    exif[274] = 6
    large = image.resize((3 * image.width, 3 * image.height))
    large.transpose(Image.Transpose.ROTATE_90).save("photo.jpg", quality=98, exif=exif)
    return detcli.load(exported).predict("photo.jpg")[0]


def columns(detections):
    return ([row[key] for row in detections] for key in ("box", "score", "label"))


def test_the_http_service(expected):
    command = [sys.executable, "-c", documented("serving.md", "python"), "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as service:

        def post(body, **headers):
            connection = HTTPConnection("127.0.0.1", port, timeout=60)
            connection.request("POST", "/", body, headers)
            return connection.getresponse()

        try:
            port = int(service.stdout.readline().split()[-1])
            refused = post(b"no image"), post(b""), post(None, **{"Content-Length": "999999999"})
            assert [answer.status for answer in refused] == [400] * 3
            assert_gives(expected, *columns(json.load(post(Path("photo.jpg").read_bytes()))))
        finally:
            service.kill()


@pytest.mark.skipif(not WEB.is_dir(), reason="run: npm install --prefix tests/deploy/browser")
@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not on the PATH")
def test_the_javascript_caller_in_a_browser(expected):
    from playwright.sync_api import sync_playwright

    Path("dist").symlink_to(WEB)
    Path("index.html").write_text(PAGE)
    Path("detect.mjs").write_text(documented("serving.md", "js"))
    handler = partial(SimpleHTTPRequestHandler, directory=Path.cwd())
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, sync_playwright() as playwright:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        found = page.evaluate(CALL)
        server.shutdown()
    boxes, scores, labels = columns(found)
    assert_gives(expected, boxes, scores, [detcli.load("model.onnx").classes[n] for n in labels])
