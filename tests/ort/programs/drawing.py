"""Pictures of text, for the programs that read it."""

from PIL import Image, ImageDraw, ImageFont


def picture_of(lines, size):
    font = ImageFont.load_default(size)
    width = max(int(font.getlength(line)) for line in lines) + size
    picture = Image.new("RGB", (width, 2 * size * len(lines)), "white")
    for row, line in enumerate(lines):
        ImageDraw.Draw(picture).text((size // 2, size * (2 * row + 0.4)), line, "black", font)
    return picture
