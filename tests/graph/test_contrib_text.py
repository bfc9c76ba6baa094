"""Tokenizer and MurmurHash3, against ONNX Runtime."""

import numpy as np
import pytest

import opdock
from contrib import MS, check
from one_node import codes, normal, run, strings

TEXTS = strings(["The cat, the  hat; a_b 12!", "", "naïve Ωmega 中文\nline two", "abcd ab abab"])
PLAIN = {"mark": 0, "mincharnum": 1, "pad_value": "#"}


@pytest.mark.parametrize(
    "how",
    [
        {"tokenexp": "[a-zA-Z0-9_]+"},
        {"tokenexp": r"\b\w\w+\b"},
        {"tokenexp": r"\pL+"},
        {"tokenexp": "a|ab|abc"},
        {"tokenexp": "[a-z]*"},
        {"tokenexp": "^.."},
        {"separators": [" "]},
        {"separators": [r"\s+", "[,;!]", "a|ab"]},
    ],
    ids=str,
)
@pytest.mark.parametrize(("mark", "shortest"), [(0, 1), (1, 3)])
def test_tokens_are_the_longest_matches_or_what_lies_between_them(how, mark, shortest):
    check("Tokenizer", TEXTS, mark=mark, mincharnum=shortest, pad_value="#", **how)


def test_a_null_character_parts_tokens_and_not_texts():
    check("Tokenizer", strings(["a\0b", "c"]), **PLAIN, tokenexp="[a-z]+")


@pytest.mark.parametrize("how", [{"tokenexp": "."}, {"separators": [""]}])
def test_each_character_as_a_token(how):
    check("Tokenizer", TEXTS.reshape(2, 2), **PLAIN | {"mark": 1}, **how)


@pytest.mark.parametrize("mark", [0, 1])
def test_texts_with_no_tokens(mark):
    check("Tokenizer", strings(["", " "]), **PLAIN | {"mark": mark}, separators=[" "])


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({}, "either separators or tokenexp"),
        ({"tokenexp": "(?=a)"}, "RE2 says"),
        ({"tokenexp": ".", "mincharnum": 2}, "each token is one character"),
    ],
)
def test_a_tokenizer_that_cannot_work_says_why(how, message):
    with pytest.raises(opdock.KernelError, match=message):
        run(MS + "Tokenizer", TEXTS, **PLAIN | how)


@pytest.mark.parametrize(
    "keys",
    [
        TEXTS.reshape(2, 2),
        strings(["a", "ab", "abc", "abcd", "abcde", "b"]),
        *(codes(dtype, 2, 3).T for dtype in (np.int32, np.uint32, np.int64, np.uint64)),
        normal(3),
        normal(3).astype(np.float64),
    ],
    ids=lambda keys: keys.dtype.name,
)
@pytest.mark.parametrize("attributes", [{}, {"positive": 0, "seed": -5}])
def test_murmur_hash(keys, attributes):
    check("MurmurHash3", keys, **attributes)
