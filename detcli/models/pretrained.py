"""Fetching pretrained weights from the Hugging Face hub. Only safetensors files are taken."""

import logging

import huggingface_hub

from detcli.console import log
from detcli.errors import UserError

logging.getLogger("huggingface_hub").setLevel(logging.ERROR)


def hub_file(repository: str, name: str, otherwise: str) -> str:
    """The local path of a hub file, downloaded on first use. `otherwise` ends the error message."""
    cached = huggingface_hub.try_to_load_from_cache(repository, name)
    if isinstance(cached, str):
        return cached
    log.info(f"Downloading {name} of {repository} from huggingface.co")
    try:
        return str(huggingface_hub.hf_hub_download(repository, name, etag_timeout=10))
    except Exception as error:  # the hub's client and its HTTP library share no base class
        raise UserError(
            f"Cannot download {name} of {repository} ({type(error).__name__}): there is no "
            f"network, or the model is unknown, gated or has no such file. {otherwise}"
        ) from None
