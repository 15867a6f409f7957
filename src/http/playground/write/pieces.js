// The Write tab's text, as a list of pieces that is never changed in place.

/** @typedef {[id: number, logprob: number]} Alternative */

/**
 * @typedef {object} Token
 * @property {number} id
 * @property {number} logprob
 * @property {Alternative[]} alternatives The likeliest first. The token itself is among them.
 * @property {number[]} [lead] The ids before it, if it follows typed text. At most one context of them is kept.
 * @property {string} [typed] The end of the typed text, which it spells again.
 */

/**
 * Typed text has no tokens. Generated text has one, or the several that spell a character together.
 * @typedef {{ text: string, tokens: Token[] }} Piece
 */

/**
 * Where a continuation starts: after the pieces, and after some tokens that are in none yet. If a person picked those
 * tokens, `picked` is their text.
 * @typedef {{ pieces: Piece[], open: Token[], picked?: string }} Start
 */

/** @param {Piece[]} pieces */
export function textOf(pieces) {
  return pieces.map((piece) => piece.text).join("");
}

/** @param {Piece} piece */
export function logprobOf(piece) {
  return piece.tokens.reduce((sum, token) => sum + token.logprob, 0);
}

/**
 * The pieces after an edit. A probability holds only while all before it stands, so the rest becomes typed text.
 * @param {Piece[]} pieces
 * @param {string} text
 * @returns {Piece[]}
 */
export function edited(pieces, text) {
  let [kept, end, offset] = [0, 0, 0];
  for (const [index, piece] of pieces.entries()) {
    if (!text.startsWith(piece.text, offset)) break;
    offset += piece.text.length;
    if (piece.tokens.length) [kept, end] = [index + 1, offset];
  }
  return [...pieces.slice(0, kept), ...(end < text.length ? [{ text: text.slice(end), tokens: [] }] : [])];
}

/**
 * The start that has an alternative in place of a token.
 * @param {Piece[]} pieces
 * @param {Piece} piece
 * @param {number} index Which of its tokens.
 * @param {Alternative} alternative
 * @returns {Start}
 */
export function branch(pieces, piece, index, [id, logprob]) {
  return {
    pieces: pieces.slice(0, pieces.indexOf(piece)),
    open: [...piece.tokens.slice(0, index), { ...piece.tokens[index], id, logprob }],
  };
}

/**
 * The ids up to a start, from the last token that knows what came before it.
 * @param {Start} start
 */
export function idsOf({ pieces, open }) {
  const tokens = [...pieces.flatMap((piece) => piece.tokens), ...open];
  const run = tokens.slice(Math.max(0, tokens.findLastIndex((token) => token.lead)));
  return [...(run[0]?.lead ?? []), ...run.map(({ id }) => id)];
}

/**
 * Ids after a generated token, because its text might be tokenized another way, or be only part of a character.
 * @param {Start} start
 */
export function promptOf(start) {
  return start.open.length || start.pieces.at(-1)?.tokens.length ? idsOf(start) : textOf(start.pieces);
}
