// The Write tab's text, as a list of pieces that is never changed in place.

/**
 * @typedef {object} Token
 * @property {number} id
 * @property {number} logprob
 * @property {{ id: number, logprob: number }[]} alternatives The likeliest first. The token itself is among them.
 * @property {number[]} history Shared by the tokens of one reply. The first `index` ids came before this one.
 * @property {number} index
 */

/**
 * Typed text has no tokens. Generated text has one, or the several that spell a character together.
 * @typedef {{ text: string, tokens: Token[] }} Piece
 */

/**
 * Where a continuation starts: after the pieces, and after some tokens that are in none yet.
 * @typedef {{ pieces: Piece[], open: Token[] }} Start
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
 * @param {Token} token
 * @param {{ id: number, logprob: number }} alternative
 * @returns {Start}
 */
export function branch(pieces, piece, token, alternative) {
  return {
    pieces: pieces.slice(0, pieces.indexOf(piece)),
    open: [...piece.tokens.slice(0, piece.tokens.indexOf(token)), { ...token, ...alternative }],
  };
}

/**
 * Ids after a generated token, because its text might be tokenized another way, or be only part of a character.
 * @param {Start} start
 */
export function promptOf({ pieces, open }) {
  const last = open.at(-1) ?? pieces.at(-1)?.tokens.at(-1);
  return last ? [...last.history.slice(0, last.index), last.id] : textOf(pieces);
}
