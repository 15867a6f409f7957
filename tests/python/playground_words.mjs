// Scores a JSON list of texts from standard input with the playground's own module, and prints every word's figures.

/* global AbortController, console, fetch, location, process, URL */

import { json } from "node:stream/consumers";

globalThis.location = new URL(process.argv[2]);
const { scoreText } = await import("../../src/http/playground/score/scoring.js");

const [card] = (await (await fetch(new URL("v1/models", location))).json()).data;
// The playground sends a text in parts by the context's size, so a small one has these short texts cut too.
const model = { name: card.id, fingerprint: card.fingerprint, context: 8 };
const rows = [];
for (const text of await json(process.stdin)) {
  const score = await scoreText(text, model, new AbortController().signal, () => {});
  for (const [start, end, logprob, entropy, rank] of score.words) {
    rows.push({ word: [...score.text].slice(start, end).join(""), surprisal: -logprob / Math.LN2, entropy, rank });
  }
}
console.log(JSON.stringify(rows));
