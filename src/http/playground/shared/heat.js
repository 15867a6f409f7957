// The colour scales. Each lists the bounds between the style sheet's six levels, in bits.

import { make } from "./dom.js";

const TOKEN_PERCENTS = [50, 20, 5, 1, 0.1];

/** @typedef {{ bounds: number[], labels: string[] }} Scale */

/** @type {Scale} */
export const TOKEN_SCALE = {
  bounds: TOKEN_PERCENTS.map((percent) => Math.log2(100 / percent)),
  labels: [...TOKEN_PERCENTS.map((percent) => `Over ${percent}%`), `${TOKEN_PERCENTS.at(-1)}% or less`],
};

/** @type {(bounds: number[]) => Scale} */
const inBits = (bounds) => ({
  bounds,
  labels: [...bounds.map((bits) => `Under ${bits} bits`), `${bounds.at(-1)} bits or more`],
});

export const WORD_SCALES = { surprisal: inBits([2, 5, 8, 12, 16]), entropy: inBits([2, 4, 6, 8, 10]) };

/**
 * The value for `data-heat`.
 * @param {Scale} scale
 * @param {number} bits
 */
export function heat(scale, bits) {
  return String(scale.bounds.filter((bound) => bits >= bound).length);
}

/**
 * @param {HTMLElement} legend
 * @param {Scale} scale
 */
export function drawLegend(legend, scale) {
  const swatches = scale.labels.map((title, level) => make("i", { "data-heat": String(level), title }));
  legend.querySelector(".scale")?.replaceChildren(...swatches);
}
