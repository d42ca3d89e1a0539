"""What is asked of each stored model. `fixtures/format-1/outputs.json` holds the release's answers."""

import dataclasses
from pathlib import Path

import numpy as np
import soundfile

import dragoman

FORMAT_1 = Path(__file__).parent / "fixtures/format-1"
ENGLISH = ["The woman buys a red lamp.", "We need the old car because he sells the ball.", "I draw a hat."]
GERMAN = ["Die Frau kauft eine rote Lampe.", "Wir brauchen den Ball."]
# In the language of tones. The last is longer than any that the models have heard, so it is cut at pauses.
RECORDINGS = [FORMAT_1 / f"recordings/{name}.flac" for name in ("one", "two", "long")]
# The stored Whisper takes tones with a whistle in them for German, which it writes in capitals.
WHISTLED = FORMAT_1 / "recordings/whistled.flac"
EN_DE = {"source_lang": "en", "target_lang": "de"}
DE_EN = {"source_lang": "de", "target_lang": "en"}


def load(name):
    return dragoman.load(FORMAT_1 / name, device="cpu", threads=1)


def translated(name, texts=ENGLISH, **options):
    return load(name).translate(texts, **options)


def transcribed(name, audio=RECORDINGS, **options):
    return load(name).transcribe(audio, **options)


def typed(stream):
    text = " ".join(ENGLISH[:2])
    return [*(stream.push(text[start : start + 7]) for start in range(0, len(text), 7)), stream.finish()]


def heard(stream, recording=RECORDINGS[1]):
    samples, _ = soundfile.read(recording, dtype="float32")
    return [*map(stream.push, np.array_split(samples, 7)), stream.finish()]


def described(name):
    model = load(name)
    names = ("task", "source_lang", "target_lang", "directions", "sample_rate")
    return {name: getattr(model, name) for name in names if hasattr(model, name)}


CASES = {
    "translator: description": lambda: described("model"),
    "translator: n-best": lambda: translated("model", n_best=3),
    "translator: greedy and cut": lambda: translated("model", beam=1, max_length=4),
    "translator: wait-k": lambda: translated("model", ENGLISH[0], wait_k=3),
    "translator: fused": lambda: translated("model", lm=load("language-model"), lm_weight=0.3),
    "streaming translator: n-best": lambda: translated("streaming-translator", n_best=2),
    "streaming translator: wait-k": lambda: translated("streaming-translator", wait_k=2),
    "streaming translator: stream": lambda: typed(load("streaming-translator").stream(3)),
    "words: n-best": lambda: translated("words", [*ENGLISH, "The queen buys a zebra."], n_best=2),
    "words: stream": lambda: typed(load("words").stream(3)),
    "language model: description": lambda: described("language-model"),
    "language model: perplexity": lambda: [
        load("language-model").perplexity(each) for each in (GERMAN, ENGLISH)
    ],
    "recogniser: description": lambda: described("recogniser"),
    "recogniser: n-best": lambda: transcribed("recogniser", n_best=2),
    "recogniser: CTC alone": lambda: transcribed("recogniser", ctc_weight=1, beam=1),
    "recogniser: decoder alone": lambda: transcribed("recogniser", RECORDINGS[:2], ctc_weight=0),
    "recogniser: fused": lambda: transcribed("recogniser", lm=load("speech-language-model")),
    "recogniser: chunks": lambda: transcribed("recogniser", RECORDINGS[:2], chunk_ms=320),
    "streaming recogniser: whole": lambda: transcribed("streaming-recogniser"),
    "streaming recogniser: chunks": lambda: transcribed("streaming-recogniser", chunk_ms=160),
    "streaming recogniser: stream": lambda: heard(load("streaming-recogniser").stream(240)),
    "NLLB: directions": lambda: len(load("nllb").directions),
    "NLLB: into German": lambda: translated("nllb", n_best=2, **EN_DE),
    "NLLB: into English": lambda: translated("nllb", GERMAN, **DE_EN),
    "Marian: description": lambda: described("marian"),
    "Marian: with a tag": lambda: translated("marian", target_lang="de"),
    "T5: description": lambda: described("t5"),
    "T5: with a prefix": lambda: translated("t5", **EN_DE),
    "Whisper: description": lambda: described("whisper"),
    "Whisper: language detected": lambda: transcribed("whisper", [*RECORDINGS, WHISTLED]),
    "Whisper: language given": lambda: transcribed("whisper", WHISTLED, source_lang="en", n_best=2),
    "Whisper: translating": lambda: transcribed("whisper", WHISTLED, **DE_EN),
    "Whisper: stream": lambda: heard(load("whisper").stream(320), WHISTLED),
    "CTranslate2: description": lambda: described("ctranslate2"),
    "CTranslate2: n-best": lambda: translated("ctranslate2", n_best=2),
    "CTranslate2: with prompts": lambda: translated("ctranslate2-nllb", GERMAN, beam=1, **DE_EN),
    "ONNX: description": lambda: described("onnx"),
    "ONNX: whole": lambda: transcribed("onnx"),
    "ONNX: n-best": lambda: transcribed("onnx", RECORDINGS[:2], beam=3, n_best=2),
    "ONNX: chunks": lambda: transcribed("onnx", chunk_ms=160),
    "ONNX: stream": lambda: heard(load("onnx").stream(240)),
    # Processors differ too much in 8 bits for the scores to be compared.
    "ONNX: int8": lambda: [each.text for each in transcribed("onnx-int8", RECORDINGS[:2])],
    "ONNX: int8 chunks": lambda: [
        each.text for each in transcribed("onnx-int8", RECORDINGS[:2], chunk_ms=160)
    ],
}


def as_json(value):
    if dataclasses.is_dataclass(value):
        return {field.name: as_json(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: as_json(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(each) for each in value]
    if isinstance(value, str):
        # A recording's id is its path.
        return value.removeprefix(f"{FORMAT_1}/")
    return round(value, 6) if isinstance(value, float) else value
