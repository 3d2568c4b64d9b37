"""Whether two LaTeX answers are equal, by Math-Verify, safely from any thread or process.

SymPy can spend forever on a model's formula, and Math-Verify's time-out works only in a main thread. So the
comparison runs in a child process, which starts on first need and ends itself when it takes too long.
This file is also that child's script.
"""

import atexit
import faulthandler
import json
import os
import re
import subprocess
import sys
import threading
from contextlib import suppress
from functools import lru_cache

SECONDS = 10
MAX_CHARACTERS = 500
# Towers of powers, and vast exponents or factorials, are refused at once and not after the time-out.
_VAST = re.compile(r"(?:\^|\*\*)[\s{(]*(?:\d+[\s})]*(?:\^|\*\*|!)|\d{5})|\d{5}[})]*!|![\s})]*!")


class _Judge:
    """The parent's end of the child process."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.lock = threading.Lock()
        self.child: subprocess.Popen[str] | None = None

    def stop(self) -> None:
        if self.child:
            self.child.kill()
            with suppress(OSError):
                self.child.communicate()
            self.child = None

    def ask(self, answer: str, gold: str) -> bool:
        with self.lock:
            verdict = ""
            try:
                if self.child is None or self.child.poll() is not None:
                    self.start()
                verdict = self.exchange([answer, gold])
            finally:
                if not verdict:  # Timed out or interrupted: a late reply must not answer the next question.
                    self.stop()
            return verdict == "true"

    def start(self) -> None:
        self.stop()
        # -P keeps this folder off the child's import path; its own session keeps Ctrl-C from reaching it.
        self.child = subprocess.Popen(
            [sys.executable, "-P", __file__, str(SECONDS)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
        )
        if self.exchange([r"\sqrt{4}", "2"]) != "true":
            raise RuntimeError("Math-Verify does not work here. Reinstall it: pip install -U math-verify")

    def exchange(self, pair: list[str]) -> str:
        assert self.child and self.child.stdin and self.child.stdout
        print(json.dumps(pair), file=self.child.stdin, flush=True)
        return self.child.stdout.readline().strip()


_JUDGE = _Judge()
atexit.register(_JUDGE.stop)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_JUDGE.forget)


@lru_cache(maxsize=2**14)
def latex_equal(answer: str, gold: str) -> bool:
    """Whether the two are the same mathematical object. What cannot be decided is not equal."""
    if any(len(side) > MAX_CHARACTERS or _VAST.search(side) for side in (answer, gold)):
        return False
    return _JUDGE.ask(answer, gold)


def _serve(seconds: float) -> None:
    from math_verify import LatexExtractionConfig, parse, verify

    for warm, line in enumerate(sys.stdin):  # The first comparison also builds the parser.
        faulthandler.dump_traceback_later(seconds if warm else 600, exit=True)
        answer, gold = (
            parse(rf"$\boxed{{{side}}}$", [LatexExtractionConfig()], parsing_timeout=0)
            for side in json.loads(line)
        )
        verdict = verify(gold, answer, timeout_seconds=0)
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(bool(verdict)), flush=True)


if __name__ == "__main__":
    _serve(float(sys.argv[1]))
