"""Find the sentences nearest in meaning to a query, with MiniLM from the Hugging Face hub."""

import argparse
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer

import opdock

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
BATCH = 32
SENTENCES = [
    "The cat slept on the windowsill all afternoon.",
    "Interest rates rose for the third month in a row.",
    "Knead the dough, then leave it to rise for an hour.",
    "The compiler turns the loop into vector instructions.",
    "Heavy rain is expected along the coast tomorrow.",
    "She scored twice in the second half of the final.",
]


class Embedder:
    def __init__(self) -> None:
        tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
        # The file pads to 128 tokens. The model takes any length, and shorter is faster.
        tokenizer.padding = Padding(pad_id=0, pad_token="[PAD]")
        self._tokenizer = tokenizer.compile()
        self._session = opdock.Session(hf_hub_download(REPOSITORY, "onnx/model.onnx"))

    def __call__(self, sentences: list[str]) -> np.ndarray:
        """Return a unit vector for each sentence: the mean over its tokens."""
        encodings = self._tokenizer.encode_batch(sentences)
        ids = np.array([encoding.ids for encoding in encodings], np.int64)
        mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        (tokens,) = self._session.run(None, feeds)
        sums = (tokens * mask[:, :, None]).sum(axis=1)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query", nargs="?", default="How do I bake bread?")
    parser.add_argument("--file", type=Path, help="the sentences to search, one to a line")
    arguments = parser.parse_args()
    sentences = SENTENCES
    if arguments.file:
        try:
            lines = arguments.file.read_text("utf-8-sig").splitlines()
        except (OSError, UnicodeError) as error:
            parser.error(f"cannot read {arguments.file} as UTF-8 text: {error}")
        sentences = [line.strip() for line in lines if line.strip()]
        if not sentences:
            parser.error(f"{arguments.file} holds no sentences")

    embed = Embedder()
    batches = [embed(sentences[i : i + BATCH]) for i in range(0, len(sentences), BATCH)]
    scores = np.concatenate(batches) @ embed([arguments.query])[0]
    for index in np.argsort(-scores)[:3]:
        print(f"{scores[index]:5.2f}  {sentences[index]}")


if __name__ == "__main__":
    main()
