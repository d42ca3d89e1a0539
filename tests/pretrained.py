"""Models saved by `transformers`: small random ones with the real tokenizer classes, and real ones."""

import io
import json
from functools import cache

import pytest
import sentencepiece
import torch

from dragoman.corpora.text.toy import toy_corpus

PAIRS = toy_corpus(300, seed=5)
SOURCES, TARGETS = (list(side) for side in zip(*PAIRS, strict=True))
SHAPE = {
    **{"d_model": 16, "encoder_layers": 2, "decoder_layers": 2, "max_position_embeddings": 96},
    **{
        "encoder_attention_heads": 2,
        "decoder_attention_heads": 2,
        "encoder_ffn_dim": 24,
        "decoder_ffn_dim": 24,
    },
}
WHISPER_MARKS = [
    "startoftranscript",
    "en",
    "de",
    "translate",
    "transcribe",
    "nospeech",
    "notimestamps",
    "0.00",
]


def transformers():
    return pytest.importorskip("transformers")


@cache
def published(hub_id):
    """The folder of a real model. The test is skipped where the hub cannot be reached."""
    hub = pytest.importorskip("huggingface_hub")
    try:
        return hub.snapshot_download(
            hub_id, allow_patterns=["*.json", "*.txt", "*.model", "model.safetensors"]
        )
    except Exception as error:
        pytest.skip(f"{hub_id} cannot be downloaded: {type(error).__name__}")


def _pieces(path, texts, **options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.Train(
        sentence_iterator=iter(texts), model_writer=model, vocab_size=120, minloglevel=2, **options
    )
    path.write_bytes(model.getvalue())
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return [processor.IdToPiece(index) for index in range(3, 120)]


def _table(path, pieces):
    path.write_text(json.dumps({piece: index for index, piece in enumerate(dict.fromkeys(pieces))}))
    return str(path)


def _merges(marks, byte_level):
    import tokenizers

    cutters = tokenizers.pre_tokenizers
    built = tokenizers.Tokenizer(tokenizers.models.BPE())
    built.pre_tokenizer = cutters.ByteLevel(add_prefix_space=False) if byte_level else cutters.Metaspace()
    alphabet = cutters.ByteLevel.alphabet() if byte_level else []
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=350, special_tokens=marks, initial_alphabet=alphabet, show_progress=False
    )
    built.train_from_iterator(SOURCES + TARGETS, trainer)
    model = json.loads(built.to_str())["model"]
    return {"vocab": model["vocab"], "merges": list(map(tuple, model["merges"]))}


def _marian(work, tags=(), separate=False):
    hf = transformers()
    source, target = _pieces(work / "s.spm", SOURCES), _pieces(work / "t.spm", TARGETS)
    first = ["</s>", "<unk>", "<pad>"]
    tokenizer = hf.MarianTokenizer(
        str(work / "s.spm"), str(work / "t.spm"),
        _table(work / "v.json", [*first, *tags, *source[::-1], *([] if separate else target)]),
        _table(work / "w.json", [*first, *target, "x1", "x2"]) if separate else None,
        source_lang="en", target_lang="gem" if tags else "de", separate_vocabs=separate,
    )  # fmt: skip
    sizes = {"vocab_size": len(tokenizer.encoder), "share_encoder_decoder_embeddings": not separate}
    sizes |= {"decoder_vocab_size": len(tokenizer.decoder)}
    marks = {"pad_token_id": 2, "decoder_start_token_id": 2, "eos_token_id": 0, "forced_eos_token_id": None}
    config = hf.MarianConfig(**SHAPE, **sizes, **marks, scale_embedding=True, activation_function="swish")
    return hf.MarianMTModel(config), tokenizer


def _m2m(work, nllb=False):
    hf, first = transformers(), ["<s>", "<pad>", "</s>", "<unk>"]
    if nllb:
        tokenizer = hf.NllbTokenizer(
            **_merges(first, byte_level=False), src_lang="eng_Latn", tgt_lang="deu_Latn"
        )
    else:
        table = _table(work / "v.json", first + _pieces(work / "s.spm", SOURCES + TARGETS)[::-1])
        tokenizer = hf.M2M100Tokenizer(table, str(work / "s.spm"), src_lang="en", tgt_lang="de")
    size = max(tokenizer.get_vocab().values()) + (9 if nllb else 109)
    return hf.M2M100ForConditionalGeneration(hf.M2M100Config(**SHAPE, vocab_size=size)), tokenizer


def _bart(work):
    hf = transformers()
    tokenizer = hf.BartTokenizer(**_merges(["<s>", "<pad>", "</s>", "<unk>", "<mask>"], byte_level=True))
    model = hf.BartForConditionalGeneration(hf.BartConfig(**SHAPE, vocab_size=len(tokenizer)))
    model.generation_config.update(forced_bos_token_id=0, no_repeat_ngram_size=2, min_length=8, max_length=20)
    return model, tokenizer


def _t5(work, **settings):
    hf = transformers()
    pieces = _pieces(work / "s.spm", [*SOURCES, *TARGETS, *["translate English to German: French"] * 9])
    scored = [(piece, -1 - index / 9) for index, piece in enumerate(pieces)]
    tokenizer = hf.T5Tokenizer([("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *scored], extra_ids=0)
    config = hf.T5Config(
        vocab_size=128, d_model=16, d_kv=6, num_heads=2, d_ff=24, num_layers=2, decoder_start_token_id=0,
        task_specific_params={"translation_en_to_de": {}, "translation_en_to_fr": {}}, **settings,
    )  # fmt: skip
    return hf.T5ForConditionalGeneration(config), tokenizer


def _whisper(work):
    hf = transformers()
    tokenizer = hf.WhisperTokenizer(**_merges([], byte_level=True))
    tokenizer.add_tokens([f"<|{name}|>" for name in WHISPER_MARKS], special_tokens=True)
    end, start = tokenizer.convert_tokens_to_ids(["<|endoftext|>", "<|startoftranscript|>"])
    shape = {key: value for key, value in SHAPE.items() if key != "max_position_embeddings"}
    config = hf.WhisperConfig(
        **shape, vocab_size=len(tokenizer), num_mel_bins=24,
        max_source_positions=200, max_target_positions=48,
        decoder_start_token_id=start, eos_token_id=end, bos_token_id=end, pad_token_id=end,
        begin_suppress_tokens=[end], suppress_tokens=[tokenizer.convert_tokens_to_ids("d")],
    )  # fmt: skip
    model = hf.WhisperForConditionalGeneration(config)
    model.generation_config.is_multilingual, model.generation_config._from_model_config = True, False
    return model, hf.WhisperProcessor(hf.WhisperFeatureExtractor(24, chunk_length=4), tokenizer)


def _parakeet(work, **settings):
    hf = transformers()
    import tokenizers

    built = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>"))
    built.pre_tokenizer, built.decoder = (
        tokenizers.pre_tokenizers.Metaspace(),
        tokenizers.decoders.Metaspace(),
    )
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=12, special_tokens=["<unk>"], show_progress=False)
    built.train_from_iterator(["ab cad b dc aab"], trainer)
    tokenizer = hf.ParakeetTokenizer(tokenizer_object=built, unk_token="<unk>", pad_token="<pad>")
    encoder = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 2, "intermediate_size": 24}
    encoder |= {"num_mel_bins": 24, "subsampling_conv_channels": 6, "dropout": 0.0, **settings}
    config = hf.ParakeetCTCConfig(
        encoder_config=encoder, vocab_size=len(tokenizer), pad_token_id=len(tokenizer) - 1
    )
    return hf.ParakeetForCTC(config), hf.ParakeetProcessor(hf.ParakeetFeatureExtractor(24), tokenizer)


LETTERS = ["<pad>", "<s>", "</s>", "<unk>", "|", *"ABCD'"]
XLS_R = {"do_stable_layer_norm": True, "feat_extract_norm": "layer", "conv_bias": True}


def _wav2vec2(work, pieces=LETTERS, headless=False, tokenizer=None, **settings):
    hf = transformers()
    tokenizer = hf.Wav2Vec2CTCTokenizer(_table(work / "v.json", pieces), **(tokenizer or {}))
    config = hf.Wav2Vec2Config(
        vocab_size=len(tokenizer), pad_token_id=tokenizer.pad_token_id, conv_dim=[24] * 7, hidden_size=16,
        num_attention_heads=2, num_hidden_layers=2, intermediate_size=24, hidden_dropout=0.0,
        num_conv_pos_embeddings=8, num_conv_pos_embedding_groups=4, **settings,
    )  # fmt: skip
    if headless:
        return hf.Wav2Vec2ForPreTraining(config), hf.Wav2Vec2FeatureExtractor()
    return hf.Wav2Vec2ForCTC(config), hf.Wav2Vec2Processor(hf.Wav2Vec2FeatureExtractor(), tokenizer)


RECOGNISERS = {
    "wav2vec2": _wav2vec2,
    # As the usual fine-tuning script leaves it: the blank comes late, and two tokens are added after it.
    "xls-r": lambda work: _wav2vec2(
        work,
        [*"|abcdé", "cd", "[UNK]", "[PAD]"],
        tokenizer={"unk_token": "[UNK]", "pad_token": "[PAD]"},
        **XLS_R,
    ),
    "xls-r without a head": lambda work: _wav2vec2(work, headless=True, **XLS_R),
    "mms": lambda work: _wav2vec2(work, adapter_attn_dim=4, **XLS_R),
    "whisper": _whisper,
    "parakeet": _parakeet,
    "parakeet without biases": lambda work: _parakeet(
        work, attention_bias=False, convolution_bias=False, scale_input=False, subsampling_factor=4
    ),
}
TRANSLATORS = {
    "marian": _marian,
    "marian with tags": lambda work: _marian(work, tags=[">>deu<<", ">>nld<<"]),
    "marian with two tables": lambda work: _marian(work, separate=True),
    "m2m100": _m2m,
    "nllb": lambda work: _m2m(work, nllb=True),
    "bart": _bart,
    "t5": _t5,
    "flan": lambda work: _t5(work, feed_forward_proj="gated-gelu", tie_word_embeddings=False),
}


def save_random(name, folder, **options):
    """Returns the model and its tokenizer. Every weight is random, the biases and gains too."""
    (work := folder / "work").mkdir(parents=True)
    torch.manual_seed(0)
    model, tokenizer = (TRANSLATORS | RECOGNISERS)[name](work)
    for key, weight in [*model.named_parameters(), *model.named_buffers()]:
        if key.endswith("running_var"):
            weight.uniform_(0.5, 2)
        elif weight.is_floating_point() and ("positions" not in key or name in ("bart", "whisper")):
            # With large biases or embeddings, a model would write one token over and over.
            deviation = 0.4 if weight.shape[1:] and len(weight) < 100 and "bias" not in key else 0.1
            weight.detach().normal_(float("norm.weight" in key), deviation)
    if name == "bart":
        # Its first token is forced, so `transformers` cannot be told to suppress it afterwards.
        model.final_logits_bias[0, 0] = -10
    model.save_pretrained(folder, **options)
    tokenizer.save_pretrained(folder)
    return model.eval(), tokenizer
