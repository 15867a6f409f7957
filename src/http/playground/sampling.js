// The sampling controls. Each input's id is its field in the API.

import { fill, find } from "./dom.js";
import { knownModel, modelEvents } from "./model.js";

export const samplingPanel = find("sampling", HTMLElement);
const inputs = [...samplingPanel.querySelectorAll("input")];

/** @returns {Record<string, number>} */
export function samplingFields() {
  const chosen = inputs.filter((input) => input.value !== "");
  return Object.fromEntries(chosen.map((input) => [input.id, input.valueAsNumber]));
}

function draw() {
  for (const slider of inputs.filter((input) => input.type === "range")) {
    const { off, offText = "off" } = slider.dataset;
    const text = slider.value === off ? offText : slider.value;
    slider.setAttribute("aria-valuetext", text);
    slider.previousElementSibling?.replaceChildren(text);
    fill(slider, (slider.valueAsNumber - Number(slider.min)) / (Number(slider.max) - Number(slider.min)));
  }
}

samplingPanel.addEventListener("input", draw);
modelEvents.addEventListener("change", () => {
  // The server leaves at least half of the context to the prompt.
  find("max_tokens", HTMLInputElement).max = String(Math.ceil((knownModel()?.context ?? 0) / 2));
  draw();
});
draw();
