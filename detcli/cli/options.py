"""Options that several commands share."""

from typing import Annotated

from typer import Option

Model = Annotated[
    str | None,
    Option(metavar="M", help="A run folder or checkpoint. Default: the newest run under runs/."),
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
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change one dotted config key.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON document, and nothing else.")]
