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

    def draft(self, run: Run, count: int) -> list[int]:
        text = self.seen + "".join(map(chr, run.prompt + run.tokens))
        guesses = []
        for _ in range(count):
            guess = text[-1]
            for length in (12, 6, 3, 2, 1):
                if (start := text.rfind(text[-length:], 0, -1)) >= 0:
                    guess = text[start + length]
                    break
            guesses.append(ord(guess))
            text += guess
        return guesses
