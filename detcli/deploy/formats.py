"""The formats of an export, and how each is made from an ONNX file."""

import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import msgspec
import onnx
from onnx import helper, numpy_helper

from detcli.deploy.package import metadata
from detcli.errors import RunError, UserError, suggest
from detcli.inference.card import Card
from detcli.inference.openvino import import_openvino, read_onnx
from detcli.overwriting import SIGNATURE_BYTES, Output, check_output

Files = dict[str, bytes]  # by suffix, the file that `--model` names first


def _as_it_is(content: bytes, card: Card) -> Files:
    return {".onnx": content}


def _to_openvino(content: bytes, card: Card) -> Files:
    """Each optional input becomes a constant of its name, which `OpenVinoDetector` looks for."""
    openvino, source = import_openvino(), onnx.load_from_string(content)
    inputs = {value.name for value in source.graph.input}
    defaults = [value for value in source.graph.initializer if value.name in inputs]
    for value in defaults:  # else OpenVINO would merge it into its readers
        source.graph.initializer.remove(value)
    model = read_onnx(source.SerializeToString())
    for value in defaults:
        given = model.input(value.name)
        constant = openvino.opset13.constant(numpy_helper.to_array(value).copy(), name=value.name)
        given.replace(constant.output(0))
        model.remove_parameter(given.node)
    model.set_friendly_name("detcli")
    with tempfile.TemporaryDirectory() as folder:
        openvino.save_model(model, file := Path(folder, "model.xml"), compress_to_fp16=False)
        return {suffix: file.with_suffix(suffix).read_bytes() for suffix in (".xml", ".bin")}


def _to_ncnn(content: bytes, card: Card) -> Files:
    """The input becomes float planes (3, H, W), which is what ncnn's `Mat::from_pixels` gives."""
    from pnnx import EXEC_PATH  # ncnn's converter; its Python functions hide its failures

    source = onnx.load_from_string(content)
    graph = source.graph
    _, height, width, _ = (axis.dim_value for axis in graph.input[0].type.tensor_type.shape.dim)
    planes = helper.make_tensor_value_info("planes", onnx.TensorProto.FLOAT, (1, 3, height, width))
    graph.input[0].CopyFrom(planes)
    graph.node.insert(0, helper.make_node("Transpose", ["planes"], ["images"], perm=(0, 2, 3, 1)))
    graph.ClearField("value_info")
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(source, Path(folder, "model.onnx"))
        done = subprocess.run([EXEC_PATH, "model.onnx", "fp16=0"], cwd=folder, capture_output=True)
        if done.returncode:
            cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise RunError(f"pnnx cannot convert this model to ncnn: {cause}")
        files = {s: Path(folder, f"model.ncnn{s}").read_bytes() for s in (".param", ".bin")}
    layers = {line.split()[0] for line in files[".param"].decode().splitlines()[2:]}
    if lacking := sorted(name for name in layers if "." in name or ":" in name):  # torch's names
        raise UserError(
            f"ncnn lacks operators that this model needs: {', '.join(lacking)}. Export it with "
            "--format onnx, which ONNX Runtime runs on phones too."
        )
    facts = {"maker": "detcli", "weight_bytes": len(files[".bin"]), "shape": (width, height)}
    return files | {".json": msgspec.json.encode(facts | metadata(card))}


class Format(NamedTuple):
    """What `--format` names."""

    name: str
    file: str  # the default name
    convert: Callable[[bytes, Card], Files] = _as_it_is
    static: bool = False  # whether its shapes are always fixed
    beside: tuple[str, ...] = ()  # the suffixes of its other files
    mark: tuple[str, bytes] | None = None  # which of its files shows that detcli wrote it, and how
    packages: tuple[str, ...] = ()  # those of the extra that has its name

    @property
    def suffix(self) -> str:
        """That of the file that `--model` names."""
        return Path(self.file).suffix

    def check_output(self, file: Path) -> None:
        """Refuse to replace any file but those of an earlier export."""
        if self.mark is None:
            return check_output(file, Output.EXPORT)
        suffix, text = self.mark
        if (marked := file.with_suffix(suffix)).is_file():
            with marked.open("rb") as stream:
                if text in stream.read(SIGNATURE_BYTES):
                    return None
        for suffix in (self.suffix, *self.beside):
            check_output(file.with_suffix(suffix), None)
        return None


ONNX = Format("onnx", "model.onnx")
STATIC = Format("onnx-static", "model-static.onnx", static=True)
OPENVINO = Format(
    "openvino",
    "model.xml",
    _to_openvino,
    beside=(".bin",),
    mark=(".xml", b'<net name="detcli"'),
    packages=("openvino",),
)
NCNN = Format(
    "ncnn",
    "model.ncnn.param",
    _to_ncnn,
    static=True,
    beside=(".bin", ".json"),
    mark=(".json", b'{"maker":"detcli"'),
    packages=("ncnn", "pnnx"),
)
FORMATS = {form.name: form for form in (ONNX, STATIC, OPENVINO, NCNN)}


def choose_format(name: str | None, out: Path | None) -> Format:
    """The format of that name; given None, the first whose files end as `out` does."""
    if name is None:
        suffix = out.suffix.lower() if out else None
        return next((form for form in FORMATS.values() if form.suffix == suffix), ONNX)
    if name not in FORMATS:
        raise UserError(f"Unknown format '{name}'. {suggest(name, FORMATS)}")
    return FORMATS[name]
