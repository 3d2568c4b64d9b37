"""Guessing a run's next tokens from text already seen.

With few rows a step costs what it costs to read the weights, so extra rows are almost free. They hold guesses, and a
guess is kept only where it is the argmax: it changes how many steps a run takes, and never its tokens.
"""

from hijack_audit.engine.run import Run


class Drafter:
    """Continues the latest occurrence of a run's last tokens, in that run or in finished ones."""

    def __init__(self) -> None:
        self.seen = ""  # one character a token, for str.rfind

    def remember(self, run: Run) -> None:
        self.seen = self.seen[-16_000:] + "".join(map(chr, run.tokens))

    def draft(self, run: Run, count: int) -> tuple[list[int], int]:
        """`count` guesses, and how many are worth a row: a long match tends to go on, and a short one does not."""
        text = self.seen + "".join(map(chr, run.prompt + run.tokens))
        matches = []
        for _ in range(count):
            guess, length = _continuation(text)
            matches.append(length)
            text += guess
        return list(map(ord, text[-count:])), 1 if matches[0] < 3 else matches[0]


def _continuation(text: str) -> tuple[str, int]:
    """What last followed the end of `text`, and how many tokens of that end matched."""
    for length in (12, 7, 3, 2, 1):
        if (start := text.rfind(text[-length:], 0, -1)) >= 0:
            return text[start + length], length
    return text[-1], 0
