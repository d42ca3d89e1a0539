// Translating while the user types. A stream cannot take text back, so an edited line gets a new one.

import { Stream } from "./api.js";
import { byId, following, line, offer, showValue } from "./view.js";

const PIECE = /.{1,200}/gsu;
const RETRANSLATING = "This model has no live mode, so each sentence is translated anew as it grows.";

let finished = new Map(); // from a line that has ended to its translation
let current = null; // the line that is being streamed
let settings = {};
let busy = false;

const typedLines = () => byId("text").value.toWellFormed().split("\n");

export function setUpTyping(languages) {
  const offerTargets = () => offer(byId("target"), languages.targetsOf(byId("source").value));
  offer(byId("source"), languages.sources());
  offerTargets();
  byId("source").addEventListener("change", offerTargets);
  showValue(byId("wait"), (words) => (words === 1 ? "1 word" : `${words} words`));
  for (const id of ["source", "target", "wait"]) byId(id).addEventListener("change", catchUp);
  // Half-composed characters of an input method would restart the stream at every key.
  byId("text").addEventListener("input", (event) => event.isComposing || catchUp());
  byId("text").addEventListener("compositionend", catchUp);
  byId("typing").hidden = false;
  byId("text").focus();
  catchUp();
}

/** Whatever is typed during a step is picked up by the next, so no backlog builds up. */
async function catchUp() {
  if (busy) return;
  busy = true;
  byId("translation").ariaBusy = "true";
  try {
    while (await step()) show();
    show();
    byId("typing-problem").textContent = "";
  } catch (error) {
    dropCurrent();
    byId("typing-problem").textContent = error.message;
  }
  byId("translation").ariaBusy = "false";
  busy = false;
}

/** Send one message towards translating what is typed now. False if none is needed. */
async function step() {
  const chosen = { source: byId("source").value, target: byId("target").value, wait_k: Number(byId("wait").value) };
  if (JSON.stringify(chosen) !== JSON.stringify(settings)) {
    settings = chosen;
    finished.clear();
    dropCurrent();
  }
  const lines = typedLines();
  finished = new Map(lines.filter((text) => finished.has(text)).map((text) => [text, finished.get(text)]));
  const index = lines.findIndex((text) => text.trim() && !finished.has(text));
  if (index < 0) {
    dropCurrent();
    return false;
  }
  const text = lines[index];
  if (current) current.index = index;
  if (index === lines.length - 1 && current?.sent === text) return false;
  if (!current?.stream.isOpen || !text.startsWith(current.sent)) {
    dropCurrent();
    current = { stream: await Stream.open({ input: "text", ...settings }), sent: "", committed: "" };
    byId("typing-note").textContent = current.stream.retranslates ? RETRANSLATING : "";
  }
  const [piece] = text.slice(current.sent.length).match(PIECE) ?? [""];
  const update = await (piece ? current.stream.push(piece) : current.stream.finish());
  current.index = index;
  current.sent += piece;
  current.committed += update.committed;
  current.tentative = update.tentative;
  if (!piece) {
    finished.set(text, current.committed);
    dropCurrent();
  }
  return true;
}

function dropCurrent() {
  current?.stream.close();
  current = null;
}

function show() {
  const pane = byId("translation");
  const shown = typedLines().map((text, index) =>
    index === current?.index ? line(current.committed, current.tentative) : line(finished.get(text) ?? ""),
  );
  following(pane, () => pane.replaceChildren(...(byId("text").value ? shown : [])));
}
