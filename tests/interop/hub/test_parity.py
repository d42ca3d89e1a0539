"""Imported models against `transformers`."""

import os

import pytest
import torch
from audio_helpers import RATE, spoken
from helpers import DATA
from pretrained import SOURCES, TARGETS, TRANSLATORS, published, save_random, transformers

import dragoman
from dragoman.audio.decoding import Clip, read_audio
from dragoman.batches.batch import Batch, pad

# What `transformers` must be given by hand: text before the source, and the target's tag.
BY_HAND = {
    "marian with tags": (">>deu<< ", None),
    "m2m100": ("", "__de__"),
    "nllb": ("", "deu_Latn"),
    "bart": ("", "<s>"),
    **dict.fromkeys(["t5", "flan"], ("translate English to German: ", None)),
}
SENTENCES = ["A man in a blue shirt is standing on a ladder.", "Two dogs play.", "Où est le café, Zoë?"]
ARTICLE = (
    "The city council voted on Tuesday to rebuild the old harbour bridge, which has been closed since a ship "
    "struck it last winter. Engineers said that the work would take two years and cost 40 million dollars. "
    "Shop owners on the island welcomed the news, as many have lost half of their customers. A ferry will "
    "keep running until the bridge reopens, the mayor said."
)
AN4 = DATA / "an4/audio"


def assert_same_logits(ours, theirs, tokenizer, kind, sources, targets):
    before, tag = BY_HAND.get(kind, ("", None))
    stored = ours._model.with_languages("en", "de")
    source, target = stored.tokenizers.source, stored.tokenizers.target
    tags = [tokenizer.convert_tokens_to_ids(tag)] if tag else []
    inputs = tokenizer([before + text for text in sources], return_tensors="pt", padding=True)
    labels = target.encode(targets)
    assert [[*tags, *each, target.eos_id] for each in labels] == tokenizer(text_target=targets).input_ids
    assert [target.decode(each) for each in labels] == targets

    batch = Batch(
        None, *pad(source.encode(sources), None, source.eos_id), *pad(labels, target.bos_id, target.eos_id)
    )
    fed, _ = pad([tags + each for each in labels], theirs.config.decoder_start_token_id, target.eos_id)
    with torch.no_grad():
        expected = theirs(**inputs, decoder_input_ids=fed[:, :-1]).logits[:, len(tags) :]
        state = stored.network.start(stored.encode(batch.source, batch.source_lengths))
        found = torch.cat(
            [stored.network.advance(part, state) for part in batch.target[:, :-1].split(3, 1)], 1
        )
        loss = stored.network(batch, 0.1).total
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)
    real = torch.arange(found.shape[1]) < batch.target_lengths[:, None]
    smoothed = torch.nn.functional.cross_entropy(
        expected[real], batch.target[:, 1:][real], label_smoothing=0.1, reduction="sum"
    )
    assert loss.item() == pytest.approx(smoothed.item(), rel=1e-4)


def assert_same_greedy_output(ours, theirs, tokenizer, kind, sources, most=None):
    before, tag = BY_HAND.get(kind, ("", None))
    options = {"forced_bos_token_id": tokenizer.convert_tokens_to_ids(tag)} if tag else {}
    if most:
        options |= {"max_new_tokens": most + bool(tag), "forced_eos_token_id": None}
    # Unlike a trained model, a random one would write marks.
    banned = [token for token in ours._model.banned_ids if token != options.get("forced_bos_token_id")]
    expected = []
    for text in sources:
        inputs = tokenizer(before + text, return_tensors="pt")
        (ids,) = theirs.generate(**inputs, num_beams=1, suppress_tokens=banned, **options)
        expected.append(tokenizer.decode(ids[1 + bool(tag) :], skip_special_tokens=True))
    found = ours.translate(
        sources, source_lang="en", target_lang="de", beam=1, max_length=most, protect=False
    )
    assert [each.text.split() for each in found] == [each.split() for each in expected]


@pytest.mark.parametrize("kind", TRANSLATORS)
def test_small_random_models(kind, tmp_path):
    theirs, tokenizer = save_random(kind, tmp_path)
    ours = dragoman.load(tmp_path)
    assert_same_logits(ours, theirs, tokenizer, kind, SOURCES[:4], TARGETS[:4])
    assert_same_greedy_output(ours, theirs, tokenizer, kind, SOURCES[:4], None if kind == "bart" else 12)


@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small", "facebook/bart-large-cnn"])
def test_real_translators(name):
    kind = "bart" if "bart" in name else "t5"
    if kind == "bart" and not os.environ.get("DRAGOMAN_TEST_LARGE"):
        pytest.skip("downloads 1.6 GB; set DRAGOMAN_TEST_LARGE=1")
    folder, hf = published(name), transformers()
    theirs, tokenizer = (
        hf.AutoModelForSeq2SeqLM.from_pretrained(folder),
        hf.AutoTokenizer.from_pretrained(folder),
    )
    ours = dragoman.load(name)
    assert_same_logits(ours, theirs, tokenizer, kind, SENTENCES, TARGETS[:3])
    texts, most = ([ARTICLE], None) if kind == "bart" else (SENTENCES, 40)
    assert_same_greedy_output(ours, theirs, tokenizer, kind, texts, most)


def assert_same_whisper_logits(ours, theirs, processor, samples):
    stored = ours._model.with_languages("de", None)
    network, target = stored.network, stored.tokenizers.target
    (labels,) = target.encode(["Ein Hund läuft."])
    assert labels == processor.tokenizer.encode(" Ein Hund läuft.", add_special_tokens=False)
    marks = [f"<|{name}|>" for name in ("startoftranscript", "de", "transcribe", "notimestamps")]
    fed = torch.tensor([processor.tokenizer.convert_tokens_to_ids(marks) + labels])
    their_features = processor(samples, sampling_rate=RATE, return_tensors="pt").input_features
    with torch.no_grad():
        features = network.filterbank(torch.from_numpy(samples))
        state = network.start(
            network.encode(features[None], torch.tensor([len(features)])).source_for(network)
        )
        found = network.advance(torch.tensor([[target.bos_id, *labels]]), state)
        expected = theirs(their_features, decoder_input_ids=fed).logits[:, 3:]
    torch.testing.assert_close(features.T, their_features[0], atol=1e-3, rtol=0)
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)


def test_a_small_random_whisper(tmp_path):
    theirs, processor = save_random("whisper", tmp_path)
    assert_same_whisper_logits(dragoman.load(tmp_path), theirs, processor, spoken("cad ab")[0])


@pytest.fixture(scope="module")
def whisper():
    folder, hf = published("openai/whisper-tiny"), transformers()
    theirs = hf.WhisperForConditionalGeneration.from_pretrained(folder)
    return dragoman.load("openai/whisper-tiny"), theirs, hf.WhisperProcessor.from_pretrained(folder)


def test_real_whisper_logits(whisper):
    assert_same_whisper_logits(*whisper, spoken("cad ab")[0])


@pytest.mark.skipif(not AN4.is_dir(), reason="needs the AN4 corpus")
@pytest.mark.parametrize("language", ["en", None])
def test_real_whisper_greedy_output(whisper, language):
    ours, theirs, processor = whisper
    recordings = [read_audio(Clip(str(path))) for path in sorted(AN4.glob("*/cen[28]*"))[:2]]
    features = processor(recordings, sampling_rate=RATE, return_tensors="pt").input_features
    expected = processor.batch_decode(theirs.generate(features, language=language), skip_special_tokens=True)
    found = ours.transcribe(recordings, source_lang=language, beam=1)
    assert [each.text for each in found] == [each.strip() for each in expected]
