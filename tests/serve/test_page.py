"""The pages, in headless Chromium with a file as its microphone."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from audio_helpers import spoken, write_audio
from playwright.sync_api import expect, sync_playwright
from serve.running import until
from serve.standins import PATIENCE, WithoutStream

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on PATH")
expect.set_options(timeout=1000 * PATIENCE)

SAID = "ab cad dc"
# Tentative words may be on show for less time than a test takes to look.
NOTE_GREY_WORDS = """() => {
    window.grey = [];
    const pane = document.getElementById("captions");
    const note = () => grey.push(...[...pane.querySelectorAll(".tentative")].map((each) => each.textContent));
    new MutationObserver(note).observe(pane, { childList: true, subtree: true });
}"""
DROP = """(bytes) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([Uint8Array.from(bytes)], "<b>a.wav"));
    document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    samples = np.concatenate(
        [spoken("", 2, pause=0)[0], spoken(SAID, 1)[0], *[spoken("", 3, pause=0)[0]] * 12]
    )
    return write_audio(tmp_path_factory.mktemp("page") / "said.wav", samples)


@pytest.fixture(scope="module")
def tab(recording):
    flags = [
        "--disable-gpu",
        "--disable-quic",
        "--disable-background-networking",
        "--disable-component-update",
    ]
    flags += ["--disable-sync", "--no-first-run", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    flags += ["--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream"]
    flags += [f"--use-file-for-fake-audio-capture={recording}"]
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=CHROMIUM, args=flags) as browser,
    ):
        yield browser.new_page()


@pytest.fixture
def page(tab):
    """A script's error, a breach of the page's policy or a request to another host fails the test."""
    problems = []
    listeners = {
        "pageerror": lambda error: problems.append(error),
        "console": lambda message: "Security Policy" in message.text and problems.append(message.text),
        "request": lambda request: "http://127.0.0.1:" not in request.url and problems.append(request.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    yield tab
    tab.goto("about:blank")
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not problems


def settled(page, pane):
    expect(page.locator(pane)).to_have_attribute("aria-busy", "false")
    return [page.locator(f"{pane} .{kind}").all_text_contents() for kind in ("committed", "tentative")]


def test_typing_editing_and_the_slider(page, client, translator, toy):
    def streamed(text, k):
        update = translator.stream(k).push(text)
        return [[update.committed], [update.tentative]]

    text, other = max(toy[2000:2010], key=lambda pair: len(pair[0]))[0], toy[2011][0]
    page.goto(client.url)
    page.locator("#text").press_sequentially(text)
    assert settled(page, "#translation") == streamed(text, 4)
    colours = page.locator("#translation span").evaluate_all(
        "all => all.map(each => getComputedStyle(each).color)"
    )
    assert colours[0] != colours[1]
    page.locator("#wait").fill("1")
    assert settled(page, "#translation") == streamed(text, 1) != streamed(text, 4)
    page.locator("#text").fill(f"{other}\n\n{text}\n")
    first, second = (each.text for each in translator.translate([other, text], wait_k=1))
    assert settled(page, "#translation") == [[first, "", second, ""], [""] * 4]
    until(lambda: not client.in_hand())


def test_a_dropped_recording_is_captioned_and_translated(page, client, recognizer, recording):
    page.goto(client.url)
    expect(page.locator("#listening")).to_be_visible()
    page.evaluate(NOTE_GREY_WORDS)
    page.evaluate(DROP, list(Path(recording).read_bytes()))
    committed, tentative = settled(page, "#captions")
    assert "".join(committed) == recognizer.transcribe(recording, chunk_ms=320)[0].text != ""
    assert not any(tentative)
    assert any(page.evaluate("grey"))
    assert page.locator("#interpreted .committed").first.text_content()
    page.locator("#file").set_input_files({"name": "a.wav", "mimeType": "audio/wav", "buffer": b"not audio"})
    expect(page.locator("#listening-problem")).to_contain_text("The file cannot be used")


def test_the_microphone(page, client):
    page.goto(client.url)
    page.locator("#microphone").click()
    # The file plays in a loop, so a word that a busy machine garbles comes again.
    expect(page.locator("#captions")).to_contain_text("cad")
    expect(page.locator("#interpreted")).not_to_be_empty()
    page.locator("#stop").click()
    committed, tentative = settled(page, "#captions")
    assert any(committed)
    assert not any(tentative)
    until(lambda: not client.in_hand())


def test_a_key_models_without_streams_and_markup_as_text(page, serve, shouter, recognizer, recording):
    markup = "<img src=x onerror=alert(1)><b>bold</b>"
    page.goto(serve(shouter, ("<i>asr", WithoutStream(recognizer)), api_key="sesame").url)
    for key, problem in [("wrong", "Invalid API key"), ("sesame", "")]:
        page.locator("#key").fill(key)
        page.keyboard.press("Enter")
        expect(page.locator("#problem")).to_have_text(problem)
    page.locator("#text").fill(markup)
    assert settled(page, "#translation") == [[""], [markup.upper()]]
    assert page.locator("main img, main b, main i").count() == 0
    expect(page.locator("#typing-note")).to_contain_text("no live mode")
    expect(page.locator("#listening-note")).to_contain_text("no live mode")
    page.locator("#file").set_input_files(recording)
    expected = recognizer.transcribe(recording)[0].text
    expect(page.locator("#captions")).to_have_text(expected)
    expect(page.locator("#interpreted")).to_have_text(expected.upper())
    page.locator("#microphone").click()
    page.wait_for_function("() => document.getElementById('level').value > 0.3")
    page.locator("#stop").click()
    settled(page, "#captions")
    expect(page.locator("#listening-problem")).to_be_empty()


def test_the_api_page_can_send_requests(page, client, translator, toy, recognizer, recording):
    page.goto(f"{client.url}/docs")
    paths = ["/translate", "/languages", "/v1/audio/transcriptions", "/v1/models", "/health"]
    expect(page.locator(".operation h2")).to_have_text(paths)
    page.locator("[name=q]").fill(toy[2000][0])
    page.locator("[name=target]").fill("de")
    page.keyboard.press("Enter")
    expect(page.locator("pre").first).to_contain_text(translator.translate(toy[2000][0])[0].text)
    page.locator("[name=file]").set_input_files(recording)
    page.locator(".operation button").nth(2).click()
    expect(page.locator("pre").nth(2)).to_contain_text(recognizer.transcribe(recording)[0].text)
