// The Write tab's state: the text with its history, and the two switches.

import { currentModel } from "../shared/models.js";
import { isCount, isFlag, isNumber, isText, listOf, oneOf, optional, record } from "../shared/shape.js";
import { Store } from "../shared/store.js";
import { sharedStart, Timeline } from "../shared/timeline.js";
import { edited, textOf } from "./pieces.js";

/** @import { Piece, Start, Token } from "./pieces.js" */

/**
 * How a continuation ended. It is `picked` if the person picked the end of the text.
 * @typedef {{ written: number, ending: "length" | "stop" | "unfinished" | "picked" }} Outcome
 */

/**
 * @typedef {object} Draft
 * @property {Piece[]} items
 * @property {string} fingerprint That of the model whose tokens these are.
 * @property {(Outcome & { kept: number, rest: Piece[], open: Token[], picked?: string }) | null} reply The continuation
 *   that ends the text, which started after `kept` items and `rest`. It is null after an edit, which a retry would
 *   throw away.
 */

export const MAX_DRAFT_LENGTH = 100_000;
export const STORY = "The old lighthouse keeper had one rule, and on the night of the storm he broke it.";

const isTokens = listOf(
  record({
    id: isCount,
    logprob: isNumber,
    alternatives: listOf(record({ 0: isCount, 1: isNumber, length: oneOf(2) })),
    lead: optional(listOf(isCount)),
    typed: optional(isText),
  }),
);
const isPieces = listOf(record({ text: isText, tokens: isTokens }));
const isReply = record({
  written: isCount,
  ending: isText,
  kept: isCount,
  rest: isPieces,
  open: isTokens,
  picked: optional(isText),
});

/** @type {(text: string) => Draft} */
export const plainDraft = (text) => ({ items: edited([], text), fingerprint: "", reply: null });

export const drafts = new Timeline("write", {
  first: plainDraft(STORY),
  shape: record({ items: isPieces, fingerprint: isText, reply: optional(isReply) }),
  essence: ({ items }) => plainDraft(textOf(items)),
});

export const switches = new Store(
  "switches",
  { colour: true, suggest: true },
  record({ colour: isFlag, suggest: isFlag }),
);

/** One model's token ids and probabilities mean nothing to another, which sees them as typed text. */
const isForeign = () => drafts.now.fingerprint !== (currentModel()?.fingerprint ?? drafts.now.fingerprint);

export function currentPieces() {
  const { items } = drafts.now;
  return isForeign() ? edited([], textOf(items)) : items;
}

/**
 * @param {string} text
 * @returns {Draft}
 */
export function editedDraft(text) {
  const { items, fingerprint } = drafts.now;
  return { items: edited(items, text), fingerprint, reply: null };
}

/**
 * @param {Start} start
 * @param {Piece[]} items
 * @param {string} fingerprint
 * @param {Outcome} outcome
 * @returns {Draft}
 */
export function continuedDraft({ pieces, open, picked }, items, fingerprint, outcome) {
  const kept = sharedStart(pieces, items);
  return { items, fingerprint, reply: { ...outcome, kept, rest: pieces.slice(kept), open, picked } };
}

/**
 * A start in the present draft, as the present model reads it. Another model gets a pick as typed text.
 * @param {Start} start
 * @returns {Start}
 */
export function forCurrentModel(start) {
  if (!isForeign()) return start;
  return { pieces: edited([], textOf(start.pieces) + (start.picked ?? "").replace(/\ufffd+$/, "")), open: [] };
}

/**
 * Where the continuation that ends the text started, if there is one to retry.
 * @returns {Start | null}
 */
export function lastStart() {
  const { items, reply } = drafts.now;
  if (!reply || reply.ending === "picked") return null;
  const pieces = [...items.slice(0, reply.kept), ...reply.rest];
  // Where the pick's own text is not known, it is within the piece that follows.
  const isUnspelled = isForeign() && reply.open.length > 0 && !reply.picked?.match(/[^\ufffd]$/);
  return { pieces, open: reply.open, picked: isUnspelled ? items[pieces.length]?.text : reply.picked };
}
