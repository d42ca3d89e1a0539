// Showing things. Text only ever goes in as text nodes, never as markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** A paragraph of final words, followed by greyed ones. */
export function line(committed, tentative = "") {
  const parts = [
    element("span", { className: "committed" }, committed),
    element("span", { className: "tentative", ariaHidden: "true" }, tentative),
  ];
  return element("p", { dir: "auto" }, ...parts);
}

/** Change a pane, and keep its end in view unless the reader has scrolled away from it. */
export function following(pane, change) {
  const atEnd = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 40;
  change();
  if (atEnd) pane.scrollTop = pane.scrollHeight;
}

/** Offer [value, label] pairs, keeping the choice if it is still among them. */
export function offer(select, choices) {
  const chosen = select.selectedOptions[0]?.value;
  select.replaceChildren(...choices.map(([value, label]) => new Option(label, value)));
  if (choices.some(([value]) => value === chosen)) select.value = chosen;
}

export function showValue(slider, describe) {
  const show = () => (byId(`${slider.id}-shown`).value = describe(Number(slider.value)));
  slider.addEventListener("input", show);
  show();
}
