import pytest

from dragoman import InputError
from dragoman.corpora.text.pairs import ParallelText

PO = """msgid ""
msgstr "Language: de\\n"

msgid "A dog\\nruns."
msgstr "Ein Hund "
"rennt."

#, fuzzy, c-format
msgid "unsure"
msgstr "unklar"

msgid "new"
msgstr ""

msgid "%d cat"
msgid_plural "%d cats"
msgstr[0] "%d Katze"
msgstr[1] "%d Katzen"

#~ msgid "old"
#~ msgstr "alt"
"""
XLIFF_1 = """<xliff version="1.2"><file source-language="en" target-language="de"><body>
<trans-unit><source>A <g>dog</g>
  runs.</source><target>Ein <bpt>&lt;b></bpt>Hund<ept>&lt;/b></ept><x/> rennt.</target></trans-unit>
<trans-unit><source>unsure</source><target state="needs-review-translation">unklar</target></trans-unit>
<trans-unit><source>new</source></trans-unit>
<trans-unit><source><ph>%d</ph> cat</source><target><x equiv-text="%d"/> Katze</target></trans-unit>
</body></file></xliff>"""
XLIFF_2 = """<?xml version="1.0"?><xliff version="2.0" srcLang="en" trgLang="de"><file><unit>
<segment><source>A <pc>dog</pc> runs.</source><target>Ein <pc>Hund</pc> rennt.</target></segment>
<segment state="translated" subState="a:needs-review"><source>unsure</source><target>unklar</target></segment>
<segment><source>new</source></segment>
<segment state="final"><source>%d cat</source><target>%d Katze</target></segment>
</unit></file></xliff>"""
PAIRS = [("A dog runs.", "Ein Hund rennt."), ("%d cat", "%d Katze"), ("%d cats", "%d Katzen")]


@pytest.mark.parametrize(
    ("name", "text", "count"),
    [("a.po", PO, 3), ("a.xlf", XLIFF_1, 2), ("a.xml", XLIFF_2, 2)],
    ids=["po", "1", "2"],
)
def test_only_reviewed_translations_are_pairs(tmp_path, name, text, count):
    (file := tmp_path / name).write_text(text)
    corpus = ParallelText(pairs=[str(file)], keep_empty=True)
    assert [pair[:2] for pair in corpus] == PAIRS[:count]
    assert corpus.target_lang == "de"
    assert [message.splitlines()[0] for message in corpus.problems.messages()] == [
        "Dropped 1 example: a translation that is marked as needing review",
        "Dropped 1 example: a unit without both languages",
    ]
    backwards = ParallelText(pairs=[str(file)], source_lang="de", target_lang="en")
    assert [(pair.target, pair.source) for pair in backwards] == PAIRS[:count]
    with pytest.raises(InputError, match=r"\bfr\b"):
        list(ParallelText(pairs=[str(file)], source_lang="en", target_lang="fr"))
