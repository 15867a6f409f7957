// The Score tab's state: what is to be scored, and the scores. A score shows only beside its own text and model.

import { allModels, currentModel } from "../shared/models.js";
import { isCount, isNumber, isText, listOf, oneOf, optional, record } from "../shared/shape.js";
import { Store } from "../shared/store.js";

/** @import { Score } from "./scoring.js" */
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
    measure: /** @type {"surprisal" | "entropy"} */ ("surprisal"),
  },
  record({
    passage: isText,
    rival: isText,
    rivalModel: isText,
    mode: oneOf("one", "texts", "lines", "models"),
    measure: oneOf("surprisal", "entropy"),
  }),
);

const isFigure = optional(isNumber);
const isWord = record({ 0: isCount, 1: isCount, 2: isFigure, 3: isFigure, 4: isFigure, length: oneOf(5) });
const isScore = record({
  text: isText,
  fingerprint: isText,
  logprob: isNumber,
  entropy: isNumber,
  tokens: isCount,
  words: listOf((word) => Array.isArray(word) && isWord(word)),
});

/** Those of the last request. They can be worked out again, so if they do not fit the storage they are left out. */
export const scores = new Store("scores", /** @type {Score[]} */ ([]), listOf(isScore), {
  pack: (all) => [all, []],
  unpack: (stored) => stored,
});

export function rivalModel() {
  const others = allModels().filter((model) => model !== currentModel());
  return others.find(({ name }) => name === form.value.rivalModel) ?? others[0] ?? currentModel();
}

/**
 * White space around a text is left out, since a line break that came with a paste would count toward the last word.
 * @returns {Subject[]}
 */
export function subjects() {
  const [model, second] = [currentModel(), rivalModel()];
  const { mode, passage, rival } = form.value;
  const text = passage.trim();
  if (!model || !second) return [];
  if (mode === "models") return [model, second].map((model) => ({ label: model.name, text, model }));
  if (mode === "texts") return [{ label: "Text A", text, model }, { label: "Text B", text: rival.trim(), model }];
  if (mode === "one" || !text) return [{ label: "Text", text, model }];
  const lines = passage.split("\n").map((line, index) => ({ label: `Line ${index + 1}`, text: line.trim(), model }));
  return lines.filter((line) => line.text);
}

/** @param {Subject} subject */
export function scoreOf({ text, model }) {
  return scores.value.find((score) => score.text === text && score.fingerprint === model.fingerprint);
}

/** @typedef {Subject & { score: Score }} Result */

/**
 * The subjects with their scores, or none unless each has one.
 * @returns {Result[]}
 */
export function results() {
  const all = subjects().map((subject) => ({ ...subject, score: scoreOf(subject) }));
  return all.every(({ score }) => score) ? /** @type {Result[]} */ (all) : [];
}
