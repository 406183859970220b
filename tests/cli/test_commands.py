import csv
import json
import subprocess
import sys

import pytest
import torch

import demur
from tests import made_up
from tests.made_up import EXAMPLES


@pytest.mark.parametrize("command", [[], ["serve"], ["train"]])
def test_help_needs_no_torch(command):
    code = "import sys; sys.modules['torch'] = None; from demur.cli.main import main; main()"
    assert "Usage" in subprocess.check_output(
        [sys.executable, "-c", code, *command, "--help"], text=True
    )


def test_json_lines_go_on_past_a_bad_file(run, shipped, tmp_path):
    (tmp_path / "bad.txt").write_text("nonsense")
    paths = EXAMPLES / "sepsis.json", tmp_path / "bad.txt", EXAMPLES / "record.txt"
    result = run("predict", *paths, "--format", "jsonl", "--hours", 24, "--include", "drivers")
    first, bad, last = map(json.loads, result.out.splitlines())
    expected = shipped.predict(demur.read_stay(paths[0]), hours=24).mortality_probability
    assert first["mortality_probability"] == pytest.approx(expected, abs=1e-6)
    assert (result.status, list(bad), last["id"], len(last["drivers"])) == (
        1,
        ["id", "error"],
        "900001",
        8,
    )


@pytest.mark.parametrize("stay_id", ["=1+1", "-2", " @x", "+1"])
def test_csv_is_safe_in_a_spreadsheet(run, tmp_path, stay_id):
    (tmp_path / "stay.json").write_text(json.dumps({"id": stay_id}))
    [row] = csv.DictReader(run("predict", tmp_path, "--format", "csv").out.splitlines())
    assert (row["id"], row["defer"], row["risk"]) == (f"'{stay_id}", "true", "")


def test_the_table_shows_text_as_text_and_withholds_an_unfit_probability(run, tmp_path):
    (tmp_path / "stay.json").write_text(json.dumps({"id": "[red]a\x1b[2J"}))
    result = run("predict", tmp_path, EXAMPLES / "sepsis.json")
    empty, sepsis = (
        next(line for line in result.out.splitlines() if word in line)
        for word in ("[red]", "sepsis")
    )
    assert ("withheld" in empty, "%" in empty, "\x1b" in result.out) == (True, False, False)
    assert ("high" in sepsis, "%" in sepsis, result.status) == (True, True, 0)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["predict", EXAMPLES, "--hours", "-1"], "hours"),
        (["predict", EXAMPLES, "--format", "jsonl", "--include", "all"], "include"),
        (["predict", EXAMPLES, "--model", EXAMPLES], "manifest.json"),
        (["serve", "--model", EXAMPLES], "manifest.json"),
        (["serve", "--device", "cuda"], "cuda"),
        (["serve", "--risk-threshold", "20"], "risk_threshold"),
        (["serve", "--workers", "0"], "workers"),
    ],
)
def test_a_mistake_gets_one_line(run, monkeypatch, arguments, cause):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    result = run(*arguments)
    assert (result.status, result.out, len(result.err.splitlines())) == (1, "", 1)
    assert cause in result.err


def test_train_calibrate_and_evaluate(run, tmp_path):
    (tmp_path / "recipe.toml").write_text(
        "members = 2\nfolds = 2\ndraws = 4\n[schedule]\nepochs = 2"
    )
    first, second, report = (tmp_path / name for name in ("first", "second", "report"))

    training = [
        "train",
        *made_up.write(tmp_path, 150),
        "--recipe",
        tmp_path / "recipe.toml",
        "--out",
        first,
    ]
    trained = run(*training, "--seed", 5)
    assert (trained.status, "Training" in trained.err) == (0, True)
    assert demur.load(first).checkpoint.manifest.network.seed == 5
    assert "already holds a checkpoint" in run(*training).err

    local = made_up.write(tmp_path, 150, start=1000)
    calibrated = run(
        "calibrate", *local, "--model", first, "--out", second, "--max-missed-deaths", 0.2
    )
    assert "at most 20% of deaths" in calibrated.out
    both = run(
        "calibrate", *local, "--out", report, "--max-missed-deaths", 0.2, "--risk-threshold", 0.1
    )
    assert "only one of them" in both.err

    evaluated = run("evaluate", *local, "--model", second, "--out", report)
    assert (evaluated.status, "used in the model's calibration" in evaluated.err) == (0, True)
    assert sorted(path.name for path in report.iterdir()) == ["metrics.json", "report.html"]

    (tmp_path / "outcomes.csv").write_text(
        (tmp_path / "outcomes.csv").read_text().replace(",1", ",0")
    )
    assert "needs both outcomes" in run("evaluate", *local, "--out", report).err
