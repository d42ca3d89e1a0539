"""What an earlier release stored must keep working. Never regenerate the fixtures: migrate them in code."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import read_log

import dragoman

FORMAT_1 = Path(__file__).parent / "fixtures/format-1"
EXPECTED = json.loads((FORMAT_1 / "expected.json").read_text("utf-8"))


def test_a_stored_model_gives_its_output():
    found = dragoman.load(FORMAT_1 / "model", device="cpu").translate(EXPECTED["sources"])
    assert [each.text for each in found] == EXPECTED["texts"]
    assert [each.score for each in found] == pytest.approx(EXPECTED["scores"], abs=1e-4)


def test_a_stored_run_resumes_as_it_would_have_gone_on(tmp_path):
    copy = shutil.copytree(FORMAT_1, tmp_path / "copy")
    run = dragoman.train(pairs=copy / "pairs.tsv", out=copy / "run", device="cpu")
    resumed = [entry["loss"] for entry in read_log(run) if entry["step"] > EXPECTED["stopped_at"]]
    # Other processors round differently.
    assert resumed == pytest.approx(EXPECTED["later_losses"], rel=1e-3)
