"""Have optimum export t5-small into a folder, the second argument, and generate text with it."""

import sys
from pathlib import Path

from optimum.onnxruntime import ORTModelForSeq2SeqLM
from results import save
from transformers import AutoTokenizer

NAME = "google-t5/t5-small"
PROMPTS = [
    "translate English to German: The house is wonderful.",
    "translate English to French: I would like a cup of tea, please.",
]

folder = Path(sys.argv[2])
if not folder.exists():
    ORTModelForSeq2SeqLM.from_pretrained(NAME, export=True).save_pretrained(folder)
model, tokenizer = ORTModelForSeq2SeqLM.from_pretrained(folder), AutoTokenizer.from_pretrained(NAME)
inputs = tokenizer(PROMPTS, padding=True, return_tensors="pt")


def generated(**options):
    tokens = model.generate(**inputs, max_new_tokens=24, **options)
    return tokenizer.batch_decode(tokens, skip_special_tokens=True)


greedy, beams = generated(), generated(num_beams=3)
model.use_io_binding = True
save(greedy=greedy, beams=beams, bound=generated())
