"""Translates and transcribes with Dragoman, and runs its joint search on untrained networks."""

import os
import time
from pathlib import Path

from driving import answer, equal_clips, time_translation


def translating(model, source, count, length=None, shortlist=False):
    import dragoman

    translator = dragoman.load(model, device="cpu", threads=int(os.environ["OMP_NUM_THREADS"]))

    def translate(lines):
        # Outputs that are cut to one length lose names, and protection would search for those again.
        return [
            each.text
            for each in translator.translate(
                lines, beam=5, max_length=length, shortlist=shortlist, protect=not length
            )
        ]

    return time_translation(translate, source, count)


def transcribing(model, audio, threads, precision=None, beam=None):
    import dragoman

    recogniser, start = (
        dragoman.load(model, device="cpu", threads=threads, precision=precision),
        time.perf_counter(),
    )
    words = [(each.word, each.start, each.end) for each in recogniser.transcribe(audio, beam=beam)[0].words]
    return {"seconds": time.perf_counter() - start, "words": words}


def recognising(model, files, threads, precision):
    import dragoman

    recogniser, start = (
        dragoman.load(model, device="cpu", threads=threads, precision=precision),
        time.perf_counter(),
    )
    texts = [each.text for each in recogniser.transcribe(files)]
    return {"seconds": time.perf_counter() - start, "texts": texts}


def searching(shape, lm_shape, manifest, clips, seconds, beam, steps):
    import torch

    from dragoman.config.settings import combine, read_recipe, to_recipe
    from dragoman.decoding.beam import BeamSearch
    from dragoman.decoding.ctc import CtcPrefixScorer
    from dragoman.decoding.scorers import DecoderScorer
    from dragoman.models.decoder import LanguageNetwork
    from dragoman.models.speech import JointNetwork

    def recipe(name, sizes):
        given = {f"model.{key}": value for key, value in sizes.items() if key != "vocabulary"}
        return to_recipe(combine(read_recipe(Path(name)), given))

    large, vocabulary = recipe("librispeech", shape), shape["vocabulary"]
    network = JointNetwork(large.model, large.features, vocabulary).eval()
    decoder = DecoderScorer(network, 0.6, 1.15)
    ctc = CtcPrefixScorer(eos_id=2, weight=0.4, shortlist=max(16, 3 * beam // 2))
    lms = []
    if lm_shape:
        lms = [
            DecoderScorer(
                LanguageNetwork(recipe("librispeech-lm", lm_shape).model, vocabulary).eval(), 0.6, 1.15
            )
        ]
    search = BeamSearch([*lms, decoder, ctc], bos_id=1, eos_id=2, beam=beam)
    recordings = list(torch.from_numpy(equal_clips(manifest, clips, seconds)))

    @torch.no_grad()
    def run(steps):
        start = time.perf_counter()
        encoded = network.encode_recordings(recordings)
        searching_from = time.perf_counter()
        states = [lm.start(None) for lm in lms]
        states += [decoder.start(encoded.source_for(network)), ctc.start(encoded.posteriors, encoded.lengths)]
        found = search(states, [steps] * clips, [steps] * clips)
        end = time.perf_counter()
        assert {len(each[0].tokens) for each in found} == {steps}
        return {"rate": clips * seconds / (end - start), "step": (end - searching_from) / steps}

    run(2)
    return run(steps)


if __name__ == "__main__":
    answer(recognising, translating, transcribing, searching)
