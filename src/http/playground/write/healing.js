// Joins a reply to typed text. The server heals the text's end, so the reply's first token may spell that again.

import { detokenize, tokenize } from "../shared/api.js";
import { edited, textOf } from "./pieces.js";

/** @import { Start } from "./pieces.js" */

/** The server takes back at most this many of the prompt's tokens. */
const MAX_RESPELLED = 8;

/** @param {string} text */
const wholePart = (text) => text.replace(/\ufffd+$/, "");

/**
 * Finds how many of the prompt's last tokens the reply has replaced: without them, the ids spell the text.
 * @param {number[]} tail
 * @param {number[]} reply
 * @param {string} added
 * @param {(ids: number[]) => Promise<string>} spell
 * @returns {Promise<[count: number, text: string]>}
 */
async function findRespelled(tail, reply, added, spell) {
  const typed = await spell(tail);
  const wanted = wholePart(typed + added);
  let found = null;
  for (let count = 0; count <= Math.min(MAX_RESPELLED, tail.length); count += 1) {
    const spelled = wholePart(await spell([...tail.slice(0, tail.length - count), ...reply]));
    // What may be the start of a stop string is held back, and then the ids spell more than has been added.
    if (spelled.startsWith(wanted)) found = spelled === wanted ? count : (found ?? count);
    if (spelled === wanted) break;
  }
  return found ? [found, typed.slice(wholePart(await spell(tail.slice(0, -found))).length)] : [0, ""];
}

/**
 * Gives the reply's first token the ids before it, and takes from the typed text what that token spells again.
 * @param {Start} start The typed text, and the reply's tokens so far.
 * @param {{ added: string, promptTokens: number, startToken: number }} reply
 * @param {import("../shared/models.js").Model} model
 * @param {AbortSignal} signal
 * @returns {Promise<[Start, string]>} With the whole text of the open tokens.
 */
export async function heal({ pieces, open }, { added, promptTokens, startToken }, model, signal) {
  const text = textOf(pieces);
  const ids = await tokenize(model.name, text, { signal });
  const [tail, reply] = [ids.slice(-2 * MAX_RESPELLED), open.map(({ id }) => id)];
  const [count, respelled] = await findRespelled(tail, reply, added, (ids) => detokenize(model.name, ids, { signal }));
  // The server puts the start token first where the reply might have had nothing before it.
  const lead = [...(promptTokens > ids.length ? [startToken] : []), ...ids.slice(0, ids.length - count)];
  // A tokenizer may change a text's case or spacing, but what was typed stays as it is.
  const taken = text.endsWith(respelled) ? respelled : "";
  const start = {
    pieces: edited(pieces, text.slice(0, text.length - taken.length)),
    open: open.with(0, { ...open[0], lead: lead.slice(-model.context), ...(taken && { typed: taken }) }),
  };
  return [start, taken + added];
}
