// Scores a text. A long one goes in parts, so that there is progress to show and no request takes long.

import { json, tokenize } from "../shared/api.js";

/** @import { Model } from "../shared/models.js" */

/**
 * Offsets count code points. The figures are null for a word that has nothing before it.
 * @typedef {[start: number, end: number, logprob: ?number, entropy: ?number, rank: ?number]} Word
 */

/**
 * @typedef {object} Score
 * @property {string} text
 * @property {string} fingerprint That of the model that gave it.
 * @property {number} logprob
 * @property {number} entropy The sum over the scored tokens.
 * @property {number} tokens
 * @property {number} [bytes] Those that the server spreads the bits over.
 * @property {Word[]} words
 * @property {import("./lens.js").Lens} [lens]
 */

/** With GPT-2's tokens, a part is then about one stride of the server's windows. */
const CHARACTERS_PER_CONTEXT_TOKEN = 2;

/**
 * Cuts only between a letter or a mark and a space that leads to more, so that the parts score as the whole text does.
 * @param {string} text
 * @param {number} length
 */
function partsOf(text, length) {
  const cuts = [0];
  for (const { index } of text.matchAll(/(?<=[\p{L}\p{N}\p{P}])[ \n](?=\n?\S)/gu)) {
    if (index - cuts[cuts.length - 1] >= length) cuts.push(index);
  }
  return cuts.map((start, index) => text.slice(start, cuts[index + 1]));
}

/**
 * Each part has all before it as context, so the server lays its windows as it would over the whole text.
 * @param {string[]} parts
 * @param {Model} model
 * @param {AbortSignal} signal
 * @param {(length: number) => void} onProgress
 */
async function scoreParts(parts, model, signal, onProgress) {
  /** @type {Score} */
  const score = { text: "", fingerprint: model.fingerprint, logprob: 0, entropy: 0, tokens: 0, words: [] };
  const ids = [];
  for (const input of parts) {
    const body = { model: model.name, input, entropy: true, ...(score.text && { context: score.text, separator: "" }) };
    const [part] = (await json({ path: "v1/surprisal", body }, { signal })).data;
    const offset = [...score.text].length;
    for (const { start, end, logprob, entropy, rank } of part.words) {
      score.words.push([offset + start, offset + end, logprob, entropy, rank]);
    }
    for (const { id, entropy } of part.tokens) {
      ids.push(id);
      score.entropy += entropy ?? 0;
    }
    score.text += input;
    score.logprob += part.logprob;
    score.tokens += part.scored_tokens;
    score.bytes = (score.bytes ?? 0) + (part.bits_per_byte ? Math.round(part.surprisal / part.bits_per_byte) : 0);
    onProgress(score.text.length);
  }
  return { score, ids };
}

/**
 * @param {string} text
 * @param {Model} model
 * @param {AbortSignal} signal
 * @param {(length: number) => void} onProgress With how much of the text is done.
 */
export async function scoreText(text, model, signal, onProgress) {
  const parts = partsOf(text, CHARACTERS_PER_CONTEXT_TOKEN * model.context);
  const { score, ids } = await scoreParts(parts, model, signal, onProgress);
  // A few tokenizers have tokens that span a space, and for those a cut would change the figures.
  if (parts.length === 1 || String(ids) === String(await tokenize(model.name, text, { signal }))) return score;
  return (await scoreParts([text], model, signal, onProgress)).score;
}
