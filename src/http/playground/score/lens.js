// The logit lens: what each layer's state would predict if it went straight through the final norm and the head.

import { json } from "../shared/api.js";
import { Problem } from "../shared/errors.js";
import { number } from "../shared/format.js";
import { isCount, isNumber, isText, listOf, oneOf, optional, record } from "../shared/shape.js";

/**
 * One word at one layer. `guess` is the likeliest token where the word begins, if the word has a token of its own.
 * @typedef {[logprob: ?number, rank: ?number, guess: ?string, guessLogprob: ?number]} Cell
 */

/**
 * @typedef {object} Lens
 * @property {string[]} words The text's first.
 * @property {Cell[][]} layers From the embeddings to the last layer, each with a cell for each word.
 */

/** Each layer costs a pass through the head and a row of cells, so the lens shows only a text's start. */
const MAX_WORDS = 100;
const MAX_WORDS_IN_ALL = 400;
const MAX_CHARACTERS = 1000;

const isFigure = optional(isNumber);
const isCell = record({ 0: isFigure, 1: optional(isCount), 2: optional(isText), 3: isFigure, length: oneOf(4) });

/** @type {import("../shared/shape.js").Shape} */
export const isLens = (lens) =>
  record({ words: listOf(isText), layers: listOf(listOf((cell) => Array.isArray(cell) && isCell(cell))) })(lens) &&
  lens.layers.every((/** @type {Cell[]} */ cells) => cells.length === lens.words.length);

/**
 * @param {string} model
 * @param {string | string[]} input
 */
export function lensCall(model, input) {
  return { path: "v1/surprisal", body: { model, input, layer: "all", alternatives: 1, entropy: true } };
}

/**
 * @param {{ text: string, words: [number, number, ...unknown[]][] }} score It says where the server's words end.
 * @param {string} model
 * @param {number} textCount How many texts are shown together.
 * @param {AbortSignal} signal
 * @returns {Promise<Lens>}
 */
export async function readLens({ text, words }, model, textCount, signal) {
  const first = words.slice(0, Math.min(MAX_WORDS, Math.floor(MAX_WORDS_IN_ALL / textCount)));
  const last = first.findLast(([, end]) => end <= MAX_CHARACTERS);
  if (!last) throw new Problem(`The lens needs a whole word in the first ${number(MAX_CHARACTERS)} characters.`);
  /** @type {{ words: any[] }[]} */
  const layers = (await json(lensCall(model, [...text].slice(0, last[1]).join("")), { signal })).data;
  /** @type {(word: any) => Cell} */
  const cellOf = ({ logprob, rank, alternatives }) =>
    [logprob, rank, alternatives?.[0]?.token ?? null, alternatives?.[0]?.logprob ?? null];
  return { words: layers[0].words.map(({ word }) => word), layers: layers.map(({ words }) => words.map(cellOf)) };
}
