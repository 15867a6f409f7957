// What a person may pick in place of a generated token.

import { detokenize, specialTokens } from "../shared/api.js";
import { branch, idsOf } from "./pieces.js";

/** @import { Piece, Start } from "./pieces.js" */

/**
 * @typedef {object} Choice
 * @property {Piece} piece The piece that it replaces.
 * @property {number} index Which of the piece's tokens it differs in.
 * @property {import("./pieces.js").Alternative} alternative
 * @property {string} text With that of the piece's earlier tokens, after which it may complete a character.
 * @property {boolean} endsText
 */

/**
 * @param {Piece[]} pieces
 * @param {Piece} piece
 * @param {string} model
 * @param {AbortSignal} signal
 * @returns {Promise<Choice[][]>} A list for each of the piece's tokens.
 */
export async function listChoices(pieces, piece, model, signal) {
  // Some tokenizers spell a word's space only after another token.
  const previous = idsOf(branch(pieces, piece, 0, [0, 0])).slice(-2, -1);
  const [{ ends }, before] = await Promise.all([
    specialTokens(model, { signal }),
    detokenize(model, previous, { signal }),
  ]);
  const lists = piece.tokens.map((token, index) => {
    const earlier = piece.tokens.slice(0, index).map(({ id }) => id);
    const choices = token.alternatives.map(async (alternative) => {
      const [id] = alternative;
      const spelled = await detokenize(model, [...previous, ...earlier, id], { signal });
      const text = (spelled.startsWith(before) ? spelled.slice(before.length) : spelled).replaceAll("\r", "");
      return { piece, index, alternative, text, endsText: ends.includes(id) };
    });
    return Promise.all(choices);
  });
  return Promise.all(lists);
}

/**
 * @param {Piece[]} pieces
 * @param {Choice} choice
 * @returns {Start}
 */
export function startOf(pieces, { piece, index, alternative, text }) {
  return { ...branch(pieces, piece, index, alternative), picked: text };
}
