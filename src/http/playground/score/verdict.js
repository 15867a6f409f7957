// Says in a sentence what a set of scores comes to.

import { bitsOf, number } from "../shared/format.js";

/** A smaller difference would be shown as 0.0 bits. */
export const TIE_BITS = 0.05;
/** Past this, the odds are too long a number to read. */
const MAX_BITS_AS_ODDS = 20;
const UNLIKE_LENGTHS = 1.5;

/** @param {import("./results.js").Result[]} results */
export function verdict(results) {
  const [best, next] = results.toSorted((a, b) => b.score.logprob - a.score.logprob);
  if (!next) return `The text has ${number(bitsOf(best.score.logprob), 1)} bits of surprisal in all.`;
  const gap = bitsOf(next.score.logprob - best.score.logprob);
  if (gap < TIE_BITS) return `${best.label} and ${next.label} are level.`;
  const odds = gap <= MAX_BITS_AS_ODDS ? `, or ${number(2 ** gap, gap < 3 ? 2 : 0)} to 1` : "";
  const margin = `by ${number(gap, 1)} bits${odds}`;
  if (best.model !== next.model) return `The text is likelier under ${best.label} than under ${next.label}, ${margin}.`;
  const lengths = results.map(({ score }) => score.text.length);
  const isUneven = Math.max(...lengths) > UNLIKE_LENGTHS * Math.min(...lengths);
  const lead = results.length > 2 ? "the likeliest, ahead of" : "likelier than";
  const caution = isUneven ? " The lengths differ much, and a shorter text is nearly always likelier." : "";
  return `${best.label} is ${lead} ${next.label} ${margin}.${caution}`;
}
