// Streams a completion onto the Write tab's pieces.

import { detokenize, stream, tokenize } from "./api.js";
import { describeModel } from "./model.js";
import { promptOf } from "./pieces.js";
import { samplingFields } from "./sampling.js";

/** @import { Piece, Start } from "./pieces.js" */

const ALTERNATIVES = 6;
const BROKEN = "\ufffd";

/** @param {Start} start */
export function completionCall(start) {
  const body = {
    prompt: promptOf(start),
    ...samplingFields(),
    stream: true,
    logprobs: ALTERNATIVES,
    return_tokens_as_token_ids: true,
    truncate_prompt_tokens: -1,
    stream_options: { include_usage: true },
  };
  return { path: "v1/completions", body };
}

/** @param {string} label */
function idOf(label) {
  return Number(label.slice("token_id:".length));
}

/**
 * @param {{ tokens: string[], token_logprobs: number[], top_logprobs: Record<string, number>[] }} logprobs
 */
function tokensOf({ tokens, token_logprobs, top_logprobs }) {
  return tokens.map((label, index) => ({
    id: idOf(label),
    logprob: token_logprobs[index],
    alternatives: Object.entries(top_logprobs[index])
      .map(([label, logprob]) => ({ id: idOf(label), logprob }))
      .sort((a, b) => b.logprob - a.logprob),
  }));
}

/**
 * Gives the open tokens their text, if there is some yet.
 * @param {Start} start
 * @param {string} written
 * @returns {Start}
 */
function settle({ pieces, open }, written) {
  // A text area would turn a carriage return into a line break, and no longer match the pieces.
  const text = written.replaceAll("\r", "");
  const last = pieces.at(-1);
  if (!text) return { pieces, open };
  if (open.length || !last) return { pieces: [...pieces, { text, tokens: open }], open: [] };
  return { pieces: [...pieces.slice(0, -1), { ...last, text: last.text + text }], open };
}

/**
 * Opens pieces again, from the last, until the rest ends on a whole character.
 * @param {Start} start
 * @param {number[]} history The ids of all of `start`.
 * @param {AbortSignal} signal
 * @returns {Promise<[Start, string]>} With the text of the ids before the open tokens.
 */
async function reopen({ pieces, open }, history, signal) {
  for (;;) {
    const before = await detokenize(history.slice(0, history.length - open.length), { signal });
    const last = pieces.at(-1);
    if (!before.endsWith(BROKEN) || !last?.tokens.length) return [{ pieces, open }, before];
    [pieces, open] = [pieces.slice(0, -1), [...last.tokens, ...open]];
  }
}

/**
 * @param {Start} start
 * @param {ReturnType<typeof completionCall>} call
 * @param {AbortSignal} signal
 * @param {(pieces: Piece[], tokens: number) => void} onProgress With the number of tokens in the whole text.
 * @returns {Promise<{ written: number, unread: number, ended: boolean }>} `unread` tokens did not fit the context.
 */
export async function continueFrom(start, call, signal, onProgress) {
  const { startToken, endToken } = await describeModel({ signal });
  const { prompt } = call.body;
  const history = typeof prompt === "string" ? await tokenize(prompt, { signal }) : [...prompt];
  if (!history.length && startToken !== null) history.push(startToken);
  const promptLength = history.length;

  // The streamed text cannot complete a character that the prompt left unfinished. So while `seam` holds the text
  // before the open tokens, their text comes from detokenizing everything, until that ends on a whole character.
  let [state, before] = typeof prompt === "string" ? [start, ""] : await reopen(start, history, signal);
  let seam = state.open.length ? before : null;

  /**
   * @param {string} streamed
   * @param {boolean} isLast
   */
  async function advance(streamed, isLast) {
    if (seam === null) {
      state = settle(state, streamed);
    } else {
      const text = (await detokenize(history, { signal })).slice(seam.length);
      if (text.endsWith(BROKEN) && !isLast) return;
      [state, seam] = [settle(state, text), null];
    }
    signal.throwIfAborted();
    onProgress(state.pieces, history.length);
  }

  await advance("", false);
  let [unread, ended] = [0, false];
  for await (const { choices, usage } of stream(call, signal)) {
    if (usage) unread = promptLength - usage.prompt_tokens;
    for (const choice of choices) {
      for (const token of tokensOf(choice.logprobs).filter(({ id }) => id !== endToken)) {
        state = { ...state, open: [...state.open, { ...token, history, index: history.length }] };
        history.push(token.id);
      }
      ended = choice.finish_reason === "stop";
      await advance(choice.text, choice.finish_reason !== null);
    }
  }
  return { written: history.length - promptLength, unread, ended };
}
