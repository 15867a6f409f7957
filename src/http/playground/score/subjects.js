// The Score tab's form, and the texts and models that it asks about.

import { allModels, currentModel, modelEvents } from "../shared/models.js";
import { announce } from "../shared/news.js";
import { isText, oneOf, record } from "../shared/shape.js";
import { Store } from "../shared/store.js";

/** @typedef {{ label: string, text: string, model: import("../shared/models.js").Model }} Subject */

export const MAX_PASSAGE_LENGTH = 100_000;
export const MAX_LINES = 50;

export const form = new Store(
  "score-form",
  {
    passage:
      "She poured herself a cup of coffee and opened the morning paper. " +
      "Then she poured herself a cup of gravel and opened the morning giraffe.",
    rival: "",
    rivalModel: "",
    mode: "one",
    measure: /** @type {"surprisal" | "entropy" | "lens"} */ ("surprisal"),
  },
  record({
    passage: isText,
    rival: isText,
    rivalModel: isText,
    mode: oneOf("one", "texts", "lines", "models"),
    measure: oneOf("surprisal", "entropy", "lens"),
  }),
);

/** @param {string} text */
export const isBlank = (text) => !/\S/.test(text);

export function rivalModel() {
  const others = allModels().filter((model) => model !== currentModel());
  return others.find(({ name }) => name === form.value.rivalModel) ?? others[0] ?? currentModel();
}

/**
 * Each text is as it was typed, since the server decides what white space counts toward.
 * @returns {Subject[]}
 */
export function subjects() {
  const [model, second] = [currentModel(), rivalModel()];
  const { mode, passage: text, rival } = form.value;
  if (!model || !second) return [];
  if (mode === "models") return [model, second].map((model) => ({ label: model.name, text, model }));
  if (mode === "texts") return [{ label: "Text A", text, model }, { label: "Text B", text: rival, model }];
  if (mode === "one" || isBlank(text)) return [{ label: "Text", text, model }];
  const lines = text.split("\n").map((line, index) => ({ label: `Line ${index + 1}`, text: line, model }));
  return lines.filter((line) => !isBlank(line.text));
}

/** The name of the model that the comparison was last shown with. */
let shownRival = form.value.rivalModel;

function announceLostRival() {
  const name = rivalModel()?.name ?? shownRival;
  const isLost = shownRival && name !== shownRival && !allModels().some((model) => model.name === shownRival);
  if (isLost && form.value.mode === "models") {
    announce("rival", `${shownRival} is no longer served, so Score now compares with ${name}.`);
  }
  shownRival = name;
}

form.listen(announceLostRival);
modelEvents.addEventListener("change", announceLostRival);
