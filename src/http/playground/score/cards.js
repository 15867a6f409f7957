// Draws scores side by side, each with its totals and its coloured words.

import { find, make } from "../shared/dom.js";
import { bitsOf, counted, number, percent } from "../shared/format.js";
import { heat, WORD_SCALES } from "../shared/heat.js";
import { keepTabStop, rove } from "../shared/roving.js";
import { drawLens } from "./grid.js";
import { showTip, tipWithin } from "./tip.js";
import { TIE_BITS } from "./verdict.js";

/** @import { Score, Word } from "./scoring.js" */
/** @import { Result } from "./results.js" */
/** @typedef {keyof typeof WORD_SCALES} Measure */

const cards = find("cards", HTMLElement);

/** @type {unknown[]} What the cards were drawn from. A long text takes too long to draw again at every change. */
let drawn = [];

/**
 * @param {string} text
 * @param {Word} word
 * @param {Measure} measure
 */
function drawWord(text, [, , logprob, entropy, rank], measure) {
  /** @type {(detail: string) => Record<string, string>} */
  const told = (detail) => ({ role: "img", tabindex: "-1", "aria-label": `${text}, ${detail}`, "data-detail": detail });
  if (logprob === null) return make("span", told("not scored"), text);
  const surprisal = bitsOf(logprob);
  const figures =
    entropy === null || rank === null
      ? "it has no token of its own"
      : `${percent(logprob)} · rank ${number(rank)} · entropy ${number(entropy, 1)}`;
  const bits = { surprisal, entropy }[measure];
  const colour = bits !== null && { "data-heat": heat(WORD_SCALES[measure], bits) };
  return make("span", { ...told(`${number(surprisal, 1)} bits · ${figures}`), ...colour }, text);
}

/**
 * @param {Result} result
 * @param {Measure} measure
 */
function drawWords({ label, score }, measure) {
  const name = `${label}: words. Arrow keys move.`;
  const map = make("div", { class: "words", dir: "auto", role: "toolbar", "aria-label": name });
  const characters = [...score.text];
  let done = 0;
  for (const word of score.words) {
    const [start, end] = word;
    map.append(characters.slice(done, start).join(""), drawWord(characters.slice(start, end).join(""), word, measure));
    done = end;
  }
  map.append(characters.slice(done).join(""));
  rove(map);
  keepTabStop(map);
  return map;
}

/** @param {Score} score */
function drawFigures({ text, logprob, entropy, tokens, bytes = new TextEncoder().encode(text).length }) {
  const figures = {
    "Total bits": number(bitsOf(logprob), 1),
    Perplexity: tokens ? number(Math.exp(-logprob / tokens), 1) : "–",
    "Bits a byte": bytes ? number(bitsOf(logprob) / bytes, 2) : "–",
    "Mean entropy": tokens ? number(entropy / tokens, 1) : "–",
  };
  const pairs = Object.entries(figures).map(([name, value]) => [make("dt", {}, name), make("dd", {}, value)]);
  return make("dl", {}, ...pairs.map((pair) => make("div", {}, ...pair)));
}

/**
 * @param {Result[]} results
 * @param {Measure | "lens"} view
 */
export function drawCards(results, view) {
  const measure = view === "lens" ? "surprisal" : view;
  const sources = [view, ...results.flatMap(({ label, model, score }) => [label, model, score])];
  if (sources.length === drawn.length && sources.every((source, index) => source === drawn[index])) return;
  drawn = sources;
  const best = Math.max(...results.map(({ score }) => score.logprob));
  const elements = results.map((result) => {
    const { label, model, score } = result;
    if (view === "lens" && score.lens) return drawLens(result, score.lens, results.length === 1);
    const gap = bitsOf(score.logprob - best);
    const isBest = gap < TIE_BITS;
    const standing = make("b", isBest ? { class: "best" } : {}, isBest ? "Likeliest" : `+${number(gap, 1)} bits`);
    const size = make("small", {}, `${counted(score.words.length, "word")}, ${counted(score.tokens, "token")}`);
    if (model && model !== label) size.append(` · ${model}`);
    const head = make("div", { class: "head" }, make("h2", {}, label), results.length > 1 ? standing : "");
    return make("section", { class: "card" }, head, size, drawFigures(score), drawWords(result, measure));
  });
  cards.replaceChildren(...elements);
  showTip(null);
}

tipWithin(cards);
