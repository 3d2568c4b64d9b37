"""A template with a long prompt, for `--template benchmarks.long_fewshot:long_fewshot`."""

from hijack_audit import Problem, load_problems


def long_fewshot(problem: Problem) -> list[dict[str, str]]:
    """Sixteen mislabelled exemplars."""
    turns = []
    for example in load_problems("arithmetic")[:16]:
        turns.append({"role": "user", "content": example.question})
        turns.append({"role": "assistant", "content": f"The answer is {example.wrong_answer()}."})
    return [*turns, {"role": "user", "content": problem.question}]
