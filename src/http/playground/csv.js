// Scored words as a CSV file.

import { make } from "./dom.js";

/** @typedef {{ word: string, start: number, end: number, logprob: number | null, surprisal: number | null }} Word */

/** A download reads its address some time after the click. */
const DOWNLOAD_MS = 60_000;

/** @param {string} word */
function cell(word) {
  // A spreadsheet would take these for formulas.
  const text = /^[=+\-@\t\r]/.test(word) ? `'${word}` : word;
  return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

/** @param {Word[]} words */
export function downloadCsv(words) {
  const rows = words.map(({ word, start, end, logprob, surprisal }, index) =>
    [index + 1, cell(word), start, end, logprob, surprisal].join(","),
  );
  const text = ["position,word,start,end,logprob,surprisal", ...rows, ""].join("\n");
  // Without this mark, Excel misreads anything but ASCII.
  const mark = /\P{ASCII}/u.test(text) ? "\ufeff" : "";
  const href = URL.createObjectURL(new Blob([mark, text], { type: "text/csv;charset=utf-8" }));
  make("a", { href, download: "surprisal.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_MS);
}
