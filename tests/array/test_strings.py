import numpy as np
import pytest

from one_node import assert_agrees, assert_same, codes, run, strings
from opdock import OpdockError


def test_concatenation_broadcasts_and_keeps_scalars_and_trailing_nulls():
    y = run("StringConcat", strings([["a"], ["é"]]), strings(["", "\0"]))
    assert_same(y, strings([["a", "a\0"], ["é", "é\0"]]))
    assert_same(run("StringConcat", strings("a"), strings("b")), strings("ab"))


@pytest.mark.parametrize(
    "attributes",
    [{}, {"maxsplit": 1}, {"maxsplit": 0}, {"delimiter": ",,"}, {"delimiter": " ", "maxsplit": 2}],
)
def test_splitting_agrees_with_onnx_runtime(attributes):
    x = strings([["  a b  c ", ""], ["a,,b,,,", " "]])
    assert_agrees("StringSplit", x, runner=run, num_outputs=2, **attributes)


def test_splitting_adds_an_axis_to_scalars_and_to_empty_tensors():
    parts, count = run("StringSplit", strings("a b"))
    assert (parts.tolist(), count.tolist()) == (["a", "b"], 2)
    assert run("StringSplit", np.empty((0, 2), object)).Y.shape == (0, 2, 0)


def test_stop_words_ignore_case_beyond_ascii_and_keep_the_case_of_the_rest():
    y = run("StringNormalizer", strings([["Été", "Hiver", "éTÉ"]]), stopwords=["ÉTÉ"])
    assert_same(y, strings([["Hiver"]]))


def test_dropping_every_word_leaves_one_empty_string():
    assert_same(run("StringNormalizer", strings([["a", "a"]]), stopwords=["a"]), strings([[""]]))


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize(("shortest", "longest", "skips"), [(1, 3, 0), (1, 2, 3), (3, 3, 50)])
@pytest.mark.parametrize("shape", [(3, 30), (2,), (2, 0)])
@pytest.mark.parametrize("as_text", [False, True])
def test_gram_counts_agree_with_onnx_runtime(mode, shortest, longest, skips, shape, as_text):
    x, pool = codes(np.int64, *shape) % 4, [2, 0, 0, 1, 1, 0, 1, 1, 0, 1, 2, 2, 2, 2]
    tokens = {"pool_strings": list(map(str, pool))} if as_text else {"pool_int64s": pool}
    assert_agrees(
        "TfIdfVectorizer",
        x.astype(str).astype(object) if as_text else x,
        runner=run,
        mode=mode,
        min_gram_length=shortest,
        max_gram_length=longest,
        max_skip_count=skips,
        ngram_counts=[0, 2, 8],
        ngram_indexes=list(range(7)),
        weights=[0.5, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0],
        **tokens,
    )


def test_weights_follow_the_pool_and_counts_follow_ngram_indexes():
    y = run(
        "TfIdfVectorizer",
        np.int32([7, 7, 8]),
        mode="TFIDF",
        min_gram_length=1,
        max_gram_length=1,
        max_skip_count=0,
        ngram_counts=[0],
        ngram_indexes=[2, 0],
        pool_int64s=[7, 8],
        weights=[10.0, 1.0],
    )
    assert_same(y, np.float32([1, 0, 20]))


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"ngram_indexes": [0]}, "ngram_indexes must"),
        ({"ngram_indexes": [1, -1]}, "ngram_indexes must"),
        ({"ngram_indexes": [0, 1], "weights": [1.0] * 3}, "weights must"),
    ],
)
def test_each_gram_needs_a_column_and_a_weight(attributes, message):
    pool = {"ngram_counts": [0], "pool_int64s": [7, 8]}
    lengths = {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0}
    with pytest.raises(OpdockError, match=message):
        run("TfIdfVectorizer", np.int32([7, 8]), mode="TFIDF", **pool, **lengths, **attributes)
