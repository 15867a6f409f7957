// Draws the logit lens as a figure that explains itself: words across, layers down, and a key.

import { onPress } from "../shared/buttons.js";
import { make } from "../shared/dom.js";
import { bitsOf, counted, number, percent, visible } from "../shared/format.js";
import { keepTabStop, rove } from "../shared/roving.js";

/** @import { Cell, Lens } from "./lens.js" */

/** The bounds between the style sheet's shades, in bits. Early layers are so far off that the steps must widen. */
const BOUNDS = [1, 2, 4, 6, 9, 12, 16, 24, 32];
/** On a full screen, a figure that would have to shrink more than this scrolls instead. */
const SMALLEST_SCALE = 0.75;

/** @param {string} token A cell has no room for the space that begins most tokens, or for a part-character's bytes. */
const brief = (token) => (token.startsWith("bytes:\\x") ? "\ufffd" : visible(token.replace(/^ (?=\S)/, "")));

/**
 * @param {Cell} cell
 * @param {string} word
 * @param {number} layer
 */
function drawCell([logprob, rank, guess, guessLogprob], word, layer) {
  // The marks keep a word in another script from reordering the figures beside it.
  const quoted = (/** @type {string} */ text) => `“\u2068${text}\u2069”`;
  const title = `Layer ${layer} · ${quoted(word)}`;
  /** @type {(detail: string) => Record<string, string>} */
  const told = (detail) => ({ role: "gridcell", tabindex: "-1", "aria-label": detail, "data-detail": detail });
  if (logprob === null || rank === null || guess === null || guessLogprob === null) {
    return make("td", told(`${title}\nNot scored by itself`));
  }
  const bits = bitsOf(logprob);
  const figures = `${number(bits, 1)} bits · ${percent(logprob)} · rank ${number(rank)}`;
  const likeliest = `Likeliest token: ${quoted(visible(guess).replace(/^·(?=[^·])/, " "))} · ${percent(guessLogprob)}`;
  const shade = String(BOUNDS.filter((bound) => bits >= bound).length);
  const attributes = { ...told(`${title}\n${figures}\n${likeliest}`), "data-shade": shade };
  return make("td", attributes, make("bdi", rank === 1 ? { class: "hit" } : {}, brief(guess)));
}

/**
 * @param {string} label
 * @param {Lens} lens
 */
function drawTable(label, { words, layers }) {
  /** @type {Record<number, string>} */
  const notes = { 0: "input", [layers.length - 1]: "output" };
  const heads = words.map((word) => make("th", { scope: "col", title: word }, make("span", {}, word)));
  const rows = layers.map((cells, layer) => {
    const name = make("th", { scope: "row" }, make("bdi", {}, make("small", {}, notes[layer] ?? ""), ` ${layer}`));
    return make("tr", {}, name, ...cells.map((cell, index) => drawCell(cell, words[index], layer)));
  });
  const corner = make("th", { scope: "col" }, make("bdi", {}, "Layer"));
  const attributes = { role: "grid", "aria-label": `${label}: the logit lens. Arrow keys move.` };
  const head = make("thead", {}, make("tr", {}, corner, ...heads));
  const table = make("table", attributes, head, make("tbody", {}, ...rows));
  rove(table, words.length);
  keepTabStop(table);
  // The words give the direction, since all else is in a `bdi`.
  return make("div", { class: "grid", dir: "auto" }, table);
}

function drawKey() {
  const shades = [0, ...BOUNDS].map((bound, shade) =>
    make("span", {}, make("i", { "data-shade": String(shade) }), String(bound)),
  );
  return make(
    "div",
    { class: "key" },
    make("p", {}, "A cell is the layer's guess at the word's first token, ", make("b", {}, "bold if right"), "."),
    make("div", { class: "ramp" }, make("p", {}, "The word's surprisal (bits)"), make("div", {}, ...shades)),
  );
}

/** @param {HTMLElement} figure */
function fullScreenButton(figure) {
  const button = make("button", { class: "quiet" }, "Full screen");
  onPress(button, () => (document.fullscreenElement ? document.exitFullscreen() : figure.requestFullscreen()));
  figure.addEventListener("fullscreenchange", () => {
    button.textContent = document.fullscreenElement ? "Close" : "Full screen";
    figure.style.removeProperty("--scale");
    const table = figure.querySelector("table");
    if (!document.fullscreenElement || !table) return;
    const fit = Math.min((0.94 * screen.width) / table.offsetWidth, (0.68 * screen.height) / table.offsetHeight);
    figure.style.setProperty("--scale", String(Math.max(SMALLEST_SCALE, fit)));
  });
  return button;
}

/**
 * @param {import("./results.js").Result} result
 * @param {Lens} lens
 * @param {boolean} isAlone Whether no other text is shown with it.
 */
export function drawLens({ label, model, score }, lens, isAlone) {
  const isCut = lens.words.length < score.words.length;
  const extent = isCut ? `the first ${number(lens.words.length)} of ${counted(score.words.length, "word")}` : "";
  const source = [isAlone || label === model ? "" : label, model, extent].filter(Boolean).join(" · ");
  const caption = make("figcaption", {}, make("h2", {}, "The logit lens"), make("small", {}, source));
  const figure = make("figure", { class: "lens" }, caption, drawTable(label, lens), drawKey());
  if (document.fullscreenEnabled) caption.append(fullScreenButton(figure));
  return figure;
}
