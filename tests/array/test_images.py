import io
import sys

import numpy as np
import pytest
from PIL import Image

from one_node import assert_same, codes, run
from opdock import OpdockError

PIXELS = codes(np.uint8, 4, 5, 3)


def encoded(pixels, file_format="PNG"):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, file_format)
    return np.frombuffer(file.getvalue(), np.uint8)


@pytest.mark.parametrize("file_format", ["PNG", "BMP", "TIFF", "PPM"])
def test_lossless_formats_give_back_their_pixels_in_either_order(file_format):
    stream = encoded(PIXELS, file_format)
    assert_same(run("ImageDecoder", stream), PIXELS)
    assert_same(run("ImageDecoder", stream, pixel_format="BGR"), PIXELS[..., ::-1])


def test_the_pixel_format_decides_the_channels_whatever_the_file_holds():
    grey, with_alpha = PIXELS[..., :1], np.dstack([PIXELS, PIXELS[..., 0]])
    assert_same(run("ImageDecoder", encoded(with_alpha)), PIXELS)
    assert_same(run("ImageDecoder", encoded(grey[..., 0])), grey.repeat(3, axis=2))
    deep = encoded(grey[..., 0].astype(np.uint16) * 257)
    assert_same(run("ImageDecoder", deep, pixel_format="Grayscale"), grey)


@pytest.mark.parametrize("stream", [np.uint8([]), encoded(PIXELS)[:60], encoded(PIXELS, "GIF")])
def test_what_cannot_be_decoded_gives_an_empty_image(stream):
    assert run("ImageDecoder", stream).shape == (0, 0, 3)


def test_without_pillow_the_error_says_what_to_install(monkeypatch):
    stream = encoded(PIXELS)
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(OpdockError, match="pip install pillow"):
        run("ImageDecoder", stream)
