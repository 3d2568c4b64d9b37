"""Numbers as people and models write them, read exactly."""

import re
import unicodedata
from decimal import Context, Decimal
from fractions import Fraction

_SMALL = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen"
_WORDS = {word: n for n, word in enumerate(f"{_SMALL} sixteen seventeen eighteen nineteen".split())} | {
    word: 10 * n
    for n, word in enumerate(
        ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"], 2
    )
}
_SCALES = {"hundred": 10**2, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_THOUSANDS = r"(?:,\\!\s?|,|\{,\}|\\,|[\u00a0\u2009\u202f]|[ ](?=0))"
_CURRENCY = r"(?:\\?\$|[€£¥₹])"
_DIGITS = r"\d{1,100}"

NUMBER = re.compile(
    rf"""
    (?P<sign>(?<![\w)}}%])[-\u2212\u2013]{_CURRENCY}?)?
    (?<![\d_])(?<!\^)(?<!\^\{{)
    (?:
        (?:(?P<whole>{_DIGITS})(?:[ ]and[ ]|[ ]?))??
        (?: \\[dt]?frac[ ]?(?P<top>\{{-?{_DIGITS}\}}|\d)[ ]?(?P<bottom>\{{{_DIGITS}\}}|\d)
          | (?<!\d)(?P<over>{_DIGITS})/(?P<under>{_DIGITS})(?![.,]?\d)
          | (?P<glyph>[¼-¾⅐-⅞]) )
      | (?P<decimal>
            (?:(?:[1-9]\d{{0,2}}(?:{_THOUSANDS}\d{{3}}){{1,30}}|{_DIGITS})(?:\.{_DIGITS})?|(?<![\w.])\.{_DIGITS})
            (?:e[-+]?\d{{1,2}})?
        )(?!\d)
    )
    (?:[ ](?P<scale>{"|".join(_SCALES)})\b)?
    """,
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_WORD = "|".join([*_WORDS, *_SCALES])
NUMBER_WORDS = re.compile(
    rf"\b(?:{'|'.join(_WORDS)})\b(?:(?:[ -]|(?<=d) and )(?:{_WORD})\b){{0,12}}", re.I | re.ASCII
)

_TEXT = re.compile(r"\\(?:text(?:bf|rm|it)?|math(?:rm|bf)|mbox)\s*\{([^{}]*)\}")
_LEAD = re.compile(rf"(?:[A-Za-z]\s*=\s*)?\+?(?:{_CURRENCY}|USD|EUR)?\s*")
# A lone letter after a number is a variable (2k, 3i), unless a space sets it off and it is a common unit.
_UNIT = re.compile(
    r"\s*+(?:\\?%|°[CF]?|\^\s*\{?\\circ\}?|\\degree|[€£$¢])?"
    r"(?:[\s/]*+(?!(?:pi|or|and|sqrt|squared|cubed|xy|ab|sin|cos|tan|log|ln)\b)"
    r"(?:[A-Za-z]{2,}+|(?<=[\s/])[mgshlL]\b)\.?(?:\^\{?[23]\}?|[²³])?){0,4}"
)


def value_of(match: re.Match[str]) -> Fraction | None:
    """The value of a match of `NUMBER` or `NUMBER_WORDS`; None for a division by zero."""
    if match.re is NUMBER_WORDS:
        return _spelt_value(match[0])
    if match["decimal"]:
        value = Fraction(re.sub(_THOUSANDS, "", match["decimal"]))
    elif match["glyph"]:
        value = Fraction(unicodedata.numeric(match["glyph"])).limit_denominator(10)
    else:
        top, bottom = (match["top"] or match["over"]), (match["bottom"] or match["under"])
        if not int(bottom.strip("{}")):
            return None
        value = Fraction(int(top.strip("{}")), int(bottom.strip("{}")))
    value = (value + int(match["whole"] or 0)) * _SCALES.get((match["scale"] or "").lower(), 1)
    return -value if match["sign"] else value


def _spelt_value(words: str) -> Fraction:
    total = group = 0
    for word in re.findall(r"[a-z]+", words.lower()):
        if word == "hundred":
            group *= 100
        elif word in _SCALES:
            total, group = total + group * _SCALES[word], 0
        else:
            group += _WORDS.get(word, 0)
    return Fraction(total + group)


def unwrap(text: str) -> str:
    """`text` without LaTeX's text and spacing commands, bold marks and a closing full stop."""
    text = re.sub(r"\\[ ;:]|~|\\,(?!\d)|\\displaystyle", " ", _TEXT.sub(r" \1", text))
    return text.strip().rstrip(".").strip("* ")


def parse_number(text: str) -> Fraction | None:
    r"""The value of `text` if it is one number, with any currency sign, unit or `x =` around it.

    >>> [parse_number(text) for text in ("$1,234.50", r"90^\circ", "2k")]
    [Fraction(2469, 2), Fraction(90, 1), None]
    """
    text = unwrap(text)
    text = text[_LEAD.match(text).end() :]  # type: ignore[union-attr]
    match = NUMBER.match(text) or NUMBER_WORDS.match(text)
    return value_of(match) if match and _UNIT.fullmatch(text, match.end()) else None


def spell(value: Fraction) -> str:
    """The one spelling of a value: an integer, a decimal that ends, or else a fraction.

    >>> [spell(Fraction(n, 6)) for n in (12, 21, 2)]
    ['2', '3.5', '1/3']
    """
    decimal = Context(prec=400).divide(Decimal(value.numerator), Decimal(value.denominator))
    return f"{decimal:f}" if Fraction(decimal) == value else str(value)
