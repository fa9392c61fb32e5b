"""The benchmark runs with no download. Its times are not judged here."""

import json

from conftest import ROOT

TWO = {"num_key_value_heads": 2}


def test_the_benchmark_covers_both_testbeds_and_ends_with_its_ratios(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import speed
    import workloads

    config = workloads._config
    monkeypatch.setattr(workloads, "_config", lambda kind, *_, **more: config(kind, 3, 24, 24, 2, **more | TWO))
    monkeypatch.setattr(workloads, "VOCABULARY", 50)
    monkeypatch.setattr(speed, "matmul_rate", lambda *_: 1e11)
    monkeypatch.setattr("sys.argv", ["speed.py", "--device", "cpu", "--precision", "fp32", "--seconds", "0"])
    speed.main()
    *tables, last = capsys.readouterr().out.splitlines()
    assert sum(line.startswith(speed.COHORT) for line in tables) == 3
    assert any("random rows" in line for line in tables)
    ms = {line[:21].strip(): float(line[21:].split()[0].replace(",", "")) for line in tables if line.startswith("(")}
    summary = json.loads(last)
    assert summary["ms_per_run_step"] == ms[speed.COHORT]
    assert abs(summary["vs_trainer"] - ms[speed.TRAINER] / ms[speed.COHORT]) < 0.01
    assert summary["vs_tuned"] > 0 and summary["share_of_limit"] > 0
