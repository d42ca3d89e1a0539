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
