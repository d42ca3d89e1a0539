import pytest

from dragoman import InputError
from dragoman.config.yaml_reader import read_document, read_value


@pytest.fixture
def read(tmp_path):
    def write_and_read(text):
        (tmp_path / "recipe.yaml").write_text(text, encoding="utf-8")
        return read_document(tmp_path / "recipe.yaml").values

    return write_and_read


@pytest.mark.parametrize("name", ["take  #2.tsv", "take\t#2.tsv", "a:\tb.tsv", "größe  "])
def test_a_quoted_value_is_read_as_written(read, name):
    assert read(f'data:\n  pairs: "{name}"  # a comment\n') == {"data.pairs": name}
    assert read(f"pairs: ['{name}', b]") == {"pairs": [name, "b"]}
    assert read_value(f'"{name}"', "--set") == name


def test_tabs_are_white_space(read):
    text = "seed:\t7\t\n\t\nmodel:\t# sizes\n\t# the width\n  dim: 64\t# even\n  heads: [1,\t2]\t\n"
    assert read(text) == {"seed": "7", "model.dim": "64", "model.heads": ["1", "2"]}


def test_a_control_character_is_named_by_its_line(read):
    with pytest.raises(InputError, match=r"yaml:2: .* control character"):
        read("# 好好好好好好\nseed: \x01\n")


def test_a_tab_cannot_indent(read):
    with pytest.raises(InputError, match=r"yaml:3: .*'\\t'"):
        read("model:\n  dim: 64\n\theads: 2\n")
