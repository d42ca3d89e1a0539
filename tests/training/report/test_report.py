import json
import re
import subprocess
import sys

import matplotlib
import numpy as np
import pytest
from safetensors.numpy import save_file

from dragoman import InputError
from dragoman.training.report import summarise, write_report
from dragoman.training.report.charts import thin
from dragoman.training.report.reading import read_run

pytestmark = pytest.mark.filterwarnings("error")


def make_run(run, metrics=(), incidents=()):
    for name, entries in (("metrics", metrics), ("incidents", incidents)):
        (run / f"{name}.jsonl").write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    return run


def incident(step, kind, action="redid the batch", **more):
    """As format 1 first had it, with no `repair`."""
    return {"step": step, "kind": kind, "where": "", "action": action, "examples": [], "cause": "why"} | more


def page_of(run):
    return write_report(run).read_text(encoding="utf-8")


def titles(page):
    return re.findall(r"<figcaption><b>(.*?)</b>", page)


def test_a_finished_run(tmp_path):
    first = {"step": 1, "loss": 7.0, "lr": 0.01, "loss_scale": 1.0, "max_activation": {"encoder": 655.04}}
    last = {"step": 1200, "loss": 2.0, "seconds": 3725, "epoch": 2.5, "dev_wer": 12.5, "dev_averaged_wer": 12}
    run = make_run(tmp_path, [first, last | {"max_activation": {"encoder": 20.0, "output": 8.0}}])
    (run / "model").mkdir()
    notes = {"step": 1200, "averaged": 3, "dev": {"wer": 12.0, "loss": 1.23456, "accuracy": 71.25}}
    save_file({"weight": np.zeros(1)}, run / "model/model.safetensors", {"notes": json.dumps(notes)})
    assert "not finished; last logged step 1,200" in summarise(run)
    (run / "checkpoints/step-0001200").mkdir(parents=True)
    (run / "checkpoints/step-0001200/state.json").write_text('{"state": {"course": {"finished": true}}}')

    assert summarise(run).splitlines() == [
        "Outcome:        finished at step 1,200, after 1:02:05 and 2.50 epochs",
        "Best model:     step 1,200, average of 3 checkpoints; dev WER 12%, loss 1.235, accuracy 71.25%",
        "Incidents:      none",
    ]
    page = page_of(run)
    assert titles(page) == ["Loss", "Dev WER, %", "Learning rate", "Largest activation"]
    assert ">8,188× below<" in page
    assert not re.search(r"<script|https?:", page)
    ids = re.findall(r' id="(.*?)"', page)
    assert len(ids) == len(set(ids))
    assert set(re.findall(r'(?:href="|url\()#([\w-]+)', page)) <= set(ids)


def test_an_abandoned_branch_is_faint_and_does_not_count(tmp_path):
    logged = [(10, 5), (20, 4), (30, 9e4), (40, 9e9), (30, 3)]
    metrics = [{"step": step, "loss": value, "max_activation": {"a": value}} for step, value in logged]
    run = read_run(make_run(tmp_path, metrics))
    assert [entry["loss"] for entry in run.entries] == [5, 4, 3]
    assert [[entry["loss"] for entry in branch] for branch in run.abandoned] == [[4, 9e4, 9e9]]
    assert run.peaks == {"activation": {"a": 5}}
    assert page_of(tmp_path).count("stroke-opacity: 0.4") == 2


def test_a_common_kind_does_not_hide_the_rest(tmp_path):
    incidents = [
        *(incident(step, "gradient_overflow") for step in range(1, 2001)),
        incident(2001, "forward_overflow", "moved this module to fp32", where="encoder.layers.1"),
        incident(2002, "forward_overflow", "returned this module to low precision"),
        incident(2003, "divergence", "stopped the run", cause="the loss stayed high"),
    ]
    text = summarise(make_run(tmp_path, [{"step": 2000, "loss_scale": 0.5}], incidents))
    assert "failed at step 2,003: the loss stayed high" in text
    assert (
        "divergence (1), forward overflow (1), gradient overflow (2,000), back to low precision (1)" in text
    )
    assert "Step 2,001, forward overflow in encoder.layers.1: why; moved this module to fp32." in text
    page = page_of(tmp_path)
    assert titles(page) == ["Loss scale"]
    assert page.count('data-name="Step"') == 50
    assert "50 of 2,003 are listed" in page
    assert ">stopped the run<" in page


def test_the_repair_is_read_as_data_whatever_the_words_say(tmp_path):
    incidents = [
        incident(1, "forward_overflow", "returned this module to low precision", repair="fp32_module"),
        incident(2, "forward_overflow", "other words", repair="low_precision"),
        incident(3, "spike", "other words", repair="stop"),
    ]
    text = summarise(make_run(tmp_path, [{"step": 2}], incidents))
    assert "failed at step 3" in text
    assert "forward overflow (1), spike (1), back to low precision (1)" in text


@pytest.mark.parametrize(
    ("scale", "peak", "told"), [(1, 655.04, None), (1024, 655.04, "100× below"), (1, 32_752, "2× below")]
)
def test_headroom_is_summarised_in_fp16_or_near_its_limit(tmp_path, scale, peak, told):
    text = summarise(make_run(tmp_path, [{"step": 1, "loss_scale": scale, "max_activation": {"a": peak}}]))
    assert re.findall(r"Least headroom: a, activation \S+ (.*) fp16's limit", text) == [told] * bool(told)


def test_a_failure_stands_until_the_run_gets_past_it(tmp_path):
    incidents = [
        incident(210, "divergence", "rewound to step 100"),
        incident(120, "spike", "stopped the run"),
    ]
    assert "failed at step 120" in summarise(make_run(tmp_path, [{"step": 200}], incidents))
    assert "not finished" in summarise(make_run(tmp_path, [{"step": 200}, {"step": 250}], incidents))


@pytest.mark.parametrize(
    "values", [[], [0], [None, None], [1e30, 2.0, None, 1e-30], [1e30], [1e305, 0, -1], ["text", {}]], ids=str
)
def test_odd_values(tmp_path, values):
    metrics = [
        {"step": step, "loss": each, "max_activation": {"a": each}} for step, each in enumerate(values)
    ]
    page = page_of(make_run(tmp_path, metrics))
    assert titles(page) == (["Loss", "Largest activation"] if values else [])
    if None in values:
        assert "A cross marks" in page
        assert "a, activation not finite: over fp16's limit" in summarise(tmp_path)


@pytest.mark.parametrize("damage", [b'{"step": 9, "lo', b'\xff\x00\n[1]\n{"step": null}\n'])
def test_damaged_files_are_passed_over(tmp_path, damage):
    (tmp_path / "model").mkdir()
    for name in ("samples.json", "incidents.jsonl", "model/model.safetensors"):
        (tmp_path / name).write_bytes(damage)
    (tmp_path / "metrics.jsonl").write_bytes(b'{"step": 7}\n' + damage)
    assert "<dd>not finished; last logged step 7</dd>\n<dt>Best model</dt><dd>none</dd>" in page_of(tmp_path)


def test_users_text_stays_text(tmp_path):
    text = '<img src="x">$\\bad{$\x1b[2J\x9b\n\ud800語'
    metrics = [{"step": 1, f"dev_{text}": 1.0, "max_activation": {text: 2.0}}]
    run = make_run(tmp_path, metrics, [incident(1, text, text, where=text, cause=text, examples=[text])])
    (run / "samples.json").write_text(json.dumps({"samples": [{text: text}]}))
    (run / "recipe.yaml").write_text("init: </pre><img>\n")
    page = page_of(run)
    assert "<img" not in page
    assert r"<bdi>&lt;img src=&#34;x&#34;&gt;$\bad{$\x1b[2J\x9b\n\ud800語</bdi>" in page
    assert "<pre>init: &lt;/pre&gt;&lt;img&gt;\n</pre>" in page
    lines = summarise(run).split("\n")
    assert len(lines) == 4
    assert all(line.isprintable() for line in lines)


def test_thinning_keeps_ends_peaks_and_gaps():
    points = np.stack([np.arange(100_000.0), np.ones(100_000)], axis=1)
    points[[31_337, 31_338, 31_339], 1] = 50, np.nan, 0.1
    thinned = thin(points)
    assert len(thinned) < 1000
    assert {0, 31_337, 31_338, 31_339, 99_999} <= set(thinned[:, 0])


def test_matplotlib_settings_are_neither_used_nor_changed(tmp_path):
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "#123456"}):
        before = matplotlib.rcParams.copy()
        assert "#123456" not in page_of(make_run(tmp_path, [{"step": 1, "loss": 2.0}]))
        assert dict.items(matplotlib.rcParams) == dict.items(before)


@pytest.mark.parametrize("function", [summarise, write_report])
def test_a_folder_that_is_not_a_run(tmp_path, function):
    with pytest.raises(InputError, match="is not a run folder"):
        function(tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_command_is_quiet_and_needs_no_torch(tmp_path):
    run = make_run(tmp_path, [{"step": 1, "loss": 2.0}])
    code = "import sys; sys.modules['torch'] = None; from dragoman.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", code, "report", run], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.endswith(f"Report: {run / 'report.html'}\n")
