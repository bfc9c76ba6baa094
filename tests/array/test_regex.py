import pytest

from one_node import assert_agrees, assert_same, run, strings
from opdock import OpdockError

TEXTS = strings(
    [
        *("", "a", "ab", "AB", "a1_", "12", "\N{ARABIC-INDIC DIGIT THREE}", "é", "É", "a\n"),
        *(" ", "\N{NO-BREAK SPACE}", "a.b", "a+b", "[", "]", "&", "日本", "a b", "-", "\\d"),
        *("aaa", "abab", "aB", "a\nb", "a{,2}", "k", "\n", "\U000e0080"),
    ]
)


@pytest.mark.parametrize(
    "pattern",
    [
        *(r"\p{Han}+", r"\P{Latin}"),
        *("", "a", "a$", r"\d+", r"\w+", r"\W", r"\s", r"[^\s]+", r"[\D]", "(?i)é|ab", r"a\b.*"),
        *("[[:alpha:]]+", "[[:punct:][:digit:]]+", r"\p{Lu}+", r"[\pL_]+", r"\x{65e5}.", r"ab\z"),
        *(r"\Qa.b\E", r"\Qa+b", "(?P<first>a)b", "[][]", "[&&a]", r"\\d", r"[a\-z]", "[^]a]"),
        *(r"[\w-.]+", r"[\s-b]", "[+--]", r"(?i)[\W]", "(?i)[[:^lower:]]", r"\pC", r"\12", r"\B"),
        *("a(?i)b", "(?i:a)b", "(?i)a(?-i)b|k", "(?U)a+", "a.b|(?s)a.", "a$\n", "(?m)a$\n^b"),
        *("a{,2}", "a{2,}", "a{1,3}?", "(ab){2}", "a{0}", "(a*)*", "(|a|b)+", r"\Qab\E*", "^*a"),
    ],
)
def test_patterns_mean_what_they_mean_to_re2(pattern):
    assert_agrees("RegexFullMatch", TEXTS, runner=run, pattern=pattern)


@pytest.mark.parametrize(
    "pattern", [r"(\w+\s?)+", "(a|a)*b", "(a*){30}b", "(" * 40 + "a" + ")+" * 40]
)
def test_a_pattern_with_very_many_ways_to_fail_is_still_answered(pattern):
    assert_same(run("RegexFullMatch", strings(["a" * 200 + "!"]), pattern=pattern), [False])


@pytest.mark.parametrize("pattern", [r"(ab)\1", r"(?!b)\w{4}", "a++bab", "(ab){2,2000}"])
def test_syntax_that_only_python_has_means_what_it_means_there(pattern):
    assert_same(run("RegexFullMatch", strings(["abab", "baba"]), pattern=pattern), [True, False])


@pytest.mark.parametrize(
    "pattern",
    [
        *(r"\d+", r"\w+", r"\W", r"\s", r"[^\s]+", r"[\D]", r"a\b.*", r"ab\z", r"\Qa.b\E", "[][]"),
        *("[[:alpha:]]+", "[[:^lower:]]", r"\p{Lu}+", r"[\PL_]+", r"\pC", r"\x{65e5}.", r"\12"),
        *("(?<first>a)b", "[&&a]", r"[\w-.]+"),
    ],
)
def test_escapes_and_classes_keep_their_meaning_beside_syntax_that_only_python_has(pattern):
    ahead = run("RegexFullMatch", TEXTS, pattern=f"(?=){pattern}")
    assert_same(ahead, run("RegexFullMatch", TEXTS, pattern=pattern))


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        *((pattern, "cannot use") for pattern in ("(", "a)", "[a", "[b-a]", "*", "a{2,1}", "\\")),
        (r"(?=a)\p{Greek}", "RE2 says: invalid perl operator.*ranges"),
        (r"\P{Lz}", "ranges"),
        ("a{99999999999}(?=b)", "too large"),
    ],
)
def test_unusable_patterns_are_named_and_nothing_is_logged(pattern, message, capfd):
    with pytest.raises(OpdockError, match=message):
        run("RegexFullMatch", TEXTS, pattern=pattern)
    assert capfd.readouterr().err == ""


def test_half_of_a_surrogate_pair_is_one_character():
    assert_same(run("RegexFullMatch", strings(["a\udc80", "a"]), pattern="a."), [True, False])
