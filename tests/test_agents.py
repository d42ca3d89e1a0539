"""SimulEval must measure what Dragoman's own streams give."""

import pytest
import soundfile
import soxr
from simuleval_standin import build, import_agents, simulate
from stored_outputs import ENGLISH, FORMAT_1, RECORDINGS, heard, load

agents = import_agents()
TRANSLATOR, RECOGNISER = FORMAT_1 / "streaming-translator", FORMAT_1 / "streaming-recogniser"
SAMPLES, RATE = soundfile.read(RECORDINGS[1], dtype="float32")


@pytest.mark.parametrize(
    ("flags", "options"),
    [(["--wait-k", 2], {"wait_k": 2}), (["--wait-k", 5, "--beam", 1], {"wait_k": 5, "beam": 1})],
)
def test_the_text_agent_has_the_text_and_delays_of_wait_k_for_each_sentence(flags, options):
    agent = build(agents.TextAgent, "--model", TRANSLATOR, *flags)
    for source, expected in zip(ENGLISH, load(TRANSLATOR).translate(ENGLISH, **options), strict=True):
        assert simulate(agent, source.split()) == (expected.text, list(expected.delays))


def test_the_text_agent_joins_chinese_characters():
    agent = build(agents.TextAgent, "--model", TRANSLATOR, "--wait-k", 9)
    joined, spaced = load(TRANSLATOR).translate(["I buy 一顶帽子", "I buy 一 顶 帽 子"], wait_k=9)
    assert simulate(agent, ["I", "buy", *"一顶帽子"])[0] == joined.text != spaced.text


@pytest.mark.parametrize("rate", [8000, 16_000, 44_100])
def test_the_speech_agent_takes_any_rate(rate):
    agent = build(agents.SpeechAgent, "--model", RECOGNISER)
    assert simulate(agent, soxr.resample(SAMPLES, RATE, rate).tolist(), rate // 10, rate)[0] == "dc b aab"


@pytest.mark.parametrize("chunk_ms", [160, 480])
def test_the_speech_agent_has_the_delays_of_its_chunks_for_each_recording(chunk_ms):
    agent, model = build(agents.SpeechAgent, "--model", RECOGNISER, "--chunk-ms", chunk_ms), load(RECOGNISER)
    rate = model.sample_rate
    for recording in RECORDINGS:
        samples = soxr.resample(soundfile.read(recording, dtype="float32")[0], RATE, rate)
        (expected,) = model.transcribe(samples, sample_rate=rate, chunk_ms=chunk_ms)
        text, delays = simulate(agent, samples.tolist(), rate * chunk_ms // 1000, rate)
        assert text == expected.text
        assert [1000 * delay / rate for delay in delays] == pytest.approx(expected.delays)


def test_the_speech_agent_translates_what_it_hears():
    agent = build(agents.SpeechAgent, "--model", RECOGNISER, "--translator", TRANSLATOR, "--wait-k", 1)
    updates = heard(load(RECOGNISER).stream().into(load(TRANSLATOR).stream(1)))
    expected = "".join(update.committed for update in updates)
    assert simulate(agent, SAMPLES.tolist(), 5120, RATE)[0] == expected
    assert expected not in ("", "dc b aab")


def test_an_empty_source_finishes_with_no_text():
    assert simulate(build(agents.TextAgent, "--model", TRANSLATOR), []) == ("", [])
    assert simulate(build(agents.SpeechAgent, "--model", RECOGNISER), []) == ("", [])
