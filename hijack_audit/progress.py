"""Progress with the time left: a bar in a terminal, and a line now and then in a log or a notebook."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich import progress as bars
from rich.console import Console

LINE_SECONDS = 20


@contextmanager
def show_progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with each number of newly finished runs."""
    console = Console(stderr=True, force_jupyter=False)
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(bar_width=12),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
        bars.TimeRemainingColumn(compact=True),
        bars.TextColumn("left"),
    )
    live = console.is_interactive
    # Runs finish in bursts, so the speed is taken over a long period.
    bar = bars.Progress(*columns, console=console, refresh_per_second=2, speed_estimate_period=3600)
    task = bar.add_task(label, total=total)
    printed = time.monotonic()

    def advance(runs: int) -> None:
        nonlocal printed
        bar.advance(task, runs)
        done, left = int(bar.tasks[0].completed), bar.tasks[0].time_remaining
        if not live and left is not None and time.monotonic() - printed >= LINE_SECONDS:
            printed = time.monotonic()
            console.out(
                f"{label}: {done}/{total} runs, about {timedelta(seconds=left)} left", highlight=False
            )

    if live:
        bar.start()
    try:
        yield advance
    finally:
        if live:
            bar.stop()
