import { request, useKey } from "./api.js";
import { Languages } from "./languages.js";
import { setUpListening } from "./listening.js";
import { setUpTyping } from "./typing.js";
import { byId } from "./view.js";

async function start() {
  try {
    const [models, listed] = await Promise.all([request("v1/models"), request("languages")]);
    const languages = new Languages(listed);
    const recognizers = models.data.filter((model) => model.task === "speech");
    byId("unlock").hidden = true;
    byId("problem").textContent = "";
    if (listed.length) setUpTyping(languages);
    if (recognizers.length) setUpListening(recognizers, languages);
  } catch (error) {
    const isFirstAsking = error.status === 401 && byId("unlock").hidden;
    byId("problem").textContent = isFirstAsking ? "" : error.message;
    if (isFirstAsking) byId("unlock").hidden = false;
    byId("key").focus();
  }
}

byId("unlock").addEventListener("submit", async (event) => {
  event.preventDefault();
  const button = event.target.querySelector("button");
  button.disabled = true;
  useKey(byId("key").value);
  await start();
  button.disabled = false;
});

start();
