"""Against Eole and CTranslate2: the speed of training and of translating."""

import json
import shutil
import statistics
import sys
from functools import partial
from itertools import product

import sacrebleu
import sentencepiece

from peers import eole_training
from peers.bench import PEER_PRECISIONS, PRECISION, compare, summary

_UPDATES, _UPDATE_TOKENS = 25, 2048
# The mean translation of Multi30k, in pieces.
_LENGTH = 15
_SENTENCES = 500
# Sentences in a batch: for each peer, the quickest of 16, 32, 64 and 128.
_EOLE_BATCH, _CTRANSLATE2_BATCH = 64, 64
# Two passes over Multi30k, for the models whose exports are compared.
_EPOCHS, _EOLE_UPDATES = 2, 2000

_FOR_SPEED = {"tokens": _UPDATE_TOKENS, "dropout": 0.1, "bucket": 32_768}
_NARROW = eole_training.TUNED | _FOR_SPEED | {"layers": (4, 2)}
_WIDE = eole_training.WIDE | _FOR_SPEED


def data_flags(corpus):
    names = {"source": "train.en", "target": "train.de", "dev-source": "dev.en", "dev-target": "dev.de"}
    return [f"--{flag}={corpus / name}" for flag, name in names.items()]


def bleu(bench, texts):
    return sacrebleu.corpus_bleu(texts, [(bench.corpus / "test.de").read_text("utf-8").splitlines()]).score


def in_eole(bench, model, count, length=None):
    python, source = bench.environment("eole", eole_training.PACKAGES) / "python", bench.corpus / "test.en"
    task = {"source": source, "count": count, "batch": _EOLE_BATCH, "length": length}
    return bench.drive(python, "eole", "in_eole", model=model, **task)


def in_dragoman(bench, model, count, length=None, shortlist=False):
    task = {"source": bench.corpus / "test.en", "count": count, "length": length, "shortlist": shortlist}
    return bench.drive(sys.executable, "dragoman", "translating", model=model, **task)


def _in_ctranslate2(bench, folder, kind, count, length=None):
    python = bench.environment("eole", eole_training.PACKAGES) / "python"
    if not (converted := folder / kind).exists():
        paths = ["--model_path", folder / "model", "--output_dir", converted]
        bench.run(python, "-m", "ctranslate2.converters.eole_ct2", *paths, "--quantization", kind)
    task = {"source": bench.corpus / "test.en", "count": count, "batch": _CTRANSLATE2_BATCH, "length": length}
    return bench.drive(
        python, "eole", "in_ctranslate2", model=converted, pieces=folder / "pieces.model", kind=kind, **task
    )


def _train_theirs(bench, settings, steps):
    folder = bench.folder / f"eole-{settings['width']}"
    shutil.rmtree(folder, ignore_errors=True)
    rate, tokens = eole_training.speed(eole_training.train(bench, folder, settings, steps).log)
    return {"rate": rate, "tokens": tokens, "folder": folder}


def _shape(bench, settings):
    """Eole's architecture and pieces, in our keys."""
    return {
        "tokenizer.from": str(bench.folder / f"eole-{settings['width']}/pieces.model"),
        "model.dim": settings["width"],
        "model.ffn_dim": settings["feed_forward"],
        "model.heads": 4,
        "model.encoder_layers": settings["layers"][0],
        "model.decoder_layers": settings["layers"][1],
        "model.positions": "rotary" if settings["rotary"] else "sinusoidal",
        "model.qk_norm": settings["qk_norm"],
    }


def _train_ours_alike(bench, settings, steps, tokens):
    """With Eole's optimiser too, and so many target tokens in an update."""
    run = bench.folder / f"dragoman-{settings['width']}"
    shutil.rmtree(run, ignore_errors=True)
    alike = _shape(bench, settings) | {
        "model.dropout": settings["dropout"],
        "optimizer.name": "adamw",
        "batch.tokens": tokens,
        "batch.sort": "pool",
        "log.every_steps": 5,
        "validation.max_examples": 4,
    }
    bench.dragoman("train", *data_flags(bench.corpus), "--out", run, "--steps", steps + 1, settings=alike)
    log = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    rates = [each["tokens_per_second"] for each in log if 5 < each["step"] <= steps]
    return {"rate": statistics.harmonic_mean(rates or [0]), "folder": run}


def _flops_a_token(bench, settings, pieces):
    """Of the weights' products, forward and backward, for each target token. Attention's are left out."""
    tokenizer = sentencepiece.SentencePieceProcessor(str(pieces))
    source, target = (
        sum(len(tokens) + 1 for tokens in tokenizer.encode(file.read_text("utf-8").splitlines()))
        for file in (bench.corpus / "train.en", bench.corpus / "train.de")
    )
    width, (encoder, decoder) = settings["width"], settings["layers"]
    layer = 4 * width**2 + 2 * width * settings["feed_forward"]
    for_source = encoder * layer + decoder * 2 * width**2
    for_target = decoder * (layer + 2 * width**2) + settings["pieces"] * width
    return 6 * (for_source * source / target + for_target)


def training(bench):
    for settings in (_NARROW, _WIDE):
        _compare_training(bench, settings)


def _compare_training(bench, settings):
    latest = {}

    def theirs(precision):
        latest.update(_train_theirs(bench, settings | {"precision": precision}, _UPDATES))
        return dict(latest)

    def ours():
        before = bench.product_rate()
        found = _train_ours_alike(bench, settings, _UPDATES, latest["tokens"])
        return found | {"products": (before + bench.product_rate()) / 2}

    peers = {f"Eole, {precision}": partial(theirs, precision) for precision in PEER_PRECISIONS}
    found = bench.in_turn(peers | {"Dragoman": ours})
    ours = found.pop("Dragoman")
    for name, theirs in found.items():
        compare(f"Training at width {settings['width']}, target tokens a second", name, ours, theirs, "rate")
    flops = _flops_a_token(bench, settings, latest["folder"] / "pieces.model")
    reached, products = [each["rate"] * flops / 1e9 for each in ours], [each["products"] for each in ours]
    shares = [own / most for own, most in zip(reached, products, strict=True)]
    print(
        f"| The same, GFLOP/s | A matrix product, {PRECISION} |",
        *(f"{summary(each)} |" for each in (reached, products, shares)),
    )


def translating(bench):
    """The output's length is fixed, so the peers' weights do not matter. Ours do, for the shortlist."""
    theirs = _train_theirs(bench, _WIDE, 10)["folder"]
    run, ours = bench.folder / "wide", bench.folder / "wide-fixed-length"
    if not ours.exists():
        shape = _shape(bench, _WIDE) | {"validation.tuning_tokens": 0}
        bench.dragoman("train", *data_flags(bench.corpus), "--out", run, "--epochs", 1, settings=shape)
        config = json.loads((shutil.copytree(run / "model", ours) / "config.json").read_text())
        config["search"]["min_length"] = _LENGTH
        (ours / "config.json").write_text(json.dumps(config))
    sides = {
        "in PyTorch": partial(in_dragoman, bench, ours, _SENTENCES, _LENGTH),
        "with --shortlist": partial(in_dragoman, bench, ours, _SENTENCES, _LENGTH, True),
        "Eole": partial(in_eole, bench, theirs / "model", _SENTENCES, _LENGTH),
        "CTranslate2 fp32": partial(_in_ctranslate2, bench, theirs, "float32", _SENTENCES, _LENGTH),
    }
    found = bench.in_turn(sides)
    for way, peer in product(list(sides)[:2], list(sides)[2:]):
        compare(f"Translation {way}, sentences a second", peer, found[way], found[peer], "rate")
    texts = (in_dragoman(bench, run, None, shortlist=each)["texts"] for each in (True, False))
    compare(
        "BLEU with --shortlist",
        "Dragoman without",
        *([{"bleu": bleu(bench, each)}] for each in texts),
        "bleu",
    )


def exported(bench):
    """The two models are trained once, and kept."""
    theirs, run, ours = (bench.folder / name for name in ("eole-trained", "trained", "trained-int8"))
    if not (theirs / "model/config.json").exists():
        eole_training.train(bench, theirs, eole_training.WIDE, _EOLE_UPDATES)
    if not ours.exists():
        bench.dragoman("train", *data_flags(bench.corpus), "--out", run, "--epochs", _EPOCHS)
        bench.run(
            sys.executable, "-m", "dragoman", "export", run, "--format=ctranslate2", "--int8", "--out", ours
        )
    sides = {
        "Dragoman": partial(in_dragoman, bench, ours, None),
        "CTranslate2": partial(_in_ctranslate2, bench, theirs, "int8", None),
    }
    found, peer = bench.in_turn(sides).values(), "Eole's wide model in CTranslate2 int8"
    compare("The default model in int8, sentences a second", peer, *found, "rate")
    compare("Its BLEU", peer, *([{"bleu": bleu(bench, side[0]["texts"])}] for side in found), "bleu")
