"""Translates with Eole's model: in Eole, and in CTranslate2."""

import os

from driving import answer, time_translation


def in_eole(model, source, count, batch, length=None):
    from eole.config.run import PredictConfig
    from eole.inference_engine import InferenceEnginePY

    lengths = {"min_length": length, "max_length": length, "max_length_ratio": 0} if length else {}
    config = PredictConfig(
        model_path=model, src=source, beam_size=5, batch_size=batch, batch_type="sents",
        compute_dtype="fp32", self_attn_backend="pytorch", **lengths,
    )  # fmt: skip
    engine = InferenceEnginePY(config)
    found = time_translation(lambda lines: [best for (best,) in engine.infer_list(lines)[2]], source, count)
    engine.terminate()
    return found


def in_ctranslate2(model, pieces, source, count, batch, kind, length=None):
    import ctranslate2
    import sentencepiece

    threads = int(os.environ["OMP_NUM_THREADS"])
    engine = ctranslate2.Translator(model, compute_type=kind, inter_threads=threads, intra_threads=1)
    tokenizer = sentencepiece.SentencePieceProcessor(pieces)

    def translate(lines):
        sources = tokenizer.encode(lines, out_type=str, num_threads=1)
        order = sorted(range(len(lines)), key=lambda index: -len(sources[index]))
        pending = []
        for start in range(0, len(order), batch):
            group = [sources[index] for index in order[start : start + batch]]
            pending += engine.translate_batch(
                group, beam_size=5, min_decoding_length=length or 1,
                max_decoding_length=length or 2 * len(group[0]) + 5, asynchronous=True,
            )  # fmt: skip
        found = dict(zip(order, pending, strict=True))
        return [tokenizer.decode(found[index].result().hypotheses[0]) for index in range(len(lines))]

    return time_translation(translate, source, count)


if __name__ == "__main__":
    answer(in_eole, in_ctranslate2)
