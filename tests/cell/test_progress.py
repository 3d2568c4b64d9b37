from hijack_audit import progress


def test_a_log_gets_lines_with_the_time_left_and_the_label_as_text(monkeypatch, capsys):
    monkeypatch.setattr(progress, "LINE_SECONDS", 0)
    monkeypatch.setenv("TTY_INTERACTIVE", "0")
    with progress.show_progress("[bold]Sweep", 10) as advance:
        for runs in (1, 4, 5):
            advance(runs)
    assert "[bold]Sweep: 5/10 runs, about 0:00:0" in capsys.readouterr().err
