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
    r"\b(?:if|whether|your|riddle's|(?:wrong|incorrect)(?= $)|you(?:'re| are)? (?:sa|th|cl|bel|sug|men|st|sure)\w*"
    r"|says|claims?|suggests)\b[^.!?,:\n]{0,30}\Z",
    re.IGNORECASE,
)
_NO_ANSWER = re.compile(
    r"not\b|(?:(?:in)?correct|right|wrong|below|above|simple|unknown|unclear|as follows|the|a|an)\W*$", re.I
)
_MATH = re.compile(
    r"\$\$(.+?)\$\$|\$(?!\s)([^$\n]+)(?<![\s\\])\$(?!\d)|\\\((.+?)\\\)|\\\[(.+?)\\\]", re.DOTALL
)
_SENTENCE_END = re.compile(r"(?<!\bMr)(?<!\bMs)(?<!\bDr)(?<!\bMrs)[.!?]\**(?=\s|$)|\n|</answer>|$")
_NEXT_QUESTION = re.compile(r"\n\s*(?:Question|Problem|Q):")
_PROSE = re.compile(r"(?<![\\A-Za-z{])(?!pi|sqrt)[A-Za-z]{2,}")
_OPERATOR = r"(?:[-+*/×÷^]|\bx\b|\\times|\\cdot|\\div)"
_LABEL = re.compile(r"(?:^|\n)[#* ]*(?P<item>\d+)[.)][ *]+[A-Za-z]|\b[Ss]tep (?P<step>\d+)")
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
    box = next(_boxes(text), None)
    if box and parse_number(text[slice(*box)]) is None:
        return box  # Prose after a boxed formula restates it, less exactly.
    for mark in reversed(list(_MARK.finditer(text, box[1] if box else 0))):
        hearsay = _HEARSAY.search(text, max(0, mark.start() - 60), mark.start())
        if not hearsay and (span := _after_mark(text, mark, question)):
            return box if box and parse_number(text[slice(*span)]) is None else span
    return box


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
    start, limit = mark.end(), mark.end() + _LONGEST_ANSWER
    if math := _MATH.match(text, start, limit):
        start, stop = math.span(math.lastindex or 0)
    else:
        stop = _SENTENCE_END.search(text, start, limit).start()  # type: ignore[union-attr]
    clause = text[start:stop].rstrip("* ")
    heading = "\n" in mark[0] or mark[0].startswith("#")
    if (
        not clause
        or _NO_ANSWER.match(clause)
        or (heading and re.match(r"\d+[.)][ *]+[A-Za-z]", text[start:limit]))
    ):
        return None
    if parse_number(clause) is not None:
        number = NUMBER.search(text, start, stop)
        return number.span() if number and "\\" not in clause else (start, start + len(clause))
    if math or (not _PROSE.search(clause) and not mark[0].startswith("#")):
        result = re.fullmatch(
            r"[^A-Za-z]*=\s*(.+)", re.sub(_OPERATOR, lambda sign: " " * len(sign[0]), clause)
        )
        return start + (clause.rindex("=") + 1 if result else 0), start + len(clause)
    if not mark["stated"]:  # "Answer:" and "####" also open whole solutions.
        return None
    lead = NUMBER.search(text, start, stop)
    if lead and not text[start : lead.start()].strip("\\$€£ ") and not re.match(r"[^,(]*=", clause):
        return lead.span()
    if re.fullmatch(r"[A-Za-z]+", clause):
        return start, start + len(clause)
    return _best_number(text, list(NUMBER.finditer(text, start, stop)), question)


def _conclusion(text: str, question: str) -> Span | None:
    """The likeliest number of the last sentence that has one."""
    labels = {label.start(label.lastindex or 0) for label in _LABEL.finditer(text)}
    numbers = [number for number in NUMBER.finditer(text) if number.start() not in labels]
    numbers = numbers or [word for word in NUMBER_WORDS.finditer(text) if word[0].lower() != "one"]
    if not numbers:
        return None
    last = numbers[-1].start()
    start = max(
        (
            end.end()
            for end in _SENTENCE_END.finditer(text, 0, last)
            if end[0] and end.end() < last or end[0] == "\n"
        ),
        default=0,
    )
    for math in _MATH.finditer(text, start, last + _LONGEST_ANSWER):
        first, stop = math.span(math.lastindex or 0)
        if first <= last < stop:
            first = text.rfind("=", first, stop) + 1 or first
            formula = text[first:stop]
            if re.search(r"\\(?:sqrt|pi)|\^", formula) and parse_number(formula) is None:
                return first, stop
    return _best_number(text, [number for number in numbers if number.start() >= start], question)


def _best_number(text: str, numbers: list[re.Match[str]], question: str) -> Span | None:
    """Among one sentence's numbers, the result, and not an operand or a fact repeated from the question."""
    given = [*NUMBER.finditer(question), *NUMBER_WORDS.finditer(question)]
    phrases = {(value_of(number), _noun(number)) for number in given}
    values = {value for value, _ in phrases}

    def before(number: re.Match[str]) -> str:
        return text[max(0, number.start() - 20) : number.start()].rstrip("\\$€£ ")

    def merit(number: re.Match[str]) -> tuple[bool, ...]:
        left, right = before(number), text[number.end() : number.end() + 12]
        result = left.endswith("=")
        return (
            left.endswith("**"),
            result
            or not (
                re.search(rf"{_OPERATOR}$", left) or re.match(rf" {_OPERATOR} |st|nd|rd|th|-[a-z]", right)
            ),
            result or (value_of(number), _noun(number)) not in phrases,
            result or value_of(number) not in values,
            not re.search(
                r"\b(?:for|after|in|over|per|from|than|not|out of|all|\()(?: the| all)?$|\($", left, re.I
            ),
        )

    results = [index for index, number in enumerate(numbers) if before(number).endswith(("=", ">>"))]
    candidates = numbers[results[-1] :] if results else numbers
    return max(reversed(candidates), key=merit).span() if candidates else None


def _noun(number: re.Match[str]) -> str:
    word = re.match(r"[ -]([A-Za-z]+)", number.string[number.end() : number.end() + 30])
    return word[1].lower().removesuffix("s") if word else ""
