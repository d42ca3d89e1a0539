"""The import command, the cache, languages, and what is refused."""

import json
import pickle
import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest
import safetensors.torch
import torch
from pretrained import SOURCES, published, save_random

import dragoman
from dragoman.tokenizers.prompts import Prompts, by_code


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folders = {}

    def folder_of(kind):
        if kind not in folders:
            save_random(kind, folders.setdefault(kind, tmp_path_factory.mktemp("saved")))
        return folders[kind]

    return folder_of


@pytest.fixture
def marian(saved, tmp_path):
    return shutil.copytree(saved("marian"), tmp_path / "marian")


def output(model, **languages):
    return [each.text for each in dragoman.load(model).translate(SOURCES[:3], max_length=8, **languages)]


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_weights(folder, change):
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    change(weights)
    safetensors.torch.save_file(weights, folder / "model.safetensors")


def test_an_imported_folder_stands_alone(cli, marian, tmp_path):
    expected = output(marian)
    assert cli("import", marian, "--out", tmp_path / "model").status == 0
    shutil.rmtree(marian)
    moved = (tmp_path / "model").rename(tmp_path / "moved")
    assert output(moved) == expected and dragoman.load(moved).directions == (("en", "de"),)
    assert str(tmp_path) not in (moved / "config.json").read_text()
    for source, cause in [(moved, "Dragoman model already"), (tmp_path, "no config.json")]:
        assert cause in cli("import", source, "--out", tmp_path / "again").err
    assert "exists already" in cli("import", marian, "--out", moved).err


def test_a_folder_is_converted_once_and_again_when_it_changes(marian, monkeypatch):
    expected = output(marian)
    with monkeypatch.context() as patch:
        patch.setattr("dragoman.interop.hub.conversion.convert", None)
        assert output(marian) == expected
    edit_weights(marian, lambda weights: weights["final_logits_bias"].mul_(-30))
    assert output(marian) != expected


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """By id and revision: a folder, or the name of the error that the hub's client raises."""
    library, models = pytest.importorskip("huggingface_hub"), {}

    def download(name, revision, allow_patterns, ignore_patterns):
        library.utils.validate_repo_id(name)
        found = models.get(
            (name, revision), "RevisionNotFoundError" if (name, None) in models else "RepositoryNotFoundError"
        )
        if isinstance(found, str):
            raise getattr(library.errors, found)("401 Client Error.\nMore", response=Mock(headers={}))
        snapshot = tmp_path / "snapshots" / found.name
        files = [each.relative_to(found).as_posix() for each in found.rglob("*") if each.is_file()]
        for file in library.utils.filter_repo_objects(
            files, allow_patterns=allow_patterns, ignore_patterns=ignore_patterns
        ):
            (snapshot / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(found / file, snapshot / file)
        return snapshot

    monkeypatch.setattr(library, "snapshot_download", download)
    monkeypatch.setenv("DRAGOMAN_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return models


def test_a_hub_id_is_fetched_once_and_a_mistyped_path_never(marian, hub, cli):
    hub["someone/model", None] = hub["marian/typo", None] = marian
    assert output("someone/model") == output(marian)
    del hub["someone/model", None]
    assert cli("translate", "someone/model", stdin="A dog.\n").status == 0
    assert "no such folder" in cli("translate", "marian/typo").err


def test_each_revision_is_a_model_of_its_own(marian, hub, cli, tmp_path):
    older = shutil.copytree(marian, tmp_path / "older")
    edit_weights(older, lambda weights: weights["final_logits_bias"].mul_(-30))
    hub["someone/model", None], hub["someone/model", "refs/pr/1"] = marian, older
    assert output("someone/model") == output(marian) != output(older) == output("someone/model@refs/pr/1")
    assert cli("import", "someone/model@refs/pr/1", "--out", "kept").status == 0
    assert output("kept") == output(older)


@pytest.mark.parametrize("part", ["", "model"])
def test_a_model_or_run_of_ours_loads_from_the_hub(trained, hub, tmp_path, part):
    hub["someone/ours", None] = trained.path / part
    assert output("someone/ours") == output(trained.path)
    assert not list(tmp_path.rglob("checkpoints"))


@pytest.mark.parametrize("command", [["translate"], ["import", "--out", "out"]])
@pytest.mark.parametrize(
    ("name", "advice"),
    [
        (
            "someone/gated",
            "ask for access at https://huggingface.co/someone/gated, then log in with `hf auth",
        ),
        ("someone/other", "no such model on the Hugging Face hub; if it is private, log in"),
        ("someone/gated@v9", "someone/gated has no branch, tag or commit v9"),
        ("someone/down", "has not sent it: 401 Client Error."),
        ("https://huggingface.co/google-t5/t5-small", "give its id: google-t5/t5-small\n"),
        ("https://huggingface.co/google-t5/t5-small/tree/v2?x=1", "give its id: google-t5/t5-small@v2\n"),
    ],
)
def test_a_model_that_the_hub_does_not_send_says_what_to_do(hub, cli, command, name, advice):
    hub["someone/gated", None], hub["someone/down", None] = "GatedRepoError", "HfHubHTTPError"
    done = cli(*command, name)
    assert done.status == 2 and advice in done.err


def test_a_name_without_its_owner_says_what_to_type(hub, cli):
    assert "with its owner, as in google-t5/t5-small" in cli("translate", "t5-small").err


@pytest.mark.parametrize("form", ["shards", "pytorch", "half"])
def test_other_forms_of_the_weights_give_the_same_model(marian, tmp_path, form):
    edit_weights(
        marian, lambda weights: weights.update({key: each.half().float() for key, each in weights.items()})
    )
    expected, weights = output(marian), safetensors.torch.load_file(marian / "model.safetensors")
    if form == "half":
        edit_weights(marian, lambda found: found.update({key: each.half() for key, each in found.items()}))
    elif form == "pytorch":
        torch.save(
            weights | {"lm_head.weight": weights["model.shared.weight"] + 1}, marian / "pytorch_model.bin"
        )
    else:
        places = {key: f"model-{index % 2}.safetensors" for index, key in enumerate(weights)}
        for name in set(places.values()):
            safetensors.torch.save_file(
                {key: weights[key] for key in weights if places[key] == name}, marian / name
            )
        (marian / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    if form != "half":
        (marian / "model.safetensors").unlink()
    assert output(marian) == expected


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("trap-sprung"),)


def test_a_pickle_runs_no_code(marian, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (marian / "model.safetensors").unlink()
    (marian / "pytorch_model.bin").write_bytes(pickle.dumps(Trap(), protocol=2))
    with pytest.raises(dragoman.InputError, match="more than weights"):
        dragoman.load(marian)
    assert not Path("trap-sprung").exists()


FC1 = "model.encoder.layers.1.fc1.weight"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda weights: weights.pop(FC1), "encoder.layers.1.fc1.weight is missing"),
        (lambda weights: weights.update({"adapter.weight": torch.ones(2)}), "left over: adapter.weight"),
        (lambda weights: weights.update({FC1: torch.ones(3, 16)}), r"fc1.weight has shape \[3, 16\]"),
        (lambda weights: weights.update({FC1: weights[FC1].to(torch.int8)}), "fc1.weight is quantised"),
        (lambda weights: weights[FC1].fill_(torch.nan), "fc1.weight is quantised, or not finite"),
    ],
)
def test_a_weight_that_does_not_fit_is_refused_by_name(marian, change, cause):
    edit_weights(marian, change)
    with pytest.raises(dragoman.InputError, match=cause):
        dragoman.load(marian)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (
            {"model_type": "llama", "architectures": ["LlamaForCausalLM"]},
            "llama.*LlamaForCausalLM.* not supported",
        ),
        ({"decoder_ffn_dim": 48}, "encoder_ffn_dim unlike decoder_ffn_dim"),
        ({"activation_function": "mish"}, "the activation mish"),
        ({"d_model": 16_384}, "too few"),
        ({"d_model": "wide"}, "model.dim"),
        ({"vocab_size": 10**9}, "limit"),
    ],
)
def test_settings_that_we_cannot_express_are_refused_by_name(marian, changes, cause):
    edit_json(marian / "config.json", **changes)
    with pytest.raises(dragoman.InputError, match=cause):
        dragoman.load(marian)


@pytest.mark.parametrize("name", ["vocab.json", "source.spm", "config.json", "model.safetensors"])
def test_a_missing_or_damaged_file_is_a_clear_error(cli, marian, tmp_path, name):
    (marian / name).write_bytes((marian / name).read_bytes()[:40])
    assert cli("import", marian, "--out", tmp_path / "out").status == 2
    (marian / name).unlink()
    assert cli("import", marian, "--out", tmp_path / "out").status == 2
    assert not (tmp_path / "out").exists()


def test_older_tokenizer_files_give_the_same_tokens(saved, tmp_path):
    bart = shutil.copytree(saved("bart"), tmp_path / "bart")
    expected, model = output(bart), json.loads((bart / "tokenizer.json").read_text())["model"]
    (bart / "vocab.json").write_text(json.dumps(model["vocab"]))
    (bart / "merges.txt").write_text("".join(f"{left} {right}\n" for left, right in model["merges"]))
    (bart / "tokenizer.json").unlink()
    assert output(bart) == expected


def test_t5s_two_tokenizer_files_agree(tmp_path):
    from dragoman.interop.hub.published import Published, TokenizerReader

    folder = Path(published("google-t5/t5-small"))
    for name in ("config.json", "spiece.model"):
        shutil.copy(folder / name, tmp_path)
    new, old = (TokenizerReader(Published(str(each))).read().source for each in (folder, tmp_path))
    assert new.encode(SOURCES) == old.encode(SOURCES)
    assert new.eos_id not in new.encode(["a </s> b"])[0]


def test_text_that_spells_a_special_token_stays_text(saved):
    tokenizer, text = dragoman.load(saved("bart"))._model.tokenizers.source, "a </s> <s><mask> <unk> 猫"
    assert tokenizer.decode(tokenizer.encode([text])[0]) == text


def test_a_multilingual_model_needs_its_languages(cli, saved, tmp_path):
    nllb = saved("nllb")
    assert {("en", "de"), ("zh-Hant", "fr")} < set(dragoman.load(nllb).directions)
    german = output(nllb, source_lang="English", target_lang="deu_Latn")
    assert (
        output(nllb, source_lang="en-GB", target_lang="de")
        == german
        != output(nllb, source_lang="en", target_lang="fr")
    )
    assert "give --source-lang" in cli("translate", nllb).err
    assert (
        "cannot be tlh; this model has"
        in cli("translate", nllb, "--source-lang", "en", "--target-lang", "tlh").err
    )

    cli("import", nllb, "--out", tmp_path / "fixed", "--source-lang", "en", "--target-lang", "de")
    assert output(tmp_path / "fixed") == german
    for name, texts in (("a.en", SOURCES[:3]), ("a.de", german)):
        (tmp_path / name).write_text("\n".join(texts))
    files = ["--source", tmp_path / "a.en", "--target", tmp_path / "a.de", "--max-length", 8]
    assert json.loads(cli("evaluate", nllb, *files, "--json").out)["chrf"] == 100


@pytest.mark.parametrize(("code", "tag"), [("nb", "nob_Latn"), ("npi_Deva", "npi_Deva")])
def test_the_language_given_to_import_can_be_given_again(cli, saved, tmp_path, code, tag):
    flags = ["--source-lang", "en", "--target-lang", code]
    assert cli("import", saved("nllb"), "--out", tmp_path / "fixed", *flags).status == 0
    done = cli("translate", tmp_path / "fixed", *flags, "--max-length", 8, stdin="\n".join(SOURCES[:3]))
    assert done.out.splitlines() == output(saved("nllb"), source_lang="en", target_lang=tag)


def test_the_nearest_listed_language_is_chosen():
    tags = ["zho_Hans", "zho_Hant", "por_Latn", "lvs_Latn", "nob_Latn", "srp_Cyrl"]
    prompts = Prompts(target_languages=by_code({tag: tag for tag in tags}))
    asked = ("zh", "zh-TW", "zho_Hant", "pt-BR", "Latvian", "lvs", "nb", "sr")
    assert [prompts.choose("target", code) for code in asked] == [
        *("zh-Hans", "zh-Hant", "zh-Hant", "pt", "lv", "lv", "no", "sr"),
    ]
    with pytest.raises(dragoman.InputError, match="cannot be sr-Latn"):
        prompts.choose("target", "sr-Latn")


def test_a_t5_with_no_tasks_is_instructed_only_if_given_both_languages(saved, tmp_path):
    folder = shutil.copytree(saved("t5"), tmp_path / "t5")
    expected = dragoman.load(folder)._model.with_languages("en", "de").network.source_prompt
    edit_json(folder / "config.json", task_specific_params=None)
    model = dragoman.load(folder)._model
    assert [model.with_languages(*each).network.source_prompt for each in [("en", "de"), (None, None)]] == [
        expected,
        (),
    ]
    with pytest.raises(dragoman.InputError, match="both"):
        model.with_languages(None, "de")


def test_characters_that_a_model_does_not_know_are_reported(cli, marian):
    assert "first on line 2" in cli("translate", marian, "--max-length", 2, stdin=f"{SOURCES[0]}\n猫\n").err


@pytest.mark.parametrize("kind", ["m2m100", "bart", "t5"])
def test_imported_models_stream_and_take_long_lines(saved, kind):
    model, options = dragoman.load(saved(kind)), {"source_lang": "en", "target_lang": "de", "max_length": 16}
    stream = model.stream(2, **options)
    streamed = (
        "".join(stream.push(word + " ").committed for word in SOURCES[0].split()) + stream.finish().committed
    )
    assert streamed == model.translate(SOURCES[0], wait_k=2, **options)[0].text
    assert model.translate("dog " * 300, beam=1, **options | {"max_length": 200})[0].text
