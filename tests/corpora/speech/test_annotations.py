"""ELAN files, TextGrids and subtitles as data, and results as tiers in copies of them."""

import shutil
import unicodedata
from xml.etree import ElementTree

import numpy as np
import pytest
from audio_helpers import RATE, spoken, write_audio
from pympi import Elan, Praat

import dragoman
from dragoman.corpora.problems import Problems
from dragoman.corpora.speech.manifests import read_utterances

# Start, end, speaker, transcript and translation.
TURNS = [
    (0.1, 1.5, "Ana", "ngá & <wa>", "moi"),
    (1.2, 2.9, "Ben", 'ɔ́ "obvé"', "toi"),
    (3.0, 3.9, "Ana", "mó", "là"),
]
TIMED = [(start, end, text) for start, end, _, text, _ in TURNS]


def elan(path, linked="talk.wav", origin=None):
    """As a field linguist's: a tier for each speaker, with a translation and glossed words under it."""
    file = Elan.Eaf()
    file.add_linked_file(f"file:///C:/old/{linked}", f"./{linked}", "audio/x-wav", origin)
    file.add_linguistic_type("free", "Symbolic_Association", timealignable=False)
    for speaker in ("Ana", "Ben"):
        file.add_tier(f"tx@{speaker}", part=speaker)
        file.add_tier(f"ft@{speaker}", "free", f"tx@{speaker}", part=speaker)
    for start, end, speaker, text, translation in TURNS:
        file.add_annotation(f"tx@{speaker}", int(1000 * start), int(1000 * end), text)
        file.add_ref_annotation(f"ft@{speaker}", f"tx@{speaker}", int(500 * (start + end)), translation)
    file.to_file(path)
    path.write_text(path.read_text().replace("<TIME_ORDER>", "<!-- mine --><TIME_ORDER>"))
    return path


def textgrid(path, mode="normal", codec="utf-8"):
    grid = Praat.TextGrid(xmax=4.000000001)
    for speaker in ("Ana", "Ben"):
        tiers = grid.add_tier(f"tx@{speaker}"), grid.add_tier(f"ft@{speaker}")
        for start, end, who, *texts in TURNS:
            for tier, text in zip(tiers, texts, strict=True) if who == speaker else ():
                tier.add_interval(start, end, text)
    grid.add_tier("tones", "TextTier").add_point(0.5, "H")
    grid.to_file(path, codec, mode)
    return path


@pytest.fixture
def folder(tmp_path):
    samples = spoken("cad ab dc b aab dc")[0]
    write_audio(tmp_path / "field/talk.wav", np.pad(samples, (0, 5 * RATE))[: 4 * RATE])
    return tmp_path / "field"


def read(path, translated=False, problems=None, **columns):
    return read_utterances(
        [str(path)], need_text=True, translated=translated, columns=columns, problems=problems
    )


def timed(utterances):
    return [(each.clip.start, each.clip.end, each.text) for each in utterances]


@pytest.mark.parametrize(
    "write",
    [
        lambda folder: elan(folder / "talk.eaf"),
        lambda folder: elan(folder / "another name.EAF"),
        lambda folder: elan(folder / "talk.eaf", linked="renamed since.wav"),
        lambda folder: textgrid(folder / "talk.TextGrid"),
        lambda folder: textgrid(folder / "talk.TextGrid", "short"),
    ],
)
@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode(),
        lambda text: unicodedata.normalize("NFD", text).replace("UTF-8", "UTF-16").encode("utf-16"),
    ],
)
def test_tiers_are_utterances_however_they_were_saved(folder, write, save):
    file = write(folder)
    file.write_bytes(save(file.read_text()))
    for given in (folder, file):
        found = read(given, translated=True, text="tx", translation="ft")
        assert [
            (*times, each.speaker, each.translation) for times, each in zip(timed(found), found, strict=True)
        ] == [(start, end, text, speaker, translation) for start, end, speaker, text, translation in TURNS]
        assert {each.clip.path for each in found} == {str(folder / "talk.wav")}
    assert timed(read(folder, text="tx@Ben")) == TIMED[1:2]


@pytest.mark.parametrize(
    "write", [lambda at: elan(at / "talk.eaf"), lambda at: textgrid(at / "talk.TextGrid")]
)
def test_a_tier_is_never_guessed_and_damage_is_named(folder, write):
    file = write(folder)
    for columns in ({}, {"text": "words"}):
        with pytest.raises(
            dragoman.InputError, match="tx@Ana, ft@Ana, tx@Ben, ft@Ben with --column text=TIER"
        ):
            read(folder, **columns)
    file.write_text(file.read_text()[:900])
    with pytest.raises(dragoman.InputError, match=file.name):
        read(folder, text="tx")


def test_annotations_may_be_kept_apart_from_recordings_and_may_start_late(folder):
    (folder / "notes").mkdir()
    elan(folder / "notes/talk.eaf", origin=100)
    assert timed(read(folder, text="tx"))[0] == (0.2, 1.6, TURNS[0][3])
    elan(folder / "notes/lost.eaf", linked="lost.wav")
    read(folder, problems=(problems := Problems()), text="tx")
    assert "no recording" in problems.messages()[0] and "lost.eaf" in problems.messages()[0]


def test_subtitles_beside_a_recording_are_its_transcript(folder):
    (folder / "talk.srt").write_text(
        "1\n00:00:00,100 --> 00:00:01,500\n<i>ngá</i>\nwa\n\n2\n00:00:02,000 --> 00:00:02,500\n[music]\n\n"
        "3\n00:00:03,000 --> 00:00:03,900\n- mó\n"
    )
    assert timed(read(folder)) == timed(read(folder / "talk.wav")) == [(0.1, 1.5, "ngá wa"), (3.0, 3.9, "mó")]
    (folder / "talk.fr.vtt").write_text("WEBVTT\n\n00:00.120 --> 00:01.500\nmoi &amp; lui\n")
    found = read(folder, translated=True, translation=".fr.vtt")
    assert [(each.text, each.translation) for each in found] == [("ngá wa", "moi & lui")]
    elan(folder / "talk.eaf")
    with pytest.raises(dragoman.InputError, match="annotates the same recording"):
        read(folder)


def test_a_copy_of_an_elan_file_has_all_that_it_had_and_new_tiers(folder, recogniser, cli, tmp_path):
    before = elan(folder / "talk.eaf").read_text()
    assert cli("transcribe", recogniser.path, folder, "--format", "eaf", "-o", f"{tmp_path}/out/").status == 0
    after = (tmp_path / "out/talk.eaf").read_text()
    assert (folder / "talk.eaf").read_text() == before and "<!-- mine -->" in after
    for tag in ("TIER", "TIME_SLOT", "LINGUISTIC_TYPE", "CONSTRAINT"):
        old, new = (
            [ElementTree.tostring(node).strip() for node in ElementTree.fromstring(each).iter(tag)]
            for each in (before, after)
        )
        assert set(old) <= set(new)
    (found,) = read(tmp_path / "out/talk.eaf", text="transcript")
    assert (found.text, found.clip.path) == ("cad ab dc b aab dc", str(folder / "talk.wav"))
    assert len(read(tmp_path / "out/talk.eaf", text="words")) == 6
    assert (
        "overwritten"
        in cli("transcribe", recogniser.path, folder / "talk.wav", "-o", folder / "talk.eaf").err
    )


@pytest.mark.parametrize("mode", ["normal", "short"])
def test_the_users_own_segments_are_transcribed_into_a_copy_of_a_textgrid(folder, recogniser, cli, mode):
    before = textgrid(folder / "talk.TextGrid", mode).read_text()
    copy = folder / "copy.TextGrid"
    assert (
        cli("transcribe", recogniser.path, folder / "talk.TextGrid", "--column", "text=tx", "-o", copy).status
        == 0
    )
    assert before[before.index("tx@Ana") :].rstrip() in copy.read_text()
    marked = [each[:2] for each in Praat.TextGrid(copy).get_tier("transcript@Ben").intervals if each[2]]
    assert marked == [(1.2, 2.9)]


@pytest.mark.parametrize("name", ["talk.eaf", "talk.TextGrid"])
def test_a_recording_with_no_annotations_gets_a_new_file_that_is_training_data(
    folder, recogniser, cli, name, tmp_path
):
    assert cli("transcribe", recogniser.path, folder / "talk.wav", "-o", folder / name).status == 0
    moved = shutil.move(folder, tmp_path / "moved")
    assert [each.text for each in read(moved)] == ["cad ab dc b aab dc"]


def tiers(path, **texts):
    """Each tier has one annotation, or none."""
    file = Elan.Eaf()
    file.add_linked_file("file:///old/talk.wav", "./talk.wav", "audio/x-wav")
    for name, text in texts.items():
        file.add_tier(name)
        if text:
            file.add_annotation(name, 100, 900, text)
    file.to_file(path)
    return path


@pytest.mark.parametrize(
    "texts",
    [
        {"transcript": None, "translation": "moi"},
        {"tx": None, "notes": "a dog barks"},
        {"transcription": "ngá", "transcript": "nga"},
        {"translation": "moi"},
    ],
)
def test_no_other_tier_passes_for_the_transcript(folder, texts):
    with pytest.raises(dragoman.InputError, match=r"talk\.eaf"):
        read(tiers(folder / "talk.eaf", **texts))


def test_no_transcript_passes_for_a_translation(folder):
    tiers(folder / "1.eaf", tx="ngá", translation="moi")
    tiers(folder / "2.eaf", tx="wa", translation=None)
    tiers(folder / "3.eaf", tx="mó")
    assert [each.translation for each in read(folder / "*.eaf", translated=True)] == ["moi"]
    with pytest.raises(dragoman.InputError, match=r"no \.fr\.srt file"):
        read(folder / "3.eaf", translated=True, translation=".fr.srt")


def test_plain_text_comes_first_and_a_named_tier_marks_what_to_transcribe(folder):
    tiers(folder / "old.eaf", tx="ngá", **{"tx@Ben": "wa"})
    marked = read_utterances([str(folder)], need_text=False, columns={"text": "tx"})
    assert [each.clip.end for each in marked] == [0.9, 0.9]
    (folder / "talk.txt").write_text("ngá wa")
    assert timed(read(folder)) == [(0, None, "ngá wa")]


def test_new_tiers_have_the_offset_of_the_recording_that_was_heard(folder, recogniser, cli):
    file = Elan.Eaf(tiers(folder / "talk.eaf", tx="cad ab dc b aab dc"))
    file.add_linked_file("file:///old/camera.wav", "./camera.wav", "audio/x-wav", 1000)
    file.to_file(folder / "both.eaf")
    write_audio(folder / "camera.wav", np.pad(spoken("cad ab dc b aab dc")[0], (RATE, 0)))
    starts = []
    for name in ("talk", "camera"):
        cli("align", recogniser.path, folder / f"{name}.wav", folder / "both.eaf", "-o", folder / "out.eaf")
        starts.append(Elan.Eaf(folder / "out.eaf").get_annotation_data_for_tier("transcript")[0][0])
    assert starts[0] == pytest.approx(starts[1], abs=400)
    refused = cli("align", recogniser.path, folder / "camera.wav", folder / "talk.eaf", "--format", "eaf")
    assert "talk.eaf: annotates" in refused.err


def test_a_manifest_beside_them_has_its_own_columns(folder, tmp_path):
    tiers(folder / "talk.eaf", tx="ngá", notes="a dog barks")
    (manifest := tmp_path / "story.tsv").write_text("audio\tstart\tend\ttext\nfield/talk.wav\t2\t3\twa\n")
    found = read_utterances([str(folder), str(manifest)], need_text=True, columns={"text": "tx"})
    assert [each.text for each in found] == ["ngá", "wa"]
    with pytest.raises(dragoman.InputError, match="no column 'tx'"):
        read(manifest, text="tx")
