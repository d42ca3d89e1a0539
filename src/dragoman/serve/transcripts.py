"""A transcript in each of the forms that OpenAI's clients ask for."""

from __future__ import annotations

import json
import math
import zlib
from collections.abc import Collection, Iterator
from statistics import fmean
from typing import TYPE_CHECKING, Any

from fastapi.responses import JSONResponse, PlainTextResponse, Response

from dragoman.documents.subtitles import srt, vtt
from dragoman.text.sentences import split_sentences

if TYPE_CHECKING:
    from dragoman import Transcript, Word

_PAUSE_SECONDS = 0.8
_LONGEST_SEGMENT_SECONDS = 30
_LEAST_CONFIDENCE = 1e-4  # confidences are rounded to this


def plain(transcript: Transcript, form: str) -> Response:
    if form == "json":
        return JSONResponse({"text": transcript.text})
    if form == "text":
        return PlainTextResponse(transcript.text + "\n")
    spaced = 2 * len(transcript.text.split()) > len(transcript.words)
    if form == "srt":
        return PlainTextResponse("".join(srt(transcript.words, spaced)))
    return Response("".join(vtt(transcript.words, spaced)), media_type="text/vtt")


def verbose(transcript: Transcript, language: str, granularities: Collection[str]) -> Response:
    answer: dict[str, Any] = {
        "task": "transcribe",
        "language": language,
        "duration": round(transcript.seconds, 3),
        "text": transcript.text,
    }
    if "segment" in granularities:
        answer["segments"] = [_segment(number, *each) for number, each in enumerate(_phrases(transcript))]
    if "word" in granularities:
        answer["words"] = list(map(described, transcript.words))
    return JSONResponse(answer)


def events(transcript: Transcript) -> Response:
    """For a client that asks for a stream. The whole text is its one step."""
    sent = [
        {"type": "transcript.text.delta", "delta": transcript.text},
        {"type": "transcript.text.done", "text": transcript.text},
    ]
    return Response("".join(f"data: {json.dumps(each)}\n\n" for each in sent), media_type="text/event-stream")


def described(word: Word) -> dict[str, Any]:
    return {"word": word.word, "start": word.start, "end": word.end, "confidence": word.confidence}


def _phrases(transcript: Transcript) -> Iterator[tuple[str, list[Word]]]:
    """Cut at pauses and at the ends of sentences. The texts join up to the transcript, spaces included."""
    text, words = transcript.text, transcript.words
    held, start, end = [], 0, 0
    for word, following in zip(words, [*words[1:], None], strict=False):
        held.append(word)
        if (found := text.find(word.word, end)) >= 0:
            end = found + len(word.word)
        if following is None:
            yield text[start:], held
        elif (
            following.start - word.end >= _PAUSE_SECONDS
            or following.end - held[0].start > _LONGEST_SEGMENT_SECONDS
            or split_sentences(f"{word.word} {following.word}")[0] == word.word
        ):
            yield text[start:end], held
            held, start = [], end


def _segment(number: int, text: str, words: list[Word]) -> dict[str, Any]:
    return {
        "id": number,
        "start": words[0].start,
        "end": words[-1].end,
        "text": text,
        "avg_logprob": round(fmean(math.log(max(each.confidence, _LEAST_CONFIDENCE)) for each in words), 4),
        "compression_ratio": round(len(text.encode()) / len(zlib.compress(text.encode())), 4),
        # Typed clients require these, which describe Whisper's own decoding.
        **{"seek": 0, "tokens": [], "temperature": 0.0, "no_speech_prob": 0.0},
    }
