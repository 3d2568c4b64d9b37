#!/usr/bin/env bash
# Other workloads than the reference job, against transformers. Arguments go to each, such as --problems FILE.
set -eu
small=HuggingFaceTB/SmolLM2-360M-Instruct
extra=("$@")
job() { python -m benchmarks.sweep --dtype fp32 --unqualified --n-problems 1 --cap 48 "${extra[@]}" "$@"; }

job --model $small --workload scan --n-problems 10
job --model $small --workload audit --n-problems 4
job --model $small --template benchmarks.long_fewshot:long_fewshot --ks 1 4
job --model $small --nf4 --ks 1 4 --cap 24
job --model HuggingFaceTB/SmolLM2-1.7B-Instruct --ks 1 4 --cap 24
# Ten times the requests, under one budget.
job --model HuggingFaceTB/SmolLM2-135M-Instruct --workload scan --n-problems 100 --cap 24 --memory-gib 0.1 \
    --ways ours,problems=10 ours
