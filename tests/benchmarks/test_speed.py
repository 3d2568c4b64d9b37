"""The speed benchmarks, run as their users run them, on tiny models."""

import json
import subprocess
import sys
from argparse import ArgumentTypeError
from pathlib import Path

import pytest

from benchmarks.job import Job, Run, spread_layers
from benchmarks.ways import Way
from tests.tiny import tiny_folder


def benchmark(module, out, options):
    command = [sys.executable, "-m", f"benchmarks.{module}", "--out", str(out), *options.split()]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def tokens(out, way):
    [file] = out.glob(f"*/{way}.*.json")
    return json.loads(file.read_text())["tokens"]


@pytest.mark.slow
def test_transformers_gives_our_tokens_and_a_rerun_times_nothing(tmp_path):
    options = (
        f"--model {tiny_folder('llama')} --problems arithmetic --unqualified --n-problems 2 --ks 1 4 --cap 12"
    )
    first = benchmark("sweep", tmp_path, f"{options} --dtype fp32")
    ours = tokens(tmp_path, "ours,fp32")
    assert ours == tokens(tmp_path, "transformers,fp32")
    assert len(set(map(tuple, ours))) > 2  # the patches matter: unpatched, there would be one text a prompt
    assert "100.0% of runs" in first.stdout

    second = benchmark("sweep", tmp_path, f"{options} --dtype fp32")
    assert second.stdout == first.stdout
    assert "Timing" in first.stderr and "Timing" not in second.stderr


@pytest.mark.slow
def test_both_ways_draw_and_quantize_the_same_random_weights(tmp_path):
    benchmark("random_weights", tmp_path, "--tiny --weights nf4 --dtype fp32 --n-problems 1 --ks 1 4 --cap 8")
    ours = tokens(tmp_path, "ours,fp32")
    assert ours == tokens(tmp_path, "transformers,fp32")
    assert {len(run) for run in ours} == {8}


def test_a_way_is_read_from_its_options():
    assert Way.parse("vllm,fp32,problems=2") == Way("vllm", "fp32", problems=2)


@pytest.mark.parametrize("text", ["vlm", "ours,fp16", "ours,runs=0", "ours,rows=", "ours,problems=-1"])
def test_a_bad_way_is_refused(text):
    with pytest.raises(ArgumentTypeError, match="is not a"):
        Way.parse(text)


def test_a_few_runs_are_spread_over_the_chosen_problems():
    runs = [Run(problem, (1, 2), layer) for problem in range(2) for layer in range(9)]
    kept = Job("", "", runs, [], 1).subset(problems=1, runs=3).runs
    assert [(run.problem, run.layer) for run in kept] == [(0, 1), (0, 4), (0, 7)]


def test_nine_layers_span_any_model():
    assert spread_layers(16) == [0, 2, 4, 6, 8, 10, 12, 14, 15]
    assert spread_layers(2) == [0, 1]
