from fastfeat.cli import terminal


def test_a_slow_stage_is_named_first_and_counted_only_while_under_way(monkeypatch, capsys):
    monkeypatch.setattr(terminal, "_SILENCE_SECONDS", -1)
    with terminal.Terminal(quiet=False) as log:
        for done in range(3):
            log.progress("Encoding", done, 2)
    assert capsys.readouterr().err.splitlines() == ["Encoding...", "Encoding: 1 of 2"]
