"""Eole's settings, and training it from raw text."""

import json
import re
import statistics

import sentencepiece

PACKAGES = ("eole==0.6.4", "aiohttp")

# The quickest to learn, by Multi30k's development set.
TUNED = {
    "width": 128, "feed_forward": 384, "layers": (2, 2), "pieces": 4000, "rotary": True, "qk_norm": True,
    "deviation": 0.04, "rate": 0.002, "warmup": 300, "tokens": 512, "dropout": 0.0, "bucket": 2048,
    "precision": "fp32", "start": "normal",
}  # fmt: skip
# CTranslate2's converter takes neither rotary positions nor QK-norm.
WIDE = TUNED | {
    "width": 256, "feed_forward": 1024, "layers": (3, 3), "pieces": 8000, "rotary": False, "qk_norm": False,
    "deviation": 0.03, "rate": 0.0015, "warmup": 150,
}  # fmt: skip


def learn_pieces(folder, corpus, count):
    """Eole's own learner crashes, and listing the pieces here saves it a pass over the corpus."""
    folder.mkdir(parents=True, exist_ok=True)
    sentencepiece.SentencePieceTrainer.Train(
        input=[corpus / "train.en", corpus / "train.de"], model_prefix=folder / "pieces", model_type="bpe",
        vocab_size=count, character_coverage=1.0, num_threads=1, minloglevel=2,
    )  # fmt: skip
    pieces = [line.split("\t")[0] for line in (folder / "pieces.vocab").read_text("utf-8").splitlines()]
    (folder / "vocabulary").write_text("".join(f"{piece}\t1\n" for piece in pieces[3:]), "utf-8")


def configuration(folder, corpus, settings, steps):
    width, pieces = settings["width"], str(folder / "pieces.model")
    positions = {"position_encoding_type": "Rotary" if settings["rotary"] else "SinusoidalInterleaved"}
    stack = {"hidden_size": width, "heads": 4, "transformer_ff": settings["feed_forward"], **positions}
    rotary = {"rope_config": {"rotary_theta": 1000}} if settings["rotary"] else {}
    stack |= rotary
    if settings["qk_norm"]:
        stack |= {"query_norm": True, "key_norm": True, "head_dim": width // 4}
    return {
        "seed": 1,
        "report_every": 5,
        "src_vocab": str(folder / "vocabulary"),
        "share_vocab": True,
        "vocab_size_multiple": 8,
        "data": {"corpus": {"path_src": str(corpus / "train.en"), "path_tgt": str(corpus / "train.de")}},
        "transforms": ["sentencepiece"],
        "transforms_configs": {"sentencepiece": {"src_subword_model": pieces, "tgt_subword_model": pieces}},
        "model": {
            "architecture": "transformer",
            "hidden_size": width,
            "share_embeddings": True,
            "share_decoder_embeddings": True,
            "generator_bias": False,
            **rotary,
            "embeddings": {"word_vec_size": width, "normalize": settings["rotary"], **positions},
            "encoder": {"encoder_type": "transformer", "layers": settings["layers"][0], **stack},
            "decoder": {"decoder_type": "transformer", "layers": settings["layers"][1], **stack},
        },
        "training": {
            "model_path": str(folder / "model"),
            "train_steps": steps,
            "save_checkpoint_steps": steps,
            "compute_dtype": settings["precision"],
            "self_attn_backend": "pytorch",
            "log_attention_entropy": False,
            "num_workers": 0,
            "bucket_size": settings["bucket"],
            "batch_type": "tokens",
            "batch_size": settings["tokens"],
            "normalization": "tokens",
            "param_init_method": settings["start"],
            "param_init": settings["deviation"] if settings["start"] == "normal" else 0.0,
            "optim": "adamw",
            "adam_beta2": 0.98,
            "weight_decay": 0.01,
            "learning_rate": settings["rate"],
            "decay_method": "cosine",
            "warmup_steps": min(settings["warmup"], steps // 2),
            "max_grad_norm": 1,
            "label_smoothing": 0.1,
            "dropout": [settings["dropout"]],
            "attention_dropout": [0.0],
        },
    }


def train(bench, folder, settings, steps):
    """Leaves the model in `folder/model`, and returns the finished process."""
    learn_pieces(folder, bench.corpus, settings["pieces"])
    file = folder / "train.yaml"
    file.write_text(json.dumps(configuration(folder, bench.corpus, settings, steps), indent=2))
    return bench.run(bench.environment("eole", PACKAGES) / "eole", "train", "--config", file)


def speed(log):
    """Target tokens a second, and for each update, from the reports after the first."""
    reports = re.findall(r"bsz: *\d+/ *(\d+)/ *\d+; *\d+/ *(\d+) tok/s", log)[1:]
    sizes, rates = ([int(report[column]) for report in reports] for column in (0, 1))
    return statistics.harmonic_mean(rates, sizes), round(statistics.mean(sizes))
