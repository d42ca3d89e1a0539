"""Generated audio for tests."""

from pathlib import Path

import numpy as np
import soundfile


def chirp(seconds=1.0, rate=16_000):
    """A rising tone that fades in and out. It is the same at every rate, and shows a shift in time."""
    time = np.arange(round(seconds * rate)) / rate
    fade = np.minimum(1, 20 * np.minimum(time, seconds - time))
    return (0.5 * fade * np.sin(2 * np.pi * (200 + 400 * time / max(seconds, 1)) * time)).astype(np.float32)


def write_audio(path, samples=None, rate=16_000, **options):
    """Write with soundfile, making the folder. Returns the path as text."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    samples = chirp(0.1, rate) if samples is None else samples
    channels = samples.shape[1] if samples.ndim == 2 else 1
    with soundfile.SoundFile(path, "w", rate, channels, **options) as file:
        # The Vorbis encoder overflows the stack on a long write.
        for start in range(0, len(samples), 2**16):
            file.write(samples[start : start + 2**16])
    return str(path)


def encode_audio(path, samples, rate, codec, **container_options):
    """Write mono audio with PyAV, in the container that the suffix names."""
    import av

    with av.open(str(path), "w", options=container_options) as container:
        stream = container.add_stream(codec, rate=rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return str(path)


def error_between(found, expected):
    """The root mean square of the difference."""
    assert len(found) == len(expected)
    return float(np.sqrt(np.mean(np.square(found - expected))))


RATE = 16_000
PITCHES = {"a": 350, "b": 800, "c": 1500, "d": 2700}
WORDS = ["ab", "cad", "b", "dc", "aab"]
# A speech run of a few seconds, with dropout and augmentation on.
SMALL_SPEECH_RUN = {
    **{"augment.concatenation": 0, "augment.warmup_steps": 0},
    **{"model.dim": 32, "model.heads": 2, "model.ffn_dim": 48, "model.encoder_layers": 1},
    **{
        "model.decoder_layers": 1,
        "model.conv_kernel": 7,
        "model.front_channels": [4, 8],
        "model.dropout": 0.1,
    },
    **{"precision": "fp32", "features.mels": 24, "batch.seconds": 8, "schedule.warmup_steps": 5},
    **{"augment.frequency_mask_bins": 2, "augment.time_mask_frames": 4, "augment.time_warp": 2},
    **{"validation.every_steps": 10, "checkpoint.every_steps": 5, "log.every_steps": 1},
}


def spoken(text, seed=0, rate=RATE, pause=0.4):
    """A language of tones, one for each letter, in faint noise. Returns the samples and each word's times."""
    random = np.random.default_rng(seed)
    lead, trail = (np.zeros(int(random.uniform(least, least + pause) * rate)) for least in (0.1, 0))
    parts, times = [lead], []
    for word in text.split():
        start = sum(map(len, parts))
        for letter in word:
            time = np.arange(int(0.12 * rate)) / rate
            parts += [0.3 * np.hanning(len(time)) * np.sin(2 * np.pi * PITCHES[letter] * time)]
        times.append((start / rate, sum(map(len, parts)) / rate))
        parts.append(np.zeros(int(0.15 * rate)))
    samples = np.concatenate([*parts, trail])
    return (samples + random.normal(0, 0.002, len(samples))).astype(np.float32), times


def sentences(count, seed):
    random = np.random.default_rng(seed)
    return [" ".join(random.choice(WORDS, random.integers(1, 4))) for _ in range(count)]


def write_speech(manifest, texts, more_rows="", pause=0.4):
    """A manifest of these sentences, with their audio in a folder beside it."""
    rows = ["id\taudio\ttext"]
    for index, text in enumerate(texts):
        name = f"{manifest.stem}/{index}.wav"
        write_audio(manifest.parent / name, spoken(text, index, pause=pause)[0])
        rows.append(f"{manifest.stem}-{index}\t{name}\t{text}")
    manifest.write_text("\n".join(rows) + "\n" + more_rows)
    return manifest


def encode_tracks(path, tracks, codec="aac", rate=RATE, video_seconds=0, **container_options):
    """A track is a dict of `parts`, each (start in seconds, mono samples), and perhaps `default`, `title`."""
    from fractions import Fraction

    import av

    with av.open(str(path), "w", options=container_options) as container:
        streams = [container.add_stream(codec, rate=rate, layout="mono") for _ in tracks]
        for stream, track in zip(streams, tracks, strict=True):
            stream.disposition = av.stream.Disposition(int(track.get("default", False)))
            stream.metadata["title"] = track.get("title", "")
        packets = []
        if video_seconds:
            video = container.add_stream("mpeg2video", rate=25, width=16, height=16)
            picture = av.VideoFrame.from_ndarray(np.zeros((24, 16), np.uint8), format="yuv420p")
            for picture.pts in range(25 * video_seconds):
                packets += video.encode(picture)
            packets += video.encode(None)
        for stream, track in zip(streams, tracks, strict=True):
            for start, samples in track["parts"]:
                stream.codec_context.open(strict=False)
                size = stream.codec_context.frame_size or 1024
                for at in range(0, len(samples), size):
                    part = np.pad(samples[at : at + size], (0, max(0, at + size - len(samples))))
                    frame = av.AudioFrame.from_ndarray(part[None], format="flt", layout="mono")
                    frame.sample_rate, frame.time_base = rate, Fraction(1, rate)
                    frame.pts = round(start * rate) + at
                    packets += stream.encode(frame)
            packets += stream.encode(None)
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return str(path)
