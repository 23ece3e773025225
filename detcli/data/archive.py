"""Datasets that come as a zip: unpacked once into the cache, never beside the zip."""

import hashlib
import shutil
import zipfile
import zlib
from pathlib import Path, PureWindowsPath

from detcli import limits
from detcli.console import progress
from detcli.errors import UserError
from detcli.files import cache_folder, staged_folder


def unpack(path: Path) -> Path:
    """The folder that holds the zip's files. It is named by content, so it is never stale."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            _check(path, members)
            listing = repr([(m.filename, m.CRC, m.file_size) for m in members])
            folder = cache_folder() / "zips" / hashlib.sha256(listing.encode()).hexdigest()[:16]
            if not folder.exists():
                with staged_folder(folder) as scratch:
                    if sum(m.file_size for m in members) > shutil.disk_usage(scratch).free:
                        raise UserError(
                            f"{path}: no room to unpack it in {cache_folder()}. "
                            "Set DETCLI_CACHE to a folder on a larger disk."
                        )
                    for member in progress(members, desc="Unpacking"):
                        member.filename = member.filename.replace("\\", "/")
                        archive.extract(member, scratch)
            return folder
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise UserError(f"{path}: cannot unpack the zip: {error}.") from None


def _check(path: Path, members: list[zipfile.ZipInfo]) -> None:
    # `zipfile` stops reading a member at its declared size, so these sizes can be trusted.
    size = sum(member.file_size for member in members)
    allowed = max(limits.ZIP_RATIO * path.stat().st_size, limits.ZIP_RATIO_FROM)
    if size > min(allowed, limits.ZIP_BYTES):
        raise UserError(
            f"{path}: unpacks to {size >> 20:,} MB, past the limit of {limits.ZIP_RATIO} times "
            f"its size or {limits.ZIP_BYTES >> 30:,} GB. If you trust it, unpack it yourself."
        )
    for member in members:
        name = PureWindowsPath(member.filename)  # splits at either kind of slash
        if name.anchor or ".." in name.parts:
            raise UserError(f"{path}: '{member.filename}' points outside the zip's folder.")
        if len(name.parts) > limits.FOLDER_DEPTH:
            raise UserError(f"{path}: nested past the limit of {limits.FOLDER_DEPTH} folders.")
