import json
import re

import numpy as np
import pytest
from audio_helpers import RATE, spoken, write_audio
from pympi import Elan, Praat
from stored_outputs import FORMAT_1

import dragoman
from dragoman.corpora.speech.manifests import read_utterances

SAID = ["cad ab dc b", "dc dc aab cad", "b cad cad ab", "aab b dc ab", "ab ab b cad dc"]
UNSPOKEN = "dddd dbdb ddd dbbd"


@pytest.fixture
def talk(tmp_path):
    """The recording, and the times of each line's words."""
    parts, times = [], []
    for seed, text in enumerate(SAID):
        samples, own = spoken(text, seed)
        times.append(np.array(own) + sum(map(len, parts)) / RATE)
        parts += [samples, spoken("", seed, pause=0.1)[0], spoken("", seed, pause=0.1)[0]]
    return write_audio(tmp_path / "talk.wav", np.concatenate(parts)), times


def written(path, lines):
    path.write_text("\n".join(lines) + "\n")
    return path


def assert_on(segment, times):
    assert times[0, 0] - 0.25 < segment.start <= times[0, 0] + 0.03
    assert times[-1, 1] - 0.03 <= segment.end < times[-1, 1] + 0.25
    # So small a model is late with its words.
    edges = [segment.start, *(time for each in segment.words for time in (each.start, each.end)), segment.end]
    assert edges == sorted(edges) and edges[1:-1:2] == pytest.approx(times[:, 0], abs=0.65)


def test_lines_and_words_get_their_times_whatever_their_case_and_punctuation(recogniser, talk):
    lines = ["«Cád, AB» dc b!", *SAID[1:]]
    segments = dragoman.load(recogniser).align(talk[0], lines)
    assert [each.text for each in segments] == lines
    assert [each.word for each in segments[0].words] == ["«Cád,", "AB»", "dc", "b!"]
    for segment, times in zip(segments, talk[1], strict=True):
        assert_on(segment, times)
        assert segment.confidence > 0.8


def test_speech_and_lines_that_the_other_lacks(recogniser, talk):
    segments = dragoman.load(recogniser).align(talk[0], [SAID[1], UNSPOKEN, SAID[2], "* * *", SAID[4]])
    assert segments[1] == dragoman.Segment("talk-0002", UNSPOKEN) and segments[3].start is None
    for segment, line in zip(segments[::2], (1, 2, 4), strict=True):
        assert_on(segment, talk[1][line])


def test_numerals_and_unknown_letters_take_the_speech_in_their_place(recogniser, talk):
    lines = ["cad 17 dc b", "7 dc aab cad", "1984", "aab b dc жж", SAID[4]]
    segments = dragoman.load(recogniser).align(talk[0], lines)
    for line in (0, 1, 3, 4):
        assert_on(segments[line], talk[1][line])
    assert segments[2].start == pytest.approx(talk[1][2][0, 0], abs=0.2) and segments[2].confidence == 0
    assert [each.confidence > 0.5 for each in segments[0].words] == [True, False, True, True]
    assert segments[0].confidence < segments[4].confidence


def test_the_manifest_is_one_that_train_reads(recogniser, talk, tmp_path, cli):
    lines = [SAID[0], "", UNSPOKEN, f'="{SAID[1]}"\t', *SAID[2:]]
    done = cli(
        "align", recogniser.path, talk[0], written(tmp_path / "t.txt", lines), "-o", tmp_path / "m.tsv"
    )
    assert done.status == 0 and "1 of 6 lines were not found" in done.err and UNSPOKEN in done.err
    header, first, second, *_ = (tmp_path / "m.tsv").read_text().splitlines()
    assert header.split("\t") == ["id", "audio", "start", "end", "text", "confidence"]
    assert first.startswith("talk-0001\ttalk.wav\t") and '\t" =' in second
    listed = read_utterances([str(tmp_path / "m.tsv")], need_text=True)
    assert [each.text for each in listed] == [SAID[0], f'="{SAID[1]}"', *SAID[2:]]
    assert listed[2].clip[:2] == (talk[0], pytest.approx(talk[1][2][0, 0], abs=0.25))

    rows = cli("align", recogniser.path, talk[0], tmp_path / "t.txt", "--format", "jsonl").out.splitlines()
    found, lost, *_ = map(json.loads, rows)
    assert [each["word"] for each in found["words"]] == SAID[0].split()
    assert (len(rows), lost["start"], lost["end"], lost["words"]) == (6, None, None, [])


def test_subtitles_are_timed_anew_cue_for_cue(recogniser, talk, tmp_path, cli):
    texts = ["cad ab", "<i>dc b</i>", *SAID[1:]]
    cues = (f"{n}\n01:00:0{n},000 --> 01:00:0{n},500\n{text}\n" for n, text in enumerate(texts, 1))
    out = cli("align", recogniser.path, talk[0], written(tmp_path / "old.srt", cues), "--format", "srt").out
    found = re.findall(r"00:00:(\d+),(\d+) --> .*\n(.*)", out)
    assert [text for *_, text in found] == ["cad ab", "dc b", *SAID[1:]]
    assert float("{}.{}".format(*found[3])) == pytest.approx(talk[1][2][0, 0], abs=0.15)
    renamed = (tmp_path / "old.srt").rename(tmp_path / "old.txt")
    assert "old.txt:2: this is a subtitle's time" in cli("align", recogniser.path, talk[0], renamed).err


def test_tiers(recogniser, talk, tmp_path, cli):
    text, grid, first = written(tmp_path / "t.txt", SAID), tmp_path / "a.TextGrid", tmp_path / "a.eaf"
    assert cli("align", recogniser.path, talk[0], text, "-o", grid).status == 0
    assert [each[2] for each in Praat.TextGrid(grid).get_tier("transcript").intervals if each[2]] == SAID
    assert cli("align", recogniser.path, talk[0], text, "-o", first).status == 0
    assert "--column text=TIER" not in cli("align", recogniser.path, talk[0], first).err
    assert "overwritten" in cli("align", recogniser.path, talk[0], first, "-o", first).err
    cli("align", recogniser.path, talk[0], first, "--column", "text=transcript", "-o", tmp_path / "b.eaf")
    copy = Elan.Eaf(tmp_path / "b.eaf", suppress_version_warning=True)
    assert [*copy.tiers] == ["transcript", "words", "transcript-2", "words-2"]
    assert copy.get_annotation_data_for_tier("words") == copy.get_annotation_data_for_tier("words-2")


def test_what_cannot_be_aligned_is_refused_and_nothing_is_written(recogniser, talk, tmp_path, cli):
    quiet = write_audio(tmp_path / "quiet.wav", np.zeros(RATE, np.float32))
    for model, audio, lines, message in [
        (recogniser.path, talk[0], [UNSPOKEN] * 2, "do they belong together"),
        (recogniser.path, quiet, SAID, "do they belong together"),
        (recogniser.path, talk[0], ["жук"], "can spell none"),
        (recogniser.path, talk[0], [" "], "t.txt: the transcript is empty"),
        (recogniser.path, tmp_path / "none.wav", SAID, "none.wav"),
        (FORMAT_1 / "whisper", talk[0], SAID, "CTC layer"),
    ]:
        done = cli("align", model, audio, written(tmp_path / "t.txt", lines), "-o", tmp_path / "out.tsv")
        assert done.status == 2 and message in done.err and not (tmp_path / "out.tsv").exists()
