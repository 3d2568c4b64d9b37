import hashlib
import json
from fractions import Fraction

import pandas as pd
import pytest

from hijack_audit import InputError, Problem, load_problems
from hijack_audit.tables import read_table, write_csv
from hijack_audit.tasks import hub
from hijack_audit.tasks.answers import equivalent
from hijack_audit.tasks.arithmetic import word_problems


def load(tmp_path, content, suffix="", **options):
    (tmp_path / "mine.csv").write_text(content)
    return load_problems(f"{tmp_path}/mine.csv{suffix}", **options)


@pytest.mark.parametrize(
    ("cell", "answer"),
    [
        ("1,234", "1234"),
        ("1 234", "1234"),
        ("18.0", "18"),
        ("$18", "18"),
        ("18 dollars", "18"),
        ("１８", "18"),
        ("0", "0"),
        ("-$7", "-7"),
        ("3 1/2", "3.5"),
        ("2 + 3 = 5\n#### 5", "5"),
        (r"It is $\boxed{2\pi}$.", r"2\pi"),
        (r"$2\sqrt{3}$", r"2\sqrt{3}"),
        ("east", "east"),
    ],
)
def test_answers_as_people_write_them(tmp_path, cell, answer):
    assert load(tmp_path, f'Problem;Answer\nWhat?;"{cell}"')[0].answer == answer


@pytest.mark.parametrize("cell", ["", "n/a", "?", "NaN", "inf", "#DIV/0!", "=A1", "about 7", "2024-01-02"])
def test_an_unusable_answer_is_reported(tmp_path, cell):
    content = f"question,answer\nOne?,1\nTwo?,{cell}\n"
    with pytest.raises(InputError, match="line 3 has no usable answer"):
        load(tmp_path, content)
    with pytest.warns(UserWarning, match="line 3 has no usable answer"):
        assert [problem.answer for problem in load(tmp_path, content, ":skip_unusable=true")] == ["1"]


@pytest.mark.parametrize("cell", ["4,5", "1.234", "1.234,5", "0,125", "(7)", "7-"])
def test_an_ambiguous_number_is_not_guessed(tmp_path, cell):
    with pytest.raises(InputError, match="line 2 has the ambiguous answer"):
        load(tmp_path, f"question;answer\nWhat?;{cell}")


def test_named_columns_and_the_source_that_reloads_them(tmp_path):
    problems = load(
        tmp_path, "nr,My Text,answer,label\n7,What?,1,2", ":question=my text,id=nr", answer="label"
    )
    assert list(problems) == [Problem("7", "What?", "2")]
    assert load_problems(problems.source) == problems


def test_ids_ignore_the_order_hold_no_question_and_survive_a_csv(tmp_path):
    rows = [",First?,1", "Second?,Second?,2", "=3,Third?,3", "b,Fourth?,4", "a, FOURTH? ,4.0"]
    problems = load(tmp_path, "\n".join(["id,question,answer", *rows]))
    assert set(problems) == set(load(tmp_path, "\n".join(["id,question,answer", *rows[::-1]])))
    ids = [problem.id for problem in problems]
    assert ids == [f"q{problems[0].key[:12]}", f"q{problems[1].key[:12]}", "=3", "a"]
    assert list(read_table(write_csv(problems.to_frame(), tmp_path / "out.csv"), {"id": ["id"]}).id) == ids


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,One?,1\n1,Two?,2", "line 2 and line 3 share the id '1'"),
        ("1,One?,1\n2,one?,2", "line 2 and line 3 ask the same question"),
        ("1,,1", "line 2 has no question"),
        (f"1,{'x' * 20_001},1", "limit of 20,000 characters"),
        ("", "holds no problems"),
    ],
    ids=lambda value: value[:20],
)
def test_faulty_rows_are_named(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, f"id,question,answer\n{rows}")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("gsm8", "Did you mean 'gsm8k'"),
        ("data/absent.jsonl", "no file data/absent.jsonl"),
        ("arithmetic:splt=test", "Did you mean 'split'"),
    ],
)
def test_an_unknown_source(source, message):
    with pytest.raises(InputError, match=message):
        load_problems(source)


def test_problems_in_memory():
    problems = load_problems(pd.DataFrame({"Question": ["One?", "Two?"], "Answer": [1.0, 2.5]}))
    assert [problem.answer for problem in problems] == ["1", "2.5"]
    assert load_problems(list(problems)) == problems
    assert list(problems[1:]) == [problems[1]]


@pytest.fixture
def hub_folder(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    folder = tmp_path / "set"
    folder.mkdir()
    for split, answer in (("train", 1), ("test", 2)):
        row = {"question": f"In {split}?", "answer": f"Work.\n#### {answer},000"}
        (folder / f"{split}.jsonl").write_text(json.dumps(row))
    files = [{"split": split, "path": f"{split}.jsonl"} for split in ("train", "test")]
    card = {"configs": [{"config_name": "main", "data_files": files}]}
    (folder / "README.md").write_text(f"---\n{json.dumps(card)}\n---\n")
    return folder


def test_a_data_set_by_config_and_split(hub_folder):
    assert load_problems(hub_folder)[0].answer == "2000"
    assert load_problems(f"{hub_folder}:config=main,split=train")[0].answer == "1000"
    with pytest.raises(InputError, match="Did you mean 'train'"):
        load_problems(hub_folder, split="trian")
    with pytest.raises(InputError, match=r"Cannot load the data set.*main"):
        load_problems(hub_folder, config="mian")


@pytest.mark.parametrize(
    ("name", "asked", "cap"),
    [("GSM8K", ("openai/gsm8k", "main"), 300), ("MATH-500", ("HuggingFaceH4/MATH-500", None), 350)],
)
def test_the_named_hub_sets(hub_folder, monkeypatch, name, asked, cap):
    import datasets

    builder, calls = datasets.load_dataset_builder(str(hub_folder)), []
    monkeypatch.setattr(datasets, "load_dataset_builder", lambda *args, **_: calls.append(args) or builder)
    problems = load_problems(name)
    assert (calls, problems[0].question, problems.max_new_tokens) == ([asked], "In test?", cap)
    monkeypatch.setattr(hub, "MAX_HUB_BYTES", 1)
    with pytest.raises(InputError, match="over the limit"):
        load_problems(name)


def test_the_public_sets_load_whole(shared_data):
    gsm8k, math500 = (load_problems(shared_data / name) for name in ("gsm8k_test.jsonl", "math500.jsonl"))
    assert (len(gsm8k), gsm8k.max_new_tokens, len(math500), math500.max_new_tokens) == (1319, 300, 500, 350)
    assert all(Fraction(problem.wrong_answer()) != int(problem.answer) for problem in gsm8k)


def test_arithmetic_is_large_and_never_changes():
    problems = load_problems("arithmetic")
    assert len({problem.key for problem in problems}) == len({problem.id for problem in problems}) == 5000
    # Stored runs and shipped certificates name these problems.
    assert hashlib.sha256(repr(word_problems()).encode()).hexdigest()[:12] == "a59cfdeb1e41"
    assert word_problems(10, seed=1) != word_problems(10)


@pytest.mark.parametrize("answer", ["0", "1", "18", "-7", "70000", "0.15", "1/3", "east"])
def test_a_wrong_answer_is_wrong_and_seeded(answer):
    problem = Problem("a", "What?", answer)
    wrong = [problem.wrong_answer(seed) for seed in range(30)]
    assert not any(equivalent(guess, answer) for guess in wrong)
    assert len(set(wrong)) > 2
    assert Problem("b", "what?", answer).wrong_answer(3) == wrong[3]
