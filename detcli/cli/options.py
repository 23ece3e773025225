"""Options that several commands share."""

from typing import Annotated

from typer import Option

from detcli.errors import UserError


def _each_once(settings: list[str] | None) -> list[str] | None:
    keys = [text.partition("=")[0].strip() for text in settings or ()]
    for key in keys:
        if keys.count(key) > 1:
            raise UserError(f"--set {key} is given twice.")
    return settings


Model = Annotated[
    str | None,
    Option(
        metavar="M",
        help="A run folder, checkpoint, .onnx file or hf:OWNER/NAME. Default: the newest run.",
    ),
]
Text = Annotated[
    str | None, Option(metavar='"A, B"', help="Find these phrases; by default with OWL-ViT.")
]
Score = Annotated[
    float | None,
    Option(metavar="T", min=0, max=1, help="The lowest score to keep. Default: the model's own."),
]
Tile = Annotated[
    int | None, Option(metavar="PX", help="Also see larger images in tiles of this size; 0 is off.")
]
Data = Annotated[
    str | None,
    Option(metavar="PATH", help="A dataset: a folder, data.yaml, annotation file or zip."),
]
Images = Annotated[
    str | None, Option(metavar="DIR", help="The images' folder, if they lie apart from the labels.")
]
Split = Annotated[str | None, Option(metavar="NAME", help="train, val or test. Default: val.")]
Size = Annotated[int | None, Option(metavar="PX", help="Resize images to this longer side.")]
Device = Annotated[str | None, Option(metavar="D", help="auto, cpu, cuda, cuda:N or mps.")]
Devices = Annotated[
    int, Option(metavar="N", min=1, help="Use this many GPUs, or CPU processes, of this machine.")
]
ConfigFile = Annotated[
    str | None, Option(metavar="FILE", help="Settings to lay over those stored with the model.")
]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change one dotted config key.", callback=_each_once),
]
RunFolder = Annotated[
    str | None, Option(metavar="DIR", help="The run folder. Default: a new one under runs/.")
]
Epochs = Annotated[int | None, Option(metavar="N", help="Passes over the data.")]
Minutes = Annotated[float | None, Option(metavar="M", help="Fit the whole command into this time.")]
Plot = Annotated[
    str | None, Option(metavar="FILE.png", help="Where to draw. Default: under runs/.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON document, and nothing else.")]
