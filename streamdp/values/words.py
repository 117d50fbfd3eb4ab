"""Cuts a value into words or tags. docs/model.md gives the rules."""

import re
from collections.abc import Iterable
from itertools import islice
from operator import add

from streamdp.limits import MAX_CHARACTERS, MAX_FIELDS, MAX_ITEMS
from streamdp.values.notation import read_number
from streamdp.values.scalars import Scalar, canonical_text

# A list is read as one text, with this after each item. Like a space, it splits words and tags.
ITEM_END = "\x1f"
SEPARATORS = ",;|、"
_CHARACTERS_AT_ONCE = 4 * MAX_CHARACTERS  # no other thread runs while a pattern searches

# Punctuation and symbols. `\w` would cut the words of scripts that have combining vowels.
_MARKS = (
    r"!-/:-@\[-^`{-~\u00a1-\u00a9\u00ab-\u00b1\u00bb\u00bf\u060c\u061b\u061f\u06d4\u0964\u0965"
    r"\u2010-\u205e\u20a0-\u20c0\u2190-\u2bff\u3001-\u3003\U0001f000-\U0001faff"
)
_MARK = re.compile(rf"([{_MARKS}])")
_LONG_NUMBER = re.compile("[0-9][0-9]{4,}")
# Thai, Lao, Tibetan, Burmese, Khmer, kana and Chinese characters.
UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u3005\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f"
    "\U00020000-\U0003ffff]+"
)
_TAG = re.compile(rf"[^{SEPARATORS}{ITEM_END}]+")
_WORD_IN_TAG = re.compile(r"""[^\s\[\]{}()'"]+""")


def joined(items: Iterable[Scalar]) -> str:
    texts = (canonical_text(item) for item in islice(items, MAX_FIELDS))
    return "".join([text[:MAX_CHARACTERS] + ITEM_END for text in texts if text])[:MAX_CHARACTERS]


def are_tags(items: Iterable[Scalar]) -> bool:
    """Whether a list's texts outnumber its numbers. A frame may have turned 5 into "5"."""
    numbers = [read_number(item, None) for item in islice(items, MAX_FIELDS)]
    return numbers.count(None) > sum(number is not None and number == number for number in numbers)


def words_of(values: Iterable[Scalar], *, unspaced: bool = False) -> list[list[str]]:
    """Return each value's words and marks. Long numbers rarely repeat, so their digits become 0."""
    # One line for each value. No step looks past white space, so none reaches another value.
    return _words([_start_of(value).replace("\n", " ") + "\n" for value in values], unspaced)


def _words(lines: list[str], unspaced: bool) -> list[list[str]]:
    if (half := len(lines) // 2) and sum(map(len, lines)) > _CHARACTERS_AT_ONCE:
        return _words(lines[:half], unspaced) + _words(lines[half:], unspaced)
    text = " ".join(_MARK.split(_LONG_NUMBER.sub(_zeros, "".join(lines).upper())))
    lines = (UNSPACED.sub(_in_pairs, text) if unspaced else text).split("\n")[:-1]
    return [x if len(x) <= MAX_ITEMS else sorted(set(x))[:MAX_ITEMS] for x in map(str.split, lines)]


def _zeros(number: re.Match[str]) -> str:
    return "0" * len(number[0])


def _in_pairs(run: re.Match[str]) -> str:
    """Without a dictionary, each two neighbouring characters stand in for a word."""
    text = run[0]
    return f" {' '.join(map(add, text, text[1:])) or text} "


def tags_of(value: Scalar) -> list[str]:
    """Return the distinct tags: each word, and each phrase between separators other than spaces."""
    parts = [
        words
        for part in _TAG.findall(_start_of(value).upper())
        if (words := _WORD_IN_TAG.findall(part))
    ]
    tags = {text for words in parts for word in words if (text := canonical_text(word))}
    if len(parts) > 1:
        tags.update(" ".join(words) for words in parts if len(words) > 1)
    return sorted(tags)


def _start_of(value: Scalar) -> str:
    is_long = type(value) is str and len(value) > MAX_CHARACTERS
    return canonical_text(str(value).lstrip()[:MAX_CHARACTERS] if is_long else value) or ""
