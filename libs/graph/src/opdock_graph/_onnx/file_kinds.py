"""What a model's file holds: ONNX's binary form, one of its text forms, or something else."""

import io
import json
import re
from pathlib import PurePath
from typing import IO, Any

from opdock_graph._errors import ModelError
from opdock_graph._onnx.wire_format import parse_binary

_HEAD_BYTES = 512
#: A binary model starts with the tag of its IR version.
_BINARY = b"\x08"
#: How each text form starts as `onnx.save` writes it. No binary model starts so.
_TEXT_STARTS = {
    "json": r"\s*\{",
    "onnxtxt": r"\s*<\s*ir_version",
    "textproto": r"\s*ir_version\s*:",
}
_COMPRESSED = "is compressed with {}. Unpack it first, with `{}`."
_ARCHIVE = "is a {} archive. Take the model out of it first, with `{}`."
#: By a pattern for its first bytes, what a file that is no model is, and the remedy.
_OTHER_FILES = {
    rb"version https://git-lfs": "is a Git LFS pointer. Fetch the model with `git lfs pull`.",
    rb"\x1f\x8b": _COMPRESSED.format("gzip", "gunzip"),
    rb"BZh[1-9]": _COMPRESSED.format("bzip2", "bunzip2"),
    rb"\xfd7zXZ\x00": _COMPRESSED.format("xz", "unxz"),
    rb"\x5d\x00\x00": _COMPRESSED.format("lzma", "unlzma"),
    rb"\x28\xb5\x2f\xfd": _COMPRESSED.format("zstd", "unzstd"),
    rb"\x04\x22\x4d\x18": _COMPRESSED.format("lz4", "unlz4"),
    rb"PK\x03\x04.*/data\.pkl": "is a PyTorch checkpoint, in a zip archive. Export it to ONNX.",
    rb"PK(\x03\x04|\x05\x06)": _ARCHIVE.format("zip", "unzip"),
    rb".{257}ustar": _ARCHIVE.format("tar", "tar -xf"),
    rb"7z\xbc\xaf\x27\x1c": _ARCHIVE.format("7z", "7z x"),
    rb"Rar!\x1a\x07": _ARCHIVE.format("RAR", "unrar x"),
    rb".{4}ORTM": (
        "is in the .ort format, which belongs to one build of ONNX Runtime. "
        "Use the original .onnx model that it was converted from."
    ),
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype )?html": (
        "is an HTML page. Download the model's file itself, not the page that shows it."
    ),
}


def parse_model(file: IO[bytes], source: str) -> tuple[Any, dict[int, Any]]:
    """Return a `ModelProto`, and by position the bytes of each initializer that it lacks."""
    from google.protobuf.message import DecodeError

    file = file if file.seekable() else io.BytesIO(file.read())
    head = file.read(_HEAD_BYTES)
    file.seek(0)
    contents: dict[int, Any] = {}
    if (form := _text_form(head, source)) and not _other_kind(head):
        model = _parse_text(file.read(), form, source)
    else:
        # A model can start as another kind of file does, with "ORTM" as its producer, say.
        try:
            model, contents = parse_binary(file)
        except (DecodeError, EOFError, UnicodeDecodeError) as error:
            cut = "is cut short, or is not an ONNX model. Export or download it again."
            raise ModelError(f"{source} {_other_kind(head) or cut}") from error
    if not model.HasField("graph") and (other := _other_kind(head)):
        raise ModelError(f"{source} {other}")
    return model, contents


def _other_kind(head: bytes) -> str:
    return next((text for start, text in _OTHER_FILES.items() if re.match(start, head, re.S)), "")


def _text_form(head: bytes, source: str) -> str | None:
    """Return the text format that a file is in, or None.

    The start decides, or else the suffix as it does for `onnx.load`.
    """
    if head.startswith(_BINARY):
        return None
    from onnx.serialization import registry

    text = head.decode(json.detect_encoding(head), errors="replace")
    named = registry.get_format_from_file_extension(PurePath(source).suffix.lower())
    seen = (form for form, start in _TEXT_STARTS.items() if re.match(start, text))
    return next(seen, named if named in _TEXT_STARTS else None)


def _parse_text(data: bytes, form: str, source: str) -> Any:
    import onnx
    import onnx.parser
    from google.protobuf import json_format, message, text_format

    errors = json_format.Error, text_format.Error, message.Error, onnx.parser.ParseError
    try:
        text = data.decode(json.detect_encoding(data))
        if form == "onnxtxt":  # As `load_model_from_string` does, less a warning to ONNX's users.
            return onnx.parser.parse_model(text)
        return onnx.load_model_from_string(text, form)
    except (*errors, ValueError, RuntimeError, IndexError) as error:
        detail = error.args[0] if len(error.args) == 1 else error
        detail = detail.decode(errors="replace") if isinstance(detail, bytes) else str(detail)
        raise ModelError(
            f"{source} is not a model in ONNX's {form} form: {' '.join(detail.split()):.300}\n"
            "Mend it there, or export it again."
        ) from error
