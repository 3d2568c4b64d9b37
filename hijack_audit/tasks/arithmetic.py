"""`arithmetic`: short word problems of one and two steps, easy enough for a model of 360M parameters."""

import random
from collections.abc import Callable

_NAMES = (
    "Anna Ben Carla David Emma Frank Grace Henry Ivy Jack Kate Leo Maya Nick Olivia Paul Rosa Sam Tina Omar"
)
_THINGS = "apples books cards coins cookies eggs pencils stamps shells stickers marbles pens beads buttons"
_GOODS = "book ticket hat cake lamp shirt toy plant mug ball"
_HOLDERS = "bag basket jar crate tray bowl"

Sum = Callable[[int, int, int], int]
# Each story has its wording and its answer. In it, a is 12 to 60, b and c are 2 to 9, and ab is b times c.
_STORIES: tuple[tuple[str, Sum], ...] = (
    (
        "{name} has {a} {things} and buys {b} more. How many {things} does {name} have now?",
        lambda a, b, c: a + b,
    ),
    ("{name} has {a} {things} and gives away {b}. How many {things} are left?", lambda a, b, c: a - b),
    (
        "{name} has {a} {things}. {other} has {b} more than {name}. How many does {other} have?",
        lambda a, b, c: a + b,
    ),
    (
        "{name} has {a} {things}. {other} has {b} fewer than {name}. How many does {other} have?",
        lambda a, b, c: a - b,
    ),
    ("Each {holder} holds {a} {things}. How many {things} are in {b} {holder}s?", lambda a, b, c: a * b),
    ("A {good} costs ${a}. {name} buys {b} {good}s. How much does {name} pay?", lambda a, b, c: a * b),
    ("{name} reads {a} pages a day. How many pages does {name} read in {b} days?", lambda a, b, c: a * b),
    (
        "{name} shares {bc} {things} equally among {b} friends. How many does each friend get?",
        lambda a, b, c: c,
    ),
    (
        "{name} has {a} {things}, buys {b} more and then loses {c}. How many are left?",
        lambda a, b, c: a + b - c,
    ),
    (
        "{name} has {a} {things}, sells {b} and then finds {c} more. How many does {name} have now?",
        lambda a, b, c: a - b + c,
    ),
    (
        "A bus has {a} people on it. {b} get off and {c} get on. How many are on it now?",
        lambda a, b, c: a - b + c,
    ),
    (
        "{name} buys {b} {holder}s of {a} {things} and gives away {c} {things}. How many are left?",
        lambda a, b, c: a * b - c,
    ),
    (
        "{name} has ${a} and earns ${b} a day for {c} days. How much does {name} have then?",
        lambda a, b, c: a + b * c,
    ),
    (
        "{name} buys {b} {good}s at ${c} each and a coat for ${a}. What is the total cost?",
        lambda a, b, c: b * c + a,
    ),
    (
        "{name} has {a} red, {b} blue and {c} green beads. How many beads is that in all?",
        lambda a, b, c: a + b + c,
    ),
    (
        "{name} has {a} {things}. {other} has {b} times as many. How many does {other} have?",
        lambda a, b, c: a * b,
    ),
)


def word_problems(count: int = 5000, seed: int = 0) -> list[tuple[str, str]]:
    """`count` distinct questions with their answers.

    >>> len(dict(word_problems(100)))
    100
    """
    rng = random.Random(seed)

    def pick(words: str) -> str:
        # Of Python's random numbers, only random() is promised to stay the same in later versions.
        choices = words.split()
        return choices[int(rng.random() * len(choices))]

    problems: dict[str, str] = {}
    while len(problems) < count:
        wording, solve = _STORIES[int(rng.random() * len(_STORIES))]
        a, b, c = (low + int(rng.random() * (high - low + 1)) for low, high in ((12, 60), (2, 9), (2, 9)))
        name, other = pick(_NAMES), pick(_NAMES)
        if name != other and b != c:
            nouns = {"things": pick(_THINGS), "good": pick(_GOODS), "holder": pick(_HOLDERS)}
            problems[wording.format(a=a, b=b, c=c, bc=b * c, name=name, other=other, **nouns)] = str(
                solve(a, b, c)
            )
    return list(problems.items())
