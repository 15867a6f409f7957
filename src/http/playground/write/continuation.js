// Streams a completion onto the Write tab's pieces.

import { detokenize, specialTokens, stream } from "../shared/api.js";
import { samplingFields } from "../shared/sampling.js";
import { heal } from "./healing.js";
import { idsOf, promptOf } from "./pieces.js";

/** @import { Model } from "../shared/models.js" */
/** @import { Outcome } from "./draft.js" */
/** @import { Piece, Start, Token } from "./pieces.js" */

/** What the page asks for beyond the text. None of it changes the text. */
const DETAILS = { logprobs: 6, return_tokens_as_token_ids: true, stream_options: { continuous_usage_stats: true } };
const BROKEN = "\ufffd";

/**
 * @param {Start} start
 * @param {Model | null} model
 */
export function completionCommand(start, model) {
  const prompt = promptOf(start);
  const healing = typeof prompt === "string" && { token_healing: true };
  const body = { prompt, ...samplingFields(model), ...healing, prompt_overflow: "window" };
  return { path: "v1/completions", body, wanted: ".choices[0].text" };
}

/** @param {string} label */
function idOf(label) {
  return Number(label.slice("token_id:".length));
}

/**
 * @param {{ tokens: string[], token_logprobs: number[], top_logprobs: Record<string, number>[] }} logprobs
 * @returns {Token[]}
 */
function tokensOf({ tokens, token_logprobs, top_logprobs }) {
  return tokens.map((label, index) => ({
    id: idOf(label),
    logprob: token_logprobs[index],
    alternatives: Object.entries(top_logprobs[index])
      .sort(([, a], [, b]) => b - a)
      .map(([label, logprob]) => [idOf(label), logprob]),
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
 * @param {(ids: number[]) => Promise<string>} spell
 * @returns {Promise<[Start, string]>} With the text of the ids before the open tokens.
 */
async function reopen({ pieces, open }, spell) {
  for (;;) {
    const ids = idsOf({ pieces, open });
    const before = await spell(ids.slice(0, ids.length - open.length));
    const last = pieces.at(-1);
    if (!before.endsWith(BROKEN) || !last?.tokens.length || open[0]?.lead) return [{ pieces, open }, before];
    [pieces, open] = [pieces.slice(0, -1), [...last.tokens, ...open]];
  }
}

/**
 * Yields nothing until the reply has added text or ended, so a failure before then changes nothing.
 * @param {Start} start
 * @param {Model} model
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<Outcome & { pieces: Piece[] }>}
 */
export async function* continueFrom(start, model, signal) {
  const { path, body } = completionCommand(start, model);
  const special = await specialTokens(model.name, { signal });
  /** @param {number[]} ids */
  const spell = (ids) => detokenize(model.name, ids, { signal });

  // The streamed text cannot complete a character that the prompt left unfinished. So while `seam` holds the text
  // before the open tokens, their text comes from detokenizing everything, until that ends on a whole character.
  let [state, before] = typeof body.prompt === "string" ? [start, ""] : await reopen(start, spell);
  // A pick that ends on a whole character is a piece of its own.
  if (start.picked && !start.picked.includes(BROKEN) && state.pieces === start.pieces) {
    state = settle(state, start.picked);
  }
  let seam = state.open.length ? before : null;
  let isJoined = typeof body.prompt !== "string";
  let written = 0;

  for await (const { choices: [choice], usage } of stream({ path, body: { ...body, ...DETAILS } }, signal)) {
    if (!choice) continue;
    const ending = choice.finish_reason;
    const tokens = tokensOf(choice.logprobs).filter(({ id }) => !special.ends.includes(id));
    let { text } = choice;
    state = { ...state, open: [...state.open, ...tokens] };
    written += tokens.length;
    if (!isJoined && text) {
      const reply = { added: text, promptTokens: usage.prompt_tokens, startToken: special.start };
      [state, text] = await heal(state, reply, model, signal);
      isJoined = true;
    } else if (seam !== null) {
      text = (await spell(idsOf(state))).slice(seam.length);
      if (text.endsWith(BROKEN) && !ending) continue;
      seam = null;
    }
    state = settle(state, text);
    if (text || ending) yield { pieces: state.pieces, written, ending: ending ?? "unfinished" };
  }
}
