// The sampling controls. Each slider's id is its field in the API.

import { enable, onPress } from "./buttons.js";
import { fill, find } from "./dom.js";
import { bind } from "./fields.js";
import { currentModel, modelEvents } from "./models.js";
import {
  changesFor, isSeedValid, longestReply, setChanges, settings, sliderValues, unseenDefaults,
} from "./sampling.js";

const seed = find("seed", HTMLInputElement);
const reset = find("defaults", HTMLButtonElement);
const sliders = Object.keys(sliderValues(null)).map((name) => {
  const slider = find(name, HTMLInputElement);
  return { slider, min: Number(slider.min), max: Number(slider.max) };
});

function draw() {
  const model = currentModel();
  const values = sliderValues(model);
  for (const { slider, min, max } of sliders) {
    // A model's default may lie between the slider's steps or past its end, so the label shows the setting itself.
    const value = values[slider.id];
    const end = slider.id === "max_tokens" ? longestReply(model) : max;
    const { off, offText = "off" } = slider.dataset;
    const text = String(value) === off ? offText : String(value);
    Object.assign(slider, { max: end, value });
    slider.setAttribute("aria-valuetext", text);
    slider.previousElementSibling?.replaceChildren(text);
    fill(slider, (value - min) / (end - min));
  }
  seed.placeholder = model?.defaults.seed >= 0 ? String(model?.defaults.seed) : "random";
  seed.setAttribute("aria-invalid", String(!isSeedValid()));
  const unseen = unseenDefaults(model).join(", ");
  find("unseen", HTMLElement).textContent = unseen && `This model also sets ${unseen}.`;
  enable(reset, Object.keys(changesFor(model)).length > 0);
}

export function startControls() {
  for (const { slider } of sliders) {
    slider.addEventListener("input", () => {
      setChanges(currentModel(), { ...changesFor(currentModel()), [slider.id]: slider.valueAsNumber });
    });
  }
  bind(seed, settings, "seed");
  onPress(reset, () => setChanges(currentModel(), {}));
  settings.listen(draw);
  modelEvents.addEventListener("change", draw);
  draw();
}
