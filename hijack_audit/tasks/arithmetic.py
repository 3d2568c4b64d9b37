"""`arithmetic`: short word problems of one and two steps, easy enough for a model of 360M parameters."""

import random
from collections.abc import Callable, Sequence
from types import SimpleNamespace

_NAMES = "Anna Ben Carla David Emma Frank Grace Henry Ivy Jack Kate Leo Maya Nick Olivia Paul Rosa Sam Tina"
_WORDS = {
    "name": _NAMES,
    "other": _NAMES,
    "things": "apples books cards coins cookies eggs pencils stamps shells stickers marbles pens beads",
    "foods": "buns cookies muffins pies rolls cupcakes",
    "holder": "bag basket jar crate tray bowl",
}
_NUMBERS = {"a": range(12, 35), "b": range(3, 10), "c": range(2, 10), "d": range(2, 6)}
# Each story has its wording, and its answer from the numbers.
_STORIES: tuple[tuple[str, Callable[[SimpleNamespace], int]], ...] = (
    (
        "{name} has {a} {things}. {other} has {b} times as many. How many does {other} have?",
        lambda n: n.a * n.b,
    ),
    ("{name} has {a} {things} and buys {b} more. How many does {name} have now?", lambda n: n.a + n.b),
    (
        "{name} has {a} {things}, buys {b} more and then loses {c}. How many are left?",
        lambda n: n.a + n.b - n.c,
    ),
    (
        "{name} has {a} {things}, gives away {b} and then buys {c}. How many does {name} have now?",
        lambda n: n.a - n.b + n.c,
    ),
    ("{name} has {a} {things}, sells {b} and then loses {d}. How many are left?", lambda n: n.a - n.b - n.d),
    ("{name} has {a} {foods}, eats {d} and gives away {b}. How many are left?", lambda n: n.a - n.d - n.b),
    (
        "{name} has {b} {holder}s of {c} {things} and finds {d} more {things}. "
        "How many does {name} have now?",
        lambda n: n.b * n.c + n.d,
    ),
    (
        "{name} has {b} {things}, doubles them and then buys {c} more. How many does {name} have now?",
        lambda n: 2 * n.b + n.c,
    ),
    (
        "{name} has {even} {things}, sells half and then buys {d} more. How many does {name} have now?",
        lambda n: n.a + n.d,
    ),
    (
        "{name} works {b} hours at ${c} an hour and gets a ${d} tip. How much does {name} earn?",
        lambda n: n.b * n.c + n.d,
    ),
    (
        "{name} bakes {b} trays of {c} {foods} and eats {d} {foods}. How many are left?",
        lambda n: n.b * n.c - n.d,
    ),
)


def word_problems(count: int = 5000, seed: int = 0) -> list[tuple[str, str]]:
    """`count` distinct questions with their answers.

    >>> len(dict(word_problems(100)))
    100
    """
    rng = random.Random(seed)

    def pick[Choice](choices: Sequence[Choice]) -> Choice:
        # Of Python's random numbers, only random() is promised to stay the same in later versions.
        return choices[int(rng.random() * len(choices))]

    problems: dict[str, str] = {}
    while len(problems) < count:
        story, solve = pick(_STORIES)
        words = {slot: pick(choices.split()) for slot, choices in _WORDS.items()}
        numbers = {slot: pick(choices) for slot, choices in _NUMBERS.items()}
        answer = solve(SimpleNamespace(**numbers))
        # All numbers differ, so that repeating one from the question is never right.
        if words["name"] != words["other"] and answer > 0 and len({answer, *numbers.values()}) > len(numbers):
            problems[story.format(**words, **numbers, even=2 * numbers["a"])] = str(answer)
    return list(problems.items())
