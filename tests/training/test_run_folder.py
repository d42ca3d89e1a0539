import pytest
from helpers import read_log

from dragoman import InputError
from dragoman.config.settings import to_recipe
from dragoman.training.run_folder import RunFolder


def frozen(folder, key="data.pairs"):
    run = RunFolder(folder)
    run.freeze(to_recipe({key: ["/data"], "budget.steps": 10}))
    return run, folder / "recipe.yaml"


@pytest.mark.parametrize(
    "damage", [b"", b"\0" * 500, b"\xff\xfe\xfa", b"- a list", b"sead: 1", b"seed: 1", None]
)
def test_a_damaged_recipe_is_named_and_left_as_it_is(train, damage):
    recipe = train(steps=1).path / "recipe.yaml"
    recipe.unlink() if damage is None else recipe.write_bytes(damage)
    with pytest.raises(InputError, match=r"recipe\.yaml(:\d+)?: this run's recipe is damaged .* --init"):
        train(steps=2)
    assert (recipe.read_bytes() if recipe.exists() else None) == damage


@pytest.mark.parametrize("key", ["data.pairs", "data.audio", "data.text"])
def test_a_recipe_cut_at_any_line_is_damaged(tmp_path, key, caplog):
    run, recipe = frozen(tmp_path, key)
    assert run.frozen_settings()["budget.steps"] == 10
    assert not caplog.messages
    lines = recipe.read_bytes().splitlines(keepends=True)
    for count in range(len(lines)):
        recipe.write_bytes(b"".join(lines[:count]))
        with pytest.raises(InputError, match="recipe is damaged"):
            run.frozen_settings()


@pytest.mark.parametrize(("key", "last"), [("data.pairs", "temperature"), ("data.text", "watch_every_steps")])
def test_a_recipe_with_no_checksum_must_reach_the_key_that_came_last(tmp_path, key, last, caplog):
    run, recipe = frozen(tmp_path, key)
    text = "".join(line for line in recipe.read_text().splitlines(keepends=True) if line[0] != "#")
    recipe.write_text(text)
    assert run.frozen_settings()["budget.steps"] == 10
    assert not caplog.messages
    for cut in (text.index(last), text.index(last) + len(last) + 1):
        recipe.write_text(text[:cut])
        with pytest.raises(InputError, match="it is cut short"):
            run.frozen_settings()


def test_other_line_ends_are_no_damage(tmp_path, caplog):
    run, recipe = frozen(tmp_path)
    settings = run.frozen_settings()
    recipe.write_bytes(b"\xef\xbb\xbf" + recipe.read_bytes().strip().replace(b"\n", b"\r\n"))
    assert run.frozen_settings() == settings
    assert not caplog.messages


def test_a_changed_value_is_followed_with_a_warning(train, caplog):
    recipe = train(steps=1).path / "recipe.yaml"
    recipe.write_text(recipe.read_text().replace("  steps: 1\n", "  steps: 3\n"))
    assert read_log(train(steps=None))[-1]["step"] == 3
    assert "recipe.yaml has been edited or damaged" in caplog.text
