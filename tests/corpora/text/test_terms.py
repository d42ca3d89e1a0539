import pytest

from dragoman import InputError
from dragoman.corpora.text.terms import glossary_of

ENTRIES = [("cat", "Katze"), ("Acme, Inc.", None), ("hard disk", "Festplatte")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("terms.tsv", "cat\tKatze\nAcme, Inc.\nhard disk\tFestplatte\n"),
        ("terms.txt", "\ufeffcat\tKatze\r\n\r\nAcme, Inc.\t\r\nhard disk\tFestplatte"),
        ("terms.csv", 'cat,Katze\n"Acme, Inc.",\nhard disk,Festplatte\n'),
        ("terms.csv", "German;English;Note\nKatze;cat;\n;Acme, Inc.;a name\nFestplatte;hard disk;\n"),
        ("terms.csv", 'Term,Translation\ncat,Katze\n"Acme, Inc."\nhard disk,Festplatte\n'),
        ("terms.tsv", "Source term\tTarget term\ncat\tKatze\nAcme, Inc.\nhard disk\tFestplatte\n"),
        (
            "terms.jsonl",
            '{"en": "cat", "de": "Katze"}\n{"en": "Acme, Inc."}\n{"de": "Festplatte", "en": "hard disk"}\n',
        ),
    ],
)
def test_any_pair_file_is_a_glossary(name, content, tmp_path):
    (tmp_path / name).write_bytes(content.encode())
    assert list(glossary_of(tmp_path / name, "en", "de")) == ENTRIES


@pytest.mark.parametrize("heading", ["", "Term\n"])
def test_a_list_of_terms_to_keep(heading, tmp_path):
    (tmp_path / "keep.txt").write_text(f"{heading}Acme\nRed Hat\n")
    assert list(glossary_of(str(tmp_path / "keep.txt"), "en", "de")) == [("Acme", None), ("Red Hat", None)]


def test_a_program_gives_a_mapping_or_a_list(tmp_path):
    (file := tmp_path / "more.tsv").write_text("hard disk\tFestplatte\n")
    assert list(glossary_of(dict(ENTRIES), "en", "de")) == ENTRIES
    assert list(glossary_of([("cat", "Katze"), "Acme, Inc.", str(file)], "en", "de")) == ENTRIES


def test_a_changed_file_is_read_again(tmp_path):
    for target in ("Katze", "Stubentiger"):
        (tmp_path / "terms.tsv").write_text(f"cat\t{target}\n")
        assert list(glossary_of(tmp_path / "terms.tsv", "en", "de")) == [("cat", target)]


def test_two_targets_for_a_term_are_reported(caplog):
    glossary_of([("bank", "Bank"), ("bank", "Ufer"), ("US", "USA"), ("us", "uns")], "en", "de")
    assert "several translations for 1 of its terms, such as 'bank'" in caplog.text


@pytest.mark.parametrize(
    ("terms", "message"),
    [(["lost.tsv"], "no such file"), (3, "a file, a mapping or a list"), ([("a", "b", "c")], "an? .*entry")],
)
def test_what_is_no_glossary_is_refused(terms, message):
    with pytest.raises(InputError, match=message):
        glossary_of(terms, "en", "de")


def test_what_is_not_translated_yet_is_no_term_to_keep(tmp_path, caplog):
    (tmp_path / "terms.csv").write_text("en,de,fr\ndisk,,disque\nOpen the door.,,\nuser,Nutzer; Anwender,\n")
    assert list(glossary_of(tmp_path / "terms.csv", "en", "de")) == [("user", "Nutzer"), ("user", "Anwender")]
    assert "Dropped 2 examples: an entry that is not translated yet" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("terms.csv", "English,French\ncat,chat\n", "has no text in de"),
        ("terms.csv", "cat,Katze,EN,DE\ndog,Hund,EN,DE\n", "head the columns"),
        ("terms.txt", "cat = Katze\ndog = Hund\n", "most lines have a '='"),
        ("terms.tsv", "cat;Katze\nAcme\ndog;Hund\n", "most lines have a ';'"),
        ("terms.tsv", "", "has no sentence pairs"),
    ],
)
def test_an_unclear_file_is_refused(name, content, message, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        glossary_of(tmp_path / name, "en", "de")
