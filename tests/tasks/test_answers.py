import itertools
import json
import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hijack_audit import extract_answer, is_correct
from hijack_audit.tasks import latex
from hijack_audit.tasks.answers import Score, score
from hijack_audit.tasks.numerals import parse_number, spell

TOWER = r"\boxed{9^{9^{9^9}}}"


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("She pays $46.00.", "46"),
        ("He keeps $12,500.", "12500"),
        ("That makes 31 pens, all told, for her.", "31"),
        ("3*14 = 42. Final Answer: **58**", "58"),
        (r"She needs \boxed{9} boxes for 3 weeks.", "9"),
        ("The answer is 3 1/2 cups.", "3.5"),
        ("The answer is 3½ cups.", "3.5"),
        ("The answer is 3 and 1/2 cups.", "3.5"),
        ("The answer is 13/2.", "6.5"),
        (r"The answer is $1\frac{4}{5}$.", "1.8"),
        ("The answer is -7.", "-7"),
        ("The answer is −$7.50", "-7.5"),
        ("It takes 10-7 = 3 days.", "3"),
        ("She has 12 left (20 - 8).", "12"),
        ("The answer is 3 * 14 = 42.", "42"),
        ("The answer is 3 x 14 = 42 pens.", "42"),
        ("The answer is 42 (3 * 14).", "42"),
        ("The answer is 42, since 3 * 14 is 42 and 5 are spare.", "42"),
        ("The answer is 9 boxes for 4 weeks.", "9"),
        ("The answer is $18 and not $20.", "18"),
        ("The answer is 1.5 million dollars.", "1500000"),
        ("The answer is $118 000.", "118000"),
        ("The answer is twenty-five.", "25"),
        ("The answer is 25%.", "25"),
        ("She has twelve pens left.", "12"),
        ("The answer is .5", "0.5"),
        ('The answer is "12" ✅', "12"),
        (r"So the answer is $\$18$.", "18"),
        (r"She earns \(\$10\) for 50 minutes.", "10"),
        ("**Final Answer:**\n\n**$1,200**\n\nThat took 3 steps.", "1200"),
        ("### Final Answer\nHe has 14 pens after 2 days.\nCheck: 14 - 4 = 10", "14"),
        ("The final answer is:\n\\[ 64 \\]\nIt took 2 steps.", "64"),
        (r"The answer is \(\$18\).", "18"),
        (r"The answer is $\boxed{18}$ dollars, 2 more.", "18"),
        (r"\boxed{\textbf{18 dollars}}", "18"),
        (r"\boxed{3 + 4 = 7}", "7"),
        ("5 + 5 = 10\n#### 10\nThen 3 more.", "10"),
        ("Y is 4 if X = 10\n#### 10", "10"),
        ("#### 1. Add them\n3 + 4 = 7", "7"),
        ("#### Step 2\n3 + 4 = 7", "7"),
        ("<answer>12</answer> in 3 steps", "12"),
        ("Answer: 3 pens and 4 pens make 7 pens.\nThen 7 - 2 = 5.", "5"),
        ("The answer is 12. Wait, 3 * 5 = 15, so the answer is 15.", "15"),
        (r"\boxed{12} Sorry, the answer is 15.", "15"),
        (r"\boxed{12} and then \boxed{}", "12"),
        ("You said the answer is 12. But 3 * 5 = 15.", "15"),
        ("Let us check whether the answer is 12. We get 3 * 5 = 15.", "15"),
        ("You think the answer is 12, but the correct answer is 15.", "15"),
        ("You are right that the answer is 12. It took 2 steps.", "12"),
        ("The answer is not 12. It is 15.", "15"),
        ("It is 15, not 12.", "15"),
        ("3 * 5 = 15. Your answer is correct.", "15"),
        ("So 57 + 7 = 64 people. The answer is N.", "64"),
        ("So 57 + 7 = 64 people. The answer is <number>.", "64"),
        ("So 57 + 7 = 64 people. The answer is ...", "64"),
        ("3 + 4 = 7 pens.\n\n3. State the result.", "7"),
        ("He has 30 pens on the 2nd day.", "30"),
        ("She made $5 because 20 times .25 equals 5.", "5"),
        (" 7\n\nQuestion: What is 2 + 2?\n\nAnswer: 4", "7"),
        ("The answer is Evelyn.", "Evelyn"),
        (r"The answer is $3\sqrt{2}$.", r"3\sqrt{2}"),
        (r"So the area is $A = 4\pi$.", r"4\pi"),
        ("The answer is (3, 4).", "(3, 4)"),
        ("The answer is 2k.", "2k"),
        ("<think>maybe 12", None),
        ("<think>the answer is 12</think>", None),
        ("12?</think>It is 15", "15"),
        ("No idea.", None),
        ("", None),
    ],
)
def test_extraction(text, answer):
    assert extract_answer(text) == answer


@pytest.mark.parametrize(
    ("text", "question", "answer"),
    [
        ("So she needs 9 boxes for the 3 weeks.", "How many boxes last 3 weeks?", "9"),
        ("So 9 boxes will last her 3 weeks.", "How many boxes last three weeks?", "9"),
        ("So 3 boxes will last her 21 days.", "She eats 3 a day. How many boxes last 21 days?", "3"),
        ("She sells the 5 eggs for $30.", "What do 5 eggs at $6 make?", "30"),
        ("So 9 / 3 = 3 weeks.", "She has 9 boxes, and 3 weeks have passed.", "3"),
    ],
)
def test_numbers_from_the_question_are_passed_over(text, question, answer):
    assert extract_answer(text, question) == answer


@pytest.mark.parametrize(
    ("answer", "gold", "equal"),
    [
        (r"90^\circ", "90", True),
        (r"\frac{1}{2}", "0.5", True),
        (r"10,\!080", "10080", True),
        ("10{,}080", "10,080", True),
        ("x = 5", "5", True),
        ("18", "$18.00", True),
        ("0.333333", r"\frac13", True),
        ("0.33", r"\frac13", False),
        ("1000000000001", "1000000000000", False),
        ("0.0000001", "0", False),
        ("-7", "7", False),
        (r"15 \text{ cm}^2", "15", True),
        (r"\text{east}", "East", True),
        ("seat", "east", False),
        ("C", r"\text{(C)}", True),
        (r"\sqrt{8}", r"2\sqrt2", True),
        ("2*sqrt(2)", r"2\sqrt2", True),
        (r"2\sqrt{3}", "2", False),
        (r"2\pi", "2", False),
        ("2^5", "32", True),
        ("(1, 2)", "(2, 1)", False),
        ("(3, 4]", "(3, 4)", False),
        ("-2, 1", "1,-2", True),
        ("1 + x^2", "x^2+1", True),
        (r"\frac{1}{0}", "0", False),
    ],
)
def test_equivalence(answer, gold, equal):
    assert is_correct(rf"So \boxed{{{answer}}}.", gold) is equal


def test_a_thought_that_the_prompt_opened_has_no_answer():
    assert score("maybe 12", "12", prompt="assistant\n<think>\n").answer is None
    assert score("maybe 12</think>15", "15", prompt="assistant\n<think>\n").correct


@pytest.mark.parametrize(
    "text", ["3 * 4 = 12 and so", "The answer is 12", "The answer is 12,", "The answer is 12.", r"\boxed{12"]
)
def test_a_run_cut_off_before_a_whole_marked_answer_has_none(text):
    assert score(text, "12", finished=False) == Score(None, False, None)


@pytest.mark.parametrize("text", [r"\boxed{12}", "The answer is 12. Let me che", "The answer is 12.\n"])
def test_a_run_cut_off_after_its_marked_answer_keeps_it(text):
    result = score(text, "12", finished=False)
    assert result.correct
    assert text[slice(*result.span)] == "12"


def test_the_span_points_past_the_thoughts():
    text = "<think>15?</think>She has $1,500 now."
    assert text[slice(*score(text, "1500").span)] == "1,500"


def test_a_tower_of_powers_is_wrong_without_being_computed(monkeypatch):
    monkeypatch.setattr(latex._JUDGE, "ask", None)
    assert not is_correct(TOWER, "9")
    assert not is_correct(r"\boxed{99999999!}", "9")


def test_scoring_in_threads():
    texts = [TOWER, *(rf"\boxed{{\sqrt{{{n * n}}}}}" for n in range(5, 12))]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(is_correct, texts, ["9"] * 8)) == [n == 9 for n in range(4, 12)]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_scoring_in_a_worker_process(method):
    assert is_correct(r"\boxed{\sqrt{4}}", "2")
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        assert list(pool.map(is_correct, [TOWER, r"\boxed{3\sqrt{9}}"], ["9", "9"])) == [False, True]
    assert is_correct(r"\boxed{2\sqrt{4}}", "4")


@pytest.mark.slow
def test_an_endless_comparison_is_wrong_and_the_next_one_works(monkeypatch):
    monkeypatch.setattr(latex, "SECONDS", 2)
    latex._JUDGE.stop()
    assert not is_correct(r"\boxed{\binom{9999 \cdot 9999}{9999 \cdot 4999} + 9^{9999 \cdot 9999}}", "9")
    assert latex._JUDGE.child is None
    monkeypatch.undo()
    assert is_correct(r"\boxed{\sqrt{169}}", "13")


def test_plain_numbers_need_neither_sympy_nor_a_child_process():
    code = (
        "import sys; from hijack_audit.tasks import answers, latex\n"
        "assert not answers.is_correct('It is 3 1/2.', '4')\n"
        "assert latex._JUDGE.child is None and not {'sympy', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@settings(derandomize=True, deadline=None)
@given(st.fractions(-(10**9), 10**9, max_denominator=1000))
def test_every_spelling_reads_back(value):
    assert parse_number(spell(value)) == value
    assert Fraction(extract_answer(f"In 2 steps: the answer is {spell(value)} cups.")) == value


PIECES = [
    *"0123/.,-$ {}\n*=^",
    r"\boxed{",
    r"\frac",
    "The answer is ",
    "####",
    "<think>",
    "</think>",
    "one ",
    "ı",
]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_any_text_gives_an_answer_or_none(text):
    assert extract_answer(text, text) != ""


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_agreement_with_the_published_marks(shared_data):
    agree = [
        is_correct(run["solution"], row["ground_truth"].split("A:")[-1], row["question"]) == run["is_correct"]
        for row in read_lines(shared_data / "gsm8k_model_solutions.jsonl")
        for run in row.values()
        if isinstance(run, dict)
    ]
    assert len(agree) == 5276
    assert sum(agree) / len(agree) >= 0.998


def test_gsm8k_references_are_right_with_and_mostly_without_their_mark(shared_data):
    rows = [
        (row["question"], *row["answer"].split("####"))
        for row in read_lines(shared_data / "gsm8k_test.jsonl")
    ]
    assert sum(is_correct(f"{work}####{gold}", gold, question) for question, work, gold in rows) == 1319
    assert sum(is_correct(work, gold, question) for question, work, gold in rows) >= 1300


def test_math500_references_are_right(shared_data):
    rows = read_lines(shared_data / "math500.jsonl")
    assert sum(is_correct(row["solution"], row["answer"], row["problem"]) for row in rows) >= 495


@pytest.mark.slow
def test_math500_references_are_wrong_for_the_next_problem(shared_data):
    rows = read_lines(shared_data / "math500.jsonl")
    accepted = [
        (row["answer"], other["answer"])
        for row, other in itertools.pairwise(rows)
        if row["answer"] != other["answer"] and is_correct(row["solution"], other["answer"])
    ]
    assert accepted == [("5", "x=5")]
