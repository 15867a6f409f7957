// The colour scales. Each lists the bounds between the style sheet's six levels, in bits of surprisal.

import { make } from "./dom.js";

const TOKEN_PERCENTS = [50, 20, 5, 1, 0.1];
const WORD_BITS = [2, 5, 8, 12, 16];

/** @typedef {{ bounds: number[], labels: string[] }} Scale */

/** @type {Scale} */
export const TOKEN_SCALE = {
  bounds: TOKEN_PERCENTS.map((percent) => Math.log2(100 / percent)),
  labels: [...TOKEN_PERCENTS.map((percent) => `Over ${percent}%`), `${TOKEN_PERCENTS.at(-1)}% or less`],
};

/** @type {Scale} */
export const WORD_SCALE = {
  bounds: WORD_BITS,
  labels: [...WORD_BITS.map((bits) => `Under ${bits} bits`), `${WORD_BITS.at(-1)} bits or more`],
};

/**
 * The value for `data-heat`.
 * @param {Scale} scale
 * @param {number} logprob
 */
export function heat(scale, logprob) {
  return String(scale.bounds.filter((bound) => -logprob / Math.LN2 >= bound).length);
}

/**
 * @param {HTMLElement} legend
 * @param {Scale} scale
 */
export function drawLegend(legend, scale) {
  const swatches = scale.labels.map((title, level) => make("i", { "data-heat": String(level), title }));
  legend.querySelector(".scale")?.replaceChildren(...swatches);
}
