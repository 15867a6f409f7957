// Scored words as a CSV file.

import { make } from "../shared/dom.js";
import { bitsOf } from "../shared/format.js";

/** @import { Result } from "./results.js" */

const HEADER = "position,word,start,end,logprob,surprisal,entropy,rank,text,model";
/** A download reads its address some time after the click. */
const DOWNLOAD_MS = 60_000;

/** @param {string} word */
function cell(word) {
  // A spreadsheet would take these for formulas.
  const text = /^[=+\-@\t\r]/.test(word) ? `'${word}` : word;
  // Where the comma is the decimal mark, a spreadsheet starts a new cell after a bare semicolon.
  return /[",;\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

/** @param {Result} result */
function rowsOf({ label, model, score }) {
  const characters = [...score.text];
  const source = [label === model ? "Text" : cell(label), cell(model)];
  return score.words.map(([start, end, logprob, entropy, rank], index) => {
    const [word, surprisal] = [cell(characters.slice(start, end).join("")), logprob === null ? null : bitsOf(logprob)];
    return [index + 1, word, start, end, logprob, surprisal, entropy, rank, ...source].join(",");
  });
}

/** @param {Result[]} results */
export function downloadCsv(results) {
  const text = [HEADER, ...results.flatMap(rowsOf), ""].join("\n");
  // Without this mark, Excel misreads anything but ASCII.
  const mark = /\P{ASCII}/u.test(text) ? "\ufeff" : "";
  const href = URL.createObjectURL(new Blob([mark, text], { type: "text/csv;charset=utf-8" }));
  make("a", { href, download: "surprisal.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_MS);
}
