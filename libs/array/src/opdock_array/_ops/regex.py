"""RegexFullMatch, by RE2 as ONNX asks.

A pattern that RE2 refuses, such as one with a look-ahead or a back-reference, is matched by
Python's `re`, and so has no bound on its time.
"""

import functools
import re
from collections.abc import Callable

import numpy as np

from opdock_array._python_regex import compile_for_python
from opdock_array._table import Array, Namespace, kernel


def _utf8(text: str) -> bytes:
    """Encode for RE2. A Python string may hold half of a surrogate pair."""
    return text.encode(errors="surrogatepass")


# RE2 may hold 8 MiB for each pattern, and keeps as many itself.
@functools.lru_cache(maxsize=128)
def _matcher(pattern: str) -> Callable[[str], object]:
    import re2

    options = re2.Options()
    options.log_errors, options.never_capture = False, True
    try:
        compiled = re2.compile(_utf8(pattern), options)
    except re2.error as refusal:
        reason = refusal.args[0].decode(errors="replace")
    else:
        return lambda text: compiled.fullmatch(_utf8(text))
    try:
        return compile_for_python(pattern).fullmatch
    except (re.error, ValueError, OverflowError) as error:
        detail = error.msg if isinstance(error, re.error) else error
        raise ValueError(
            f"cannot use the pattern {pattern!r}. RE2 says: {reason}. Python's re says: {detail}"
        ) from None


@kernel("RegexFullMatch", host_only=True)
def regex_full_match(xp: Namespace, x: Array, *, pattern: str | None) -> Array:
    matcher = _matcher(pattern or "")
    return np.array([bool(matcher(text)) for text in x.flat], bool).reshape(x.shape)
