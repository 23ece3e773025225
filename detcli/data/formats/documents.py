"""Telling label files apart by a glance at them, and parsing XML safely."""

import re

from lxml import etree

from detcli import limits
from detcli.errors import UserError
from detcli.files import mapped, open_input

Element = etree._Element


def json_keys(file: str, *keys: str) -> tuple[bool, set[str]]:
    """Whether a JSON file is a list, and which of `keys` occur in it, without parsing it."""
    with mapped(file) as data:
        is_list = data[:256].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"[")
        head, tail = data[: 2**16], data[-(2**16) :]
    return is_list, {key for key in keys if (q := f'"{key}"'.encode()) in head or q in tail}


def xml_root(file: str) -> str:
    """The name of an XML file's first element, in lower case."""
    with open_input(file, limits.TEXT_BYTES) as stream:
        head = stream.read(4096).replace(b"\0", b"")  # the parser reads UTF-16 too
    match = re.search(rb"<([A-Za-z_][\w.-]*)", re.sub(rb"(?s)<!--.*?-->", b"", head))
    return match[1].decode().lower() if match else ""


def read_xml(file: str) -> Element:
    """The root element, with tags in lower case. Entities are refused, and nothing is fetched."""
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
    with open_input(file, limits.TEXT_BYTES) as stream:
        try:
            root = etree.fromstring(stream.read().lstrip(), parser)
        except etree.XMLSyntaxError as error:
            raise UserError(f"{file}: not valid XML: {error.msg}.") from None
    declarations = root.getroottree().docinfo.internalDTD
    if declarations is not None and declarations.entities():
        raise UserError(f"{file}: declares XML entities, which are not expanded. Remove them.")
    for element in root.iter(etree.Element):
        tag = str(element.tag)
        if not tag.islower() or tag[0] == "{":
            element.tag = tag.rpartition("}")[2].lower()
    return root
