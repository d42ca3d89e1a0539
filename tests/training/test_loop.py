import math

import pytest
import torch
import yaml
from helpers import SMALL_RUN, checkpoints, last_weights, needs_gpu, read_log
from safetensors.torch import load_file

import dragoman
from dragoman.tasks.translation import TranslationTask
from dragoman.training.task import Validation


def script_scores(monkeypatch, scores):
    scores = iter(scores)

    def validate(task, limit, number):
        score = next(scores)
        return Validation({"chrf": score, "loss": 5 - score / 100, "perplexity": 1, "accuracy": 1}, [])

    monkeypatch.setattr(TranslationTask, "validate", validate)


def test_the_run_folder_holds_what_it_promises(trained):
    log = read_log(trained)
    assert log[-1]["loss"] < 0.3 * log[0]["loss"]
    assert {"step", "loss", "perplexity", "loss_above_floor", "lr", "grad_norm", "loss_scale"} <= log[
        0
    ].keys()
    assert {"dev_loss", "dev_perplexity", "dev_accuracy", "dev_bleu"} <= log[-1].keys()
    assert log[-1]["dev_perplexity"] == pytest.approx(math.exp(log[-1]["dev_loss"]), rel=1e-5)
    assert trained.dev["bleu"] > 50
    assert read_log(trained, "incidents") == []
    recipe = yaml.safe_load((trained.path / "recipe.yaml").read_text())
    assert (recipe["preset"], recipe["data"]["target_lang"], recipe["model"]["dim"]) == ("tiny", "de", 48)
    assert {path.name for path in trained.model.iterdir()} == {
        "config.json",
        "model.safetensors",
        "shortlist.safetensors",
        "source-words.txt",
        "tokenizer.model",
    }
    assert not any(str(trained.path.parent).encode() in path.read_bytes() for path in trained.model.iterdir())
    assert dragoman.load(checkpoints(trained)[-1]).translate("He buys a car.")[0].text


def test_the_frozen_recipe_repeats_the_run(train, tmp_path):
    first = train()
    second = dragoman.train(first.path / "recipe.yaml", out=tmp_path / "second")
    assert (second.model / "model.safetensors").read_bytes() == (
        first.model / "model.safetensors"
    ).read_bytes()


def test_accumulating_gives_the_same_losses(train):
    settings = {"model.dropout": 0, "optimizer.name": "adamw"}
    whole, split = (train(str(size), settings | {"batch.micro_tokens": size}, steps=8) for size in (4096, 60))
    assert [entry["loss"] for entry in read_log(split)] == pytest.approx(
        [entry["loss"] for entry in read_log(whole)], rel=1e-4
    )


def test_a_better_average_becomes_the_model(train, monkeypatch):
    script_scores(monkeypatch, [10, 20, 30, 40, 41])
    run = train(settings={"checkpoint.average": 3}, steps=40)
    parts = [load_file(run.path / f"checkpoints/step-00000{step}/model.safetensors") for step in (20, 30, 40)]
    mean = {name: sum(part[name] for part in parts) / 3 for name in parts[0]}
    torch.testing.assert_close(load_file(run.model / "model.safetensors"), mean)
    assert run.dev["chrf"] == read_log(run)[-1]["dev_averaged_chrf"] == 41


def test_a_worse_average_is_not_kept(train, monkeypatch):
    script_scores(monkeypatch, [10, 20, 30, 25])
    run = train(steps=30)
    assert run.dev["chrf"] == 30
    torch.testing.assert_close(load_file(run.model / "model.safetensors"), last_weights(run), atol=0, rtol=0)


def test_the_best_checkpoints_can_be_averaged_in_place_of_the_last(train, monkeypatch):
    script_scores(monkeypatch, [30, 10, 20, 5, 41])
    run = train(settings={"checkpoint.average": 2, "checkpoint.average_of": "best"}, steps=40)
    parts = [load_file(run.path / f"checkpoints/step-00000{step}/model.safetensors") for step in (10, 30)]
    mean = {name: sum(part[name] for part in parts) / 2 for name in parts[0]}
    torch.testing.assert_close(load_file(run.model / "model.safetensors"), mean)


def test_an_average_with_a_worse_loss_is_not_kept_for_a_lucky_score(train, monkeypatch):
    metrics = iter([{"chrf": 10, "loss": 3}, {"chrf": 20, "loss": 2}, {"chrf": 20.1, "loss": 2.1}])
    monkeypatch.setattr(TranslationTask, "validate", lambda *_: Validation(next(metrics), []))
    assert train().dev["chrf"] == 20


def test_early_stopping_keeps_the_best_and_counts_as_finished(train, monkeypatch):
    script_scores(monkeypatch, [10, 30, 20, 25, 5])
    for _ in range(2):
        run = train(settings={"validation.patience": 2}, steps=500)
        assert (read_log(run)[-1]["step"], run.step) == (40, 20)


def test_old_checkpoints_are_rotated_away(train):
    assert len(checkpoints(train(steps=100))) <= 10


def test_init_starts_from_the_models_weights_and_keeps_its_architecture(trained, tmp_path, pairs_file):
    run = dragoman.train(pairs=pairs_file, init=trained, out=tmp_path / "tuned", steps=2, precision="fp32")
    assert read_log(run)[0]["loss"] < 0.4 * read_log(trained)[0]["loss"]
    for key, value in (("model.dim", 64), ("tokenizer.size", 500)):
        with pytest.raises(dragoman.InputError, match=key):
            dragoman.train(pairs=pairs_file, init=trained, out=tmp_path / "other", settings={key: value})


def test_init_keeps_the_models_direction_and_is_recognised_by_content(trained, train, tmp_path, toy):
    turned = tmp_path / "turned.tsv"
    turned.write_text("de\ten\n" + "".join(f"{target}\t{source}\n" for source, target in toy[:50]), "utf-8")
    run = dragoman.train(pairs=turned, init=trained.model, out=tmp_path / "tuned", steps=1)
    assert dragoman.load(run).target_lang == "de"
    assert dragoman.train(run.path / "recipe.yaml", out=tmp_path / "again").dev == run.dev
    with pytest.raises(dragoman.InputError, match="init was"):
        dragoman.train(pairs=turned, init=train(steps=1).model, out=run)


def test_training_leaves_the_callers_random_state_alone(train):
    before = torch.get_rng_state()
    dragoman.load(train(steps=2))
    assert torch.equal(torch.get_rng_state(), before)


def test_tensorboard_gets_the_same_metrics(train):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    run = train(settings={"log.tensorboard": True}, steps=3)
    board = events.EventAccumulator(str(run.path / "tensorboard")).Reload()
    assert [event.value for event in board.Scalars("loss")] == pytest.approx(
        [entry["loss"] for entry in read_log(run)]
    )


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_every_precision_learns(train, precision, device):
    log = read_log(train(settings=SMALL_RUN | {"precision": precision}, steps=30, device=device))
    assert log[-1]["dev_loss"] < 0.8 * log[0]["loss"]
    assert (log[-1]["loss_scale"] > 1) == (precision == "fp16")
