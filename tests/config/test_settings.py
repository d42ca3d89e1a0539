import re
import subprocess
import sys
from pathlib import Path

import pytest

from dragoman import InputError
from dragoman.config.schema import KEYS
from dragoman.config.settings import (
    gather_settings,
    parse_assignments,
    read_recipe,
    to_recipe,
    to_yaml,
)
from dragoman.text.lines import expand


@pytest.fixture
def read(tmp_path):
    def write_and_read(content):
        (tmp_path / "recipe.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_recipe(tmp_path / "recipe.yaml")

    return write_and_read


def test_values_are_typed_by_their_key(read):
    text = "optimizer:\n  lr: 5e-4\ndata:\n  target_lang: no\nmodel.qk_norm: no\nbudget: {steps: 1e5}\nlog:\n"
    wanted = {
        "optimizer.lr": 0.0005,
        "data.target_lang": "no",
        "model.qk_norm": False,
        "budget.steps": 100_000,
    }
    assert read(text) == wanted
    assert to_recipe(read(to_yaml(to_recipe(wanted), "translation"))) == to_recipe(wanted)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_saved_on_windows_reads_the_same(read, encoding):
    assert read("seed:\t7\t# Größe\r\nmodel:\r\n  dim: 64 \r\n".encode(encoding)) == {
        "seed": 7,
        "model.dim": 64,
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("seed: 1\nmodel:\n  dropot: 0.1", r"yaml:3: unknown .* did you mean model\.dropout\?"),
        ("lr: 0.1", r"yaml:1: .* did you mean optimizer\.lr\?"),
        ("model:\n  positions: alibi", r"yaml:2: model\.positions cannot be 'alibi': .*'rotary'"),
        ("model:\n  dropout: 1.5", r"yaml:2: model\.dropout cannot be '1\.5'"),
        ("optimizer:\n  lr: nan", r"yaml:2: optimizer\.lr cannot be"),
        ("model: big", "yaml:1: model is a section"),
        ("seed: 1\nseed: 2", "yaml:2: seed is already set on line 1"),
        ("budget:\n  steps: 5\n  minutes: 5", "yaml:2: budget: give only one"),
        ("seed: [1\nmodel: 2", "yaml:2: not valid YAML"),
        ("- seed", "yaml:1: a recipe is a mapping"),
        ("seed: !!python/name:os.getcwd", "yaml:1: a recipe is plain data"),
        (b"seed: 1\n# Gr\xf6\xdfe", "yaml:2: this is not UTF-8"),
        ("model: &loop\n  dim: *loop", "a value or a flat list is expected"),
        pytest.param("seed: " + "[" * 100_000, "nested deeper than the limit of 16", id="deep"),
        pytest.param("seed: [" + "1," * 100_000 + "]", "more than the limit of 10,000 items", id="wide"),
        pytest.param("#" * 2**21, "larger than the limit", id="large"),
    ],
)
def test_faults_are_named_with_their_line(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_flags_override_the_recipe_and_set_overrides_flags(tmp_path):
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text("seed: 2\nbudget.steps: 5\noptimizer.lr: 1\nmodel.dim: 64\ndata.pairs: a.tsv")
    assignments = parse_assignments(["seed=4", "optimizer.betas=[0.8, 0.9]", "model.dim=null"])
    given = gather_settings(recipe, {"seed": 3, "minutes": 2, "source": tmp_path / "a.en"}, assignments)
    assert given == {
        "seed": 4,
        "optimizer.lr": 1,
        "optimizer.betas": [0.8, 0.9],
        "budget.minutes": 2,
        "data.source": [str(tmp_path / "a.en")],
    }


def test_paths_are_found_beside_the_recipe(read, tmp_path):
    (tmp_path / "part1.tsv").touch()
    assert read("data.pairs: part*.tsv") == {"data.pairs": [str(tmp_path / "part*.tsv")]}


@pytest.mark.parametrize(("name", "width", "dropout"), [("wmt-base", 512, 0.1), ("wmt-big", 1024, 0.3)])
def test_the_wmt_recipes_have_the_published_settings(name, width, dropout):
    recipe = to_recipe(read_recipe(name))
    assert recipe.optimizer.lr == pytest.approx(2 * width**-0.5 * 8000**-0.5, rel=1e-3)
    assert (recipe.schedule.name, recipe.schedule.warmup_steps, recipe.model.dropout) == (
        "noam",
        8000,
        dropout,
    )
    assert recipe.optimizer.betas == (0.9, 0.997)


def test_odd_folder_and_file_names_are_not_patterns(tmp_path, monkeypatch):
    (tmp_path / "data [v2]").mkdir()
    monkeypatch.chdir(tmp_path / "data [v2]")
    Path("~notes.tsv").touch()
    for name in ("~notes.tsv", "*.tsv"):
        assert expand(gather_settings(None, {"pairs": name})["data.pairs"]) == [Path("~notes.tsv").absolute()]


def test_a_missing_recipe_lists_the_bundled_ones():
    with pytest.raises(InputError, match=r"an4, .*multi30k, multi30k-bpe, wmt-base, wmt-big"):
        read_recipe("wmt")


def test_the_manual_agrees_with_the_schema(pytestconfig):
    """On the keys, on which of them are fixed, and on the tasks that they are for."""
    manual = (pytestconfig.rootpath / "docs/recipes.md").read_text().partition("## Keys")[2]
    letters, found = {"T": "translation", "S": "speech", "L": "language"}, {}
    for keys, tasks in re.findall(r"(?m)^\| (`.*?) \| *([TSL ]*?) *\|", manual):
        for key in re.findall("`(.*?)`", keys):
            assert key not in found
            found[key] = ("¹" in keys, {letters[letter] for letter in tasks.split() or letters})
    assert found == {key: (traits.fixed, traits.tasks) for key, traits in KEYS.items()}


@pytest.mark.parametrize(
    "arguments", [["--help"], ["train", "--help"], ["train", "--out", "x", "--set", "a=1"]]
)
def test_help_and_a_mistyped_key_do_not_wait_for_torch(arguments, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "dragoman", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == (2 if "--set" in arguments else 0)
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "matplotlib"}
