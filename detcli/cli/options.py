"""Options that several commands share."""

from typing import Annotated, Any

from typer import Context, Option

from detcli.errors import UserError


def given(context: Context, *own: str) -> dict[str, Any]:
    """A command's values as keywords for its API function, less those that are its `own`."""
    values = {name: value for name, value in context.params.items() if value not in (None, ())}
    return {name: value for name, value in values.items() if name not in ("json", *own)}


def _each_once(settings: list[str] | None) -> list[str] | None:
    keys = [text.partition("=")[0].strip() for text in settings or ()]
    for key in keys:
        if keys.count(key) > 1:
            raise UserError(f"--set {key} is given twice.")
    return settings


Model = Annotated[
    str | None,
    Option(
        metavar="M", help="A run, checkpoint, .onnx file or hf:OWNER/NAME. Default: newest run."
    ),
]
Text = Annotated[str | None, Option(metavar='"A, B"', help="Phrases to find.")]
Score = Annotated[
    float | None,
    Option(metavar="T", min=0, max=1, help="The lowest score to keep. Default: the model's own."),
]
Tile = Annotated[int | None, Option(metavar="PX", help="Also use tiles of this size; 0 is off.")]
Data = Annotated[
    list[str] | None,
    Option(metavar="PATH", help="A folder, data.yaml, annotation file or zip. Repeat it to join."),
]
Images = Annotated[str | None, Option(metavar="DIR", help="Where the images lie, if apart.")]
Split = Annotated[str | None, Option(metavar="NAME", help="train, val or test. Default: val.")]
Size = Annotated[int | None, Option(metavar="PX", help="Resize images to this longer side.")]
Device = Annotated[str | None, Option(metavar="D", help="auto, cpu, cuda, cuda:N or mps.")]
Runtime = Annotated[
    str | None,
    Option(metavar="R", help="torch, onnx or openvino; by default the fastest that is installed."),
]
Devices = Annotated[int, Option(metavar="N", min=1, help="Local GPUs or CPU processes to use.")]
ConfigFile = Annotated[str | None, Option(metavar="FILE", help="Settings over the model's own.")]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change one dotted config key.", callback=_each_once),
]
RunFolder = Annotated[str | None, Option(metavar="DIR", help="Default: a new one under runs/.")]
Epochs = Annotated[int | None, Option(metavar="N", help="Passes over the data.")]
Minutes = Annotated[float | None, Option(metavar="M", help="Fit the whole command into this time.")]
Plot = Annotated[str | None, Option(metavar="FILE.png", help="Default: under runs/.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document, and nothing else.")]
ImageIds = Annotated[str | None, Option(metavar="HOW", help="Results' images: id, stem, id+1...")]
CategoryIds = Annotated[str | None, Option(metavar="HOW", help="Their classes: id, index, id-1...")]
