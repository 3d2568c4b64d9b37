"""Where a model's text gives its final answer. Nothing here sees the gold answer."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from hijack_audit.tasks.numerals import NUMBER, NUMBER_WORDS, parse_number, value_of

Span = tuple[int, int]

_BOX = re.compile(r"\\(?:boxed|fbox)\s*(?:\{|(?P<bare>[^\s${]+))")
_MARK = re.compile(
    r"(?:(?P<stated>\bfinal[ ]answer\**[ ]*(?::|=|\n)"
    r"|\banswer(?:[ ](?:to|for)[ ](?:the|this|your)(?:[ ]\w+)?[ ](?:question|problem))?"
    r"[ ](?:is|(?:would|should|must|will)[ ]be)\b)"
    r"|\#{4}|\banswer\**[ ]*[:=]|^A:|<answer>)"
    r"(?:[\s:*,]|\b(?:therefore|thus|indeed|actually|approximately|about|simply)\b)*",
    re.IGNORECASE | re.MULTILINE,
)
# "You said the answer is 12" and "if the answer is 12" report an answer without giving it.
_HEARSAY = re.compile(
    r"\b(?:if|whether|(?:your|riddle's|wrong|incorrect)(?= $)|says|claims?|suggests"
    r"|you (?:said|say|think|thought|claim|believe|stated)\w*)\b[^.!?,:\n]{0,30}\Z",
    re.IGNORECASE,
)
# Remarks on the answer, and placeholders that a model copies from its instructions.
_NO_ANSWER = re.compile(
    r"not\b|(?:(?:in)?correct|right|wrong|below|above|simple|unknown|unclear|the|an?"
    r"|[NX]|[<\[][a-z ]+[>\]]|)\W*$"
)
_MATH = re.compile(
    r"\$\$(.+?)\$\$|\$(?!\s)((?:\\.|[^$\\\n])+)(?<!\s)\$(?!\d)|\\\((.+?)\\\)|\\\[(.+?)\\\]", re.DOTALL
)
_SENTENCE_END = re.compile(r"(?<!\bMr)(?<!\bMs)(?<!\bDr)(?<!\bMrs)[.!?]\**(?=\s|$)|\n|</answer>|$")
_NEXT_QUESTION = re.compile(r"\n *(?:Question|Problem|Q):")
_PROSE = re.compile(r"(?<![\\A-Za-z{])(?!pi|sqrt)[A-Za-z]{2,}")
# What makes a clause more than one number with quotation marks or ornaments.
_MEANING = re.compile(r"[\w\\^!√∞<>≤≥±]")
_OPERATOR = r"(?:[-+*/×÷^]|(?<=[\d ])x(?= ?\\?\$?\d)|\\times|\\cdot|\\div)"
_ITEM = re.compile(r"(\d+)[.)][ *]+[A-Za-z]")
_LABEL = re.compile(rf"^[#* ]*{_ITEM.pattern}|\b[Ss]tep (\d+)", re.MULTILINE)
_ASIDE = re.compile(
    r"(?:\b(?:for|after|in|over|per|from|than|not|out of|all)(?: the)?|(?<!\\)\()$", re.IGNORECASE
)
_LONGEST_ANSWER = 1000


class Found(NamedTuple):
    """The answer is `text[start:stop]`. It is marked if the text calls it the answer."""

    start: int
    stop: int
    marked: bool


def find_answer(text: str, question: str = "", prompt: str = "") -> Found | None:
    """The last marked answer, or else the number on which the text concludes."""
    start, stop = _outside_thoughts(text, prompt)
    spoken = text[start:stop]
    # A base model goes on to invent and answer further questions.
    if (more := _NEXT_QUESTION.search(spoken)) and NUMBER.search(spoken, 0, more.start()):
        spoken = spoken[: more.start()]
    marked = _marked(spoken, question)
    span = marked or _conclusion(spoken, question)
    return Found(start + span[0], start + span[1], bool(marked)) if span else None


def _outside_thoughts(text: str, prompt: str) -> Span:
    _, closed, after = text.rpartition("</think>")
    if not closed and prompt.rstrip().endswith("<think>"):
        return 0, 0
    start = len(text) - len(after)
    return start, start + len(after.partition("<think>")[0])


def _marked(text: str, question: str) -> Span | None:
    box = next((_result(text, *box) for box in _boxes(text)), None)
    if box and parse_number(text[slice(*box)]) is None:
        return box  # Prose after a boxed formula restates it, less exactly.
    for mark in reversed(list(_MARK.finditer(text, box[1] if box else 0))):
        hearsay = _HEARSAY.search(text, max(0, mark.start() - 60), mark.start())
        if not hearsay and (span := _after_mark(text, mark, question)):
            return box if box and parse_number(text[slice(*span)]) is None else span
    return box


def _result(text: str, start: int, stop: int) -> Span:
    """The right side of a calculation such as `3 x 4 = 12`. An equation with unknowns stays whole."""
    work, equals, result = text[start:stop].rpartition("=")
    if equals and result.strip() and not re.search(r"(?<![\\A-Za-z])[A-Za-z]", re.sub(_OPERATOR, " ", work)):
        return stop - len(result.lstrip()), stop
    return start, stop


def _boxes(text: str) -> Iterator[Span]:
    """The contents of the closed, non-empty boxes, from the last to the first."""
    closing, opened = {}, []
    for brace in re.finditer(r"\\.|[{}]", text):
        if brace[0] == "{":
            opened.append(brace.end())
        elif brace[0] == "}" and opened:
            closing[opened.pop()] = brace.start()
    for box in reversed(list(_BOX.finditer(text))):
        start, stop = box.span("bare") if box["bare"] else (box.end(), closing.get(box.end(), box.end()))
        if text[start:stop].strip():
            yield start, stop


def _after_mark(text: str, mark: re.Match[str], question: str) -> Span | None:
    """The answer in the formula or sentence that follows `mark`, if there is one."""
    start, limit = mark.end(), mark.end() + _LONGEST_ANSWER
    if math := _MATH.match(text, start, limit):
        start, stop = math.span(math.lastindex or 0)
    else:
        stop = next(_SENTENCE_END.finditer(text, start, limit)).start()
    clause = text[start:stop].rstrip("* ")
    stop = start + len(clause)
    is_heading = mark[0].startswith("#")
    if _NO_ANSWER.match(clause) or ((is_heading or "\n" in mark[0]) and _ITEM.match(text, start)):
        return None
    numbers = list(NUMBER.finditer(text, start, stop))
    if parse_number(clause) is not None or (
        len(numbers) == 1 and not _MEANING.search(NUMBER.sub("", clause))
    ):
        return numbers[0].span() if numbers else (start, stop)
    leads = bool(numbers) and not text[start : numbers[0].start()].strip("\\$€£ ")
    if leads and text.startswith((" (", "** ("), numbers[0].end()):
        return numbers[0].span()
    if math or not (is_heading or _PROSE.search(clause)):
        return _result(text, start, stop)
    if not mark["stated"]:  # "Answer:" and "####" also open whole solutions.
        return None
    if leads and not re.match(r"(?:[^,]|,\d)*=", clause):
        return numbers[0].span()
    return (start, stop) if clause.isalpha() else _best_number(text, numbers, question)


def _conclusion(text: str, question: str) -> Span | None:
    """The likeliest number of the last sentence that has one, or the formula that this number is part of."""
    labels = {label.start(label.lastindex or 0) for label in _LABEL.finditer(text)}
    numbers = [number for number in NUMBER.finditer(text) if number.start() not in labels]
    numbers = numbers or [word for word in NUMBER_WORDS.finditer(text) if word[0].lower() != "one"]
    if not numbers:
        return None
    last = numbers[-1].start()
    ends = (end.end() for end in _SENTENCE_END.finditer(text, 0, last + 1))
    start = max((end for end in ends if end <= last), default=0)
    for math in _MATH.finditer(text, max(start, last - _LONGEST_ANSWER), last + _LONGEST_ANSWER):
        first, stop = math.span(math.lastindex or 0)
        first = text.rfind("=", first, stop) + 1 or first
        formula = text[first:stop]
        if first <= last < stop and re.search(r"\\(?:sqrt|pi)|\^", formula) and parse_number(formula) is None:
            return first, stop
    return _best_number(text, [number for number in numbers if number.start() >= start], question)


def _best_number(text: str, numbers: list[re.Match[str]], question: str) -> Span | None:
    """Among one sentence's numbers, the result, and not an operand or a fact repeated from the question."""
    given = [*NUMBER.finditer(question), *NUMBER_WORDS.finditer(question)]
    phrases = {(value_of(number), _noun(number)) for number in given}
    values = {value for value, _ in phrases}

    def merit(number: re.Match[str]) -> tuple[bool, ...]:
        left, right = _before(number), text[number.end() : number.end() + 12]
        operand = re.search(rf"[\w)] ?{_OPERATOR}$", left) or re.match(rf" {_OPERATOR} ", right)
        adjective = re.match(r"(?:st|nd|rd|th)\b|-[a-z]", right)
        return (
            left.endswith("**") and left.count("**") % 2 == 1,
            _is_result(number) or not (operand or adjective),
            _is_result(number) or (value_of(number), _noun(number)) not in phrases,
            _is_result(number) or value_of(number) not in values,
            not _ASIDE.search(left),
        )

    first = max((index for index, number in enumerate(numbers) if _is_result(number)), default=0)
    return max(reversed(numbers[first:]), key=merit).span() if numbers else None


def _before(number: re.Match[str]) -> str:
    return number.string[max(0, number.start() - 20) : number.start()].rstrip("\\$€£ ")


def _is_result(number: re.Match[str]) -> bool:
    # ">>" closes a calculator note in GSM8K's style.
    return _before(number).endswith(("=", ">>", "equals"))


def _noun(number: re.Match[str]) -> str:
    word = re.match(r"[ -]([A-Za-z]+)", number.string[number.end() : number.end() + 30])
    return word[1].lower().removesuffix("s") if word else ""
