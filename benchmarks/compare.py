"""Runs each way on a saved job and prints the table. Imports no torch, to leave the ways its memory."""

import hashlib
import json
import os
import platform
import subprocess
import sys
from argparse import ArgumentParser, Namespace
from ctypes.util import find_library
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import psutil

from benchmarks.job import Job
from benchmarks.table import baseline, render
from benchmarks.ways import HELP, NAMES, Way

VLLM_SETTINGS = {
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_USE_V2_MODEL_RUNNER": "0",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_LOGGING_LEVEL": "WARNING",
    # As vLLM sets OpenMP for its own worker processes.
    "KMP_AFFINITY": "granularity=fine,compact,1,0",
    "KMP_BLOCKTIME": "5",
    "KMP_TPAUSE": "0",
}


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--n-problems", type=positive, default=8)
    add("--ks", type=positive, nargs="+", default=[1, 2, 4, 8, 16])
    add("--cap", type=positive, default=300, help="Most new tokens in a run.")
    add(
        "--dtype",
        choices=("bf16", "fp32"),
        default="bf16",
        help="For each way that names no dtype of its own.",
    )
    add("--ways", type=Way.parse, nargs="+", default=[Way("ours"), Way("transformers")], help=HELP)
    add("--memory-gib", type=float, help="Cache budget of ours and vLLM. Default: taken from free memory.")
    add("--vllm-venv", type=Path, help="The environment that make_vllm_venv.sh made.")
    add(
        "--again",
        nargs="+",
        choices=NAMES,
        default=[],
        help="Time these ways anew, and not from saved results.",
    )
    add(
        "--out",
        type=Path,
        default=Path("runs/benchmarks"),
        help="Keeps jobs and results, so that a rerun resumes.",
    )


def check_ways(parser: ArgumentParser, args: Namespace, plain_checkpoint: bool) -> None:
    """Refuse before any long work what would only fail after it."""
    names = {way.name for way in args.ways}
    if not plain_checkpoint and names & {"bridge", "vllm"}:
        parser.error("Only ours and transformers run NF4 and random weights here.")
    if "vllm" in names and not (args.vllm_venv and (args.vllm_venv / "bin/python").exists()):
        parser.error("vllm needs --vllm-venv FOLDER. Make one with benchmarks/make_vllm_venv.sh FOLDER.")
    if "vllm" in names and not find_library("tcmalloc_minimal"):
        parser.error("vllm needs tcmalloc for its full speed. Install it (Debian: libtcmalloc-minimal4).")


def digest(*settings: Any) -> str:
    return hashlib.sha256(repr(settings).encode()).hexdigest()[:8]


def compare(folder: Path, args: Namespace) -> None:
    """Measure each way that has no saved result, then print the table."""
    asked = [replace(way, dtype=way.dtype or args.dtype, memory_gib=args.memory_gib) for way in args.ways]
    reference = next((way for way in asked if way.name == "ours"), None)
    reference = reference or Way("ours", args.dtype, memory_gib=args.memory_gib)
    ways = dict.fromkeys(each for way in asked for each in (baseline(way, reference), way))
    results = {way: _result(folder, way, args) for way in ways}
    table = render(f"{Job.load(folder).title}\n{_hardware()}", results, reference)
    print(f"\n{table}\n\nJob and results: {folder}", flush=True)


def _result(folder: Path, way: Way, args: Namespace) -> dict[str, Any]:
    # A result from another machine, thread count or budget is never reused.
    file = folder / f"{way}.{digest(way, _hardware(), os.environ.get('OMP_NUM_THREADS'))}.json"
    if way.name in args.again or not file.exists():
        print(f"Timing {way}", file=sys.stderr, flush=True)
        python, env = _vllm_process(args.vllm_venv) if way.name == "vllm" else (sys.executable, {})
        command = [python, "-m", "benchmarks.measure", str(folder), json.dumps(asdict(way)), str(file)]
        if subprocess.run(command, env=os.environ | env, stdout=sys.stderr).returncode:
            sys.exit(f"{way} failed: see above. The ways before it are saved, and a rerun goes on from here.")
    return json.loads(file.read_text())


def _vllm_process(venv: Path) -> tuple[str, dict[str, str]]:
    preload = [find_library("tcmalloc_minimal"), *venv.resolve().glob("lib/libiomp5.so")]
    return str(venv / "bin/python"), VLLM_SETTINGS | {"LD_PRELOAD": ":".join(map(str, preload))}


def _hardware() -> str:
    name, bf16 = platform.processor(), ""
    if (file := Path("/proc/cpuinfo")).exists():
        fields = {
            key.strip(): value
            for key, _, value in (line.partition(": ") for line in file.read_text().splitlines())
        }
        name = fields.get("model name", name).strip()
        bf16 = f" {'with' if 'bf16' in file.read_text() else 'without'} bf16 instructions"
    return f"{name}, {os.cpu_count()} cores{bf16}, {psutil.virtual_memory().total / 2**30:.0f} GiB"
