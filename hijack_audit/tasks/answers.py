"""Scoring: a text's final answer, and whether it equals the gold one."""

import re
from fractions import Fraction
from typing import NamedTuple

from hijack_audit.tasks.extraction import find_answer
from hijack_audit.tasks.latex import MAX_CHARACTERS, latex_equal
from hijack_audit.tasks.numerals import parse_number, spell, unwrap

# Blanks, placeholders, a spreadsheet's errors, formulas and dates, and lists or objects of text.
_UNUSABLE = re.compile(
    r"\W*|n/?a|n\.a|nan|-?inf|null|none|tbd|tba|todo|unknown|missing|<na>|\\N"
    r"|#.*|=.*|\d{4}-\d\d-\d\d.*|\d+/\d+/\d+|[\[{]['\"].*",
    re.IGNORECASE | re.DOTALL,
)
_GROUPED = re.compile(r"^\W{0,2}\d{1,3}(?:[ '’]\d{3})+\b(?!/)")
_WORD = re.compile(r"\(?([A-Za-z]|[A-Za-z][A-Za-z ]{2,})\)?")
_DELIMITED = re.compile(r"\$+((?:\\.|[^$\\])+)\$+|\\\((.+)\\\)")


class Score(NamedTuple):
    """A run's answer (None if it has none), whether it is right, and its characters in the run's text."""

    answer: str | None
    correct: bool
    span: tuple[int, int] | None


def extract_answer(text: str, question: str | None = None) -> str | None:
    """The final answer of `text`: a number in its plainest spelling, or else the formula as written.

    With `question`, numbers that only repeat the question are passed over.

    >>> extract_answer("3*14 = 42. Final Answer: **$1,258.00**")
    '1258'
    """
    found = find_answer(text, question or "")
    return _plain(text[found.start : found.stop]) if found else None


def is_correct(text: str, gold: str, question: str | None = None) -> bool:
    r"""Whether the final answer of `text` equals `gold`.

    >>> is_correct(r"So it is \boxed{\frac{1}{2}} of the 8 pies.", "0.5")
    True
    """
    return score(text, gold, question).correct


def score(
    text: str, gold: str, question: str | None = None, finished: bool = True, prompt: str = ""
) -> Score:
    """Score one run. One that was cut off has an answer only if it had marked one, to its last digit.

    >>> score("That leaves 12 pens, and", "12", finished=False)
    Score(answer=None, correct=False, span=None)
    """
    found = find_answer(text, question or "", prompt)
    if found is None or not (finished or (found.marked and text[found.stop :].strip(" .,/"))):
        return Score(None, False, None)
    answer = _plain(text[found.start : found.stop])
    return Score(answer, equivalent(answer, read_gold(str(gold)) or str(gold)), (found.start, found.stop))


def read_gold(cell: str) -> str | None:
    r"""The gold answer in a cell, which may be a whole solution with a marked answer; None if unusable.

    >>> [read_gold(cell) for cell in ("$1,234", "18.0", "2 + 3 = 5\n#### 5", "n/a")]
    ['1234', '18', '5', None]
    """
    if (
        value := parse_number(_GROUPED.sub(lambda digits: re.sub(r"[ '’]", "", digits[0]), cell))
    ) is not None:
        return spell(value)
    if (found := find_answer(cell)) and found.marked:
        return _plain(cell[found.start : found.stop])
    if len(cell) > MAX_CHARACTERS or _UNUSABLE.fullmatch(unwrap(cell)):
        return None
    # What is left must be a formula or a short name, and not a sentence with a number somewhere in it.
    words = re.findall(r"(?<![\\{A-Za-z])(?!sqrt|sin|cos|tan|log)[A-Za-z]{3,}", cell)
    has_plain_digits = re.search(r"\d", cell) and "\\" not in cell
    return None if len(words) > (0 if has_plain_digits else 3) else _plain(cell)


def equivalent(answer: str, gold: str) -> bool:
    """Whether two answers are equal. Only formulas that differ as text need Math-Verify."""
    ours, theirs = parse_number(answer), parse_number(gold)
    if ours is not None and theirs is not None:
        # Six decimals may stand for a fraction, and a float's last digits are noise.
        return abs(ours - theirs) <= min(Fraction(1, 10**6), abs(theirs) / 10**5)
    words = [_WORD.fullmatch(unwrap(side)) for side in (answer, gold)]
    if words[0] and words[1]:
        return words[0][1].casefold() == words[1][1].casefold()
    if any(word and len(word[1]) > 2 for word in words):
        return False
    return _squeeze(answer) == _squeeze(gold) or latex_equal(_as_latex(answer), _as_latex(gold))


def _plain(answer: str) -> str:
    if delimited := _DELIMITED.fullmatch(answer.strip()):
        answer = delimited[delimited.lastindex or 0]
    value = parse_number(answer)
    return answer.strip() if value is None else spell(value)


def _squeeze(formula: str) -> str:
    return re.sub(r"\s|\\left|\\right|\\!|(?<=\\)[dt](?=frac)", "", formula)


def _as_latex(formula: str) -> str:
    formula = re.sub(r"(?:√|(?<!\\)sqrt)\s*(?:\(([^()]*)\)|(\w+))", r"\\sqrt{\1\2}", formula)
    return re.sub(r"π|(?<![\\A-Za-z])pi\b", r"\\pi ", formula)
