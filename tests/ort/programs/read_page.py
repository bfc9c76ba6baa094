"""Have rapidocr find and read the lines that are given after the result's path."""

import sys

import numpy as np
from drawing import picture_of
from rapidocr import RapidOCR
from results import save

reader = RapidOCR()
found = reader(np.array(picture_of(sys.argv[2:], 32)))
save(texts=found.txts, boxes=found.boxes, scores=found.scores)
