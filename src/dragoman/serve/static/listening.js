// Captions for the microphone or a recording: live where the model can, and otherwise all at once.

import { request, Stream } from "./api.js";
import { asWav, openMicrophone, openRecording } from "./sound.js";
import { byId, following, line, offer, showValue } from "./view.js";

const NOT_LIVE = "This model has no live mode, so captions appear once the recording is complete.";

let model;
let running = null; // stops the source that is being heard

export function setUpListening(recognizers, languages) {
  function chooseModel() {
    model = recognizers.find((each) => each.id === byId("recognizer").value);
    const targets = languages.targetsOfSpeech(model.target_language ?? model.language);
    offer(byId("into"), [...targets, ["", "No translation"]]);
    byId("into").hidden = byId("into-arrow").hidden = !targets.length;
    byId("listening-note").textContent = model.streams ? "" : NOT_LIVE;
    showControls();
  }
  const label = ({ id, language }) => (language ? `${languages.nameOf(language)} (${id})` : id);
  offer(byId("recognizer"), recognizers.map((each) => [each.id, label(each)]));
  chooseModel();
  showValue(byId("chunk"), (milliseconds) => `${milliseconds} ms`);
  byId("recognizer").addEventListener("change", chooseModel);
  byId("into").addEventListener("change", showControls);
  byId("microphone").addEventListener("click", () => run(hearMicrophone));
  byId("stop").addEventListener("click", () => running.abort());
  byId("choose").addEventListener("click", () => byId("file").click());
  byId("file").addEventListener("change", ({ target }) => {
    takeFile(target.files[0]);
    target.value = "";
  });
  acceptDrops();
  byId("listening").hidden = false;
}

function acceptDrops() {
  for (const kind of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(kind, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      byId("listening").classList.toggle("dropping", kind === "dragover" && !running);
      if (kind === "drop") takeFile(event.dataTransfer.files[0]);
    });
  }
}

function takeFile(file) {
  if (file && !running) run((signal) => hearFile(file, signal));
}

function showControls() {
  for (const id of ["recognizer", "into", "choose"]) byId(id).disabled = Boolean(running);
  byId("chunk").disabled = Boolean(running) || !model.streams;
  byId("microphone").hidden = Boolean(running);
  byId("stop").hidden = !running;
  byId("interpreted").hidden = !byId("into").value;
  byId("captions").ariaBusy = String(Boolean(running));
}

async function run(hear) {
  running = new AbortController();
  for (const id of ["captions", "interpreted", "listening-problem"]) byId(id).replaceChildren();
  byId("player").pause();
  byId("player").hidden = true;
  showControls();
  try {
    await hear(running.signal);
    byId("status").textContent = byId("captions").textContent ? "" : "No words were heard.";
  } catch (error) {
    byId("status").textContent = "";
    if (error.name !== "AbortError") byId("listening-problem").textContent = error.message;
  }
  running.abort();
  running = null;
  byId("level").hidden = true;
  showControls();
}

async function hearMicrophone(signal) {
  const sound = await openMicrophone(signal, (level) => (byId("level").value = level));
  byId("level").hidden = false;
  byId("status").textContent = "Listening…";
  await (model.streams ? captionLive(sound) : captionWhole(await asWav(sound)));
}

async function hearFile(file, signal) {
  byId("status").textContent = `Transcribing ${file.name}…`;
  const player = byId("player");
  URL.revokeObjectURL(player.src);
  player.onloadedmetadata = () => (player.hidden = false);
  player.src = URL.createObjectURL(file);
  const sound = model.streams && (await openRecording(file, model.sample_rate, signal));
  await (sound ? captionLive(sound) : captionWhole(file, signal));
}

async function captionLive({ rate, pieces }) {
  const chunk = Number(byId("chunk").value);
  const stream = await Stream.open({
    input: "audio",
    model: model.id,
    sample_rate: rate,
    chunk_ms: chunk,
    target: byId("into").value,
    wait_k: Number(byId("wait").value),
  });
  const [caption, interpret] = [writer(byId("captions")), writer(byId("interpreted"))];
  function show(update) {
    caption(update.heard ?? update);
    if (update.heard) interpret(update);
  }
  try {
    for await (const piece of pieces(Math.round((rate * chunk) / 1000))) show(await stream.push(piece));
    if (stream.isOpen) show(await stream.finish());
  } finally {
    stream.close();
  }
}

async function captionWhole(file, signal) {
  byId("status").textContent = "Transcribing…";
  const form = { file, model: model.id, response_format: "verbose_json" };
  const { segments } = await request("v1/audio/transcriptions", form, signal);
  const texts = segments.map((segment) => segment.text.trim());
  byId("captions").replaceChildren(...texts.map((text) => line(text)));
  const target = byId("into").value;
  if (target && texts.length) {
    const fields = { q: texts.join("\n"), source: model.language ?? "auto", target };
    const { translatedText } = await request("translate", fields, signal);
    byId("interpreted").replaceChildren(...translatedText.split(/\r?\n/).map((text) => line(text)));
  }
}

/** Shows a stream's updates in a pane, with a paragraph for each utterance. */
function writer(pane) {
  let open = null;
  return ({ committed, tentative, ended }) =>
    following(pane, () => {
      if (!open && (committed || tentative)) open = pane.appendChild(line(""));
      if (!open) return;
      open.firstChild.textContent += committed;
      open.lastChild.textContent = ended ? "" : tentative;
      if (!open.textContent) open.remove();
      if (ended || !open.textContent) open = null;
    });
}
