// The Score tab.

import { json } from "./api.js";
import { downloadCsv } from "./csv.js";
import { find, make, place } from "./dom.js";
import { number, percent } from "./format.js";
import { drawLegend, heat, WORD_SCALE } from "./heat.js";
import { Job } from "./job.js";
import { modelEvents } from "./model.js";
import { Readout } from "./readout.js";
import { keepTabStop, rove } from "./roving.js";

/** @import { Word } from "./csv.js" */

const STATUS = { running: "Scoring…", stopped: "Stopped.", failed: "" };

const passage = find("passage", HTMLTextAreaElement);
const map = find("words", HTMLElement);
const status = find("score-status", HTMLElement);
const download = find("download", HTMLButtonElement);
const tip = find("tip", HTMLElement);

export const readout = new Readout();

/** @type {Word[]} */
let scoredWords = [];

const job = new Job(find("score", HTMLElement), find("score-go", HTMLButtonElement), score, (state) => {
  if (state !== "done") status.textContent = STATUS[state];
});

function scoreCall() {
  // A line break that came along with a paste would count toward the last word.
  return { path: "v1/surprisal", body: { input: passage.value.trim() } };
}

function preview() {
  readout.setCall(scoreCall());
  readout.count(passage.value.trim());
}

/** @param {Word} word */
function drawWord({ word: text, logprob, surprisal }) {
  const known = logprob !== null && surprisal !== null;
  const detail = known ? `${number(surprisal, 1)} bits · ${percent(logprob)}` : "not scored";
  const attributes = { role: "img", tabindex: "-1", "aria-label": `${text}, ${detail}`, "data-detail": detail };
  return make("span", { ...attributes, ...(known && { "data-heat": heat(WORD_SCALE, logprob) }) }, text);
}

/** @param {{ text: string, words: Word[], surprisal: number, perplexity: ?number, scored_tokens: number }} scored */
function draw({ text, words, surprisal, perplexity, scored_tokens }) {
  // The offsets count code points.
  const characters = [...text];
  const fragment = new DocumentFragment();
  let drawn = 0;
  for (const word of words) {
    fragment.append(characters.slice(drawn, word.start).join(""), drawWord(word));
    drawn = word.end;
  }
  fragment.append(characters.slice(drawn).join(""));
  map.replaceChildren(fragment);
  keepTabStop(map);

  const shownPerplexity = perplexity === null ? "–" : number(perplexity, 1);
  find("perplexity", HTMLElement).textContent = shownPerplexity;
  find("bits", HTMLElement).textContent = words.length ? number(surprisal / words.length, 1) : "–";
  find("word-count", HTMLElement).textContent = number(words.length);
  find("token-count", HTMLElement).textContent = number(scored_tokens);
  find("score-empty", HTMLElement).hidden = tip.hidden = true;
  find("summary", HTMLElement).hidden = map.hidden = download.disabled = false;
  status.textContent = `The perplexity is ${shownPerplexity}. Choose a word to see its surprisal.`;
  scoredWords = words;
}

function score() {
  if (!passage.value.trim()) {
    status.textContent = "There is no text to score.";
    return passage.focus();
  }
  job.run(async (signal) => draw((await json(scoreCall(), { signal })).data[0]));
}

/** @param {EventTarget | null} word Anything but a word hides the tip. */
function showTip(word) {
  const isWord = word instanceof HTMLElement && word.parentElement === map;
  tip.hidden = !isWord;
  if (!isWord) return;
  tip.textContent = word.dataset.detail ?? "";
  place(tip, word);
}

for (const type of ["pointerover", "focusin"]) map.addEventListener(type, ({ target }) => showTip(target));
map.addEventListener("focusout", () => showTip(null));
map.addEventListener("pointerleave", () => showTip(document.activeElement));
addEventListener("scroll", () => tip.hidden || showTip(document.activeElement), true);
download.addEventListener("click", () => downloadCsv(scoredWords));
passage.addEventListener("input", () => {
  if (!map.hidden && !job.running) status.textContent = "The text has changed since it was scored.";
  preview();
});
modelEvents.addEventListener("change", preview);

rove(map);
drawLegend(find("score-legend", HTMLElement), WORD_SCALE);
preview();
