"""ImageDecoder, through Pillow."""

import io

import numpy as np

from opdock_array._table import Array, Namespace, kernel
from opdock_core.planning import signal_error

# Only what ONNX lists: Pillow knows many more, and hands some of them to outside programs.
_FILE_FORMATS = ("BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")
_CHANNELS = {"RGB": 3, "BGR": 3, "Grayscale": 1}


@kernel("ImageDecoder", host_only=True)
def image_decoder(xp: Namespace, encoded_stream: Array, *, pixel_format: str) -> Array:
    if pixel_format not in _CHANNELS:
        raise ValueError(f"pixel_format is {pixel_format!r}: use RGB, BGR or Grayscale")
    try:
        from PIL import Image
    except ImportError as error:
        raise ImportError("decoding images needs Pillow: run `pip install pillow`") from error
    try:
        with Image.open(io.BytesIO(encoded_stream.tobytes()), formats=_FILE_FORMATS) as file:
            image: Image.Image = file
            if image.mode.startswith("I"):
                # Pillow would clip 16-bit samples rather than scale them.
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            elif "transparency" in image.info:
                image = image.convert("RGBA")
            pixels = np.array(image.convert("L" if pixel_format == "Grayscale" else "RGB"))
    except (OSError, SyntaxError, ValueError):
        if signal_error():
            raise
        # ONNX asks for an empty image, not an error.
        return np.empty((0, 0, _CHANNELS[pixel_format]), np.uint8)
    return pixels[..., ::-1] if pixel_format == "BGR" else np.atleast_3d(pixels)
