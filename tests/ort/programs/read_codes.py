"""Have ddddocr's default model read the codes that are given after the result's path."""

import sys

import ddddocr
from drawing import picture_of
from results import save

reader = ddddocr.DdddOcr(show_ad=False)
save(texts=[reader.classification(picture_of([code], 32)) for code in sys.argv[2:]])
