// How a conversation fits the model's context. Only the server knows the chat template, so it does the counting.

import { ApiError, detokenize, json, tokenize } from "../shared/api.js";
import { counted } from "../shared/format.js";
import { oneReply, promptRoom } from "../shared/sampling.js";
import { messagesOf } from "./conversation.js";

/** @import { Options } from "../shared/api.js" */
/** @import { Model } from "../shared/models.js" */
/** @import { Turn } from "./conversation.js" */

/**
 * The prompt's tokens, less any turns that pass the whole context. A request for no tokens does not run the model.
 * @param {Turn[]} before
 * @param {string} question
 * @param {Model} model
 * @param {Options} options
 * @returns {Promise<number>}
 */
async function count(before, question, model, options) {
  const body = { ...oneReply(model), messages: messagesOf(before, question), max_tokens: 0 };
  try {
    return (await json({ path: "v1/chat/completions", body }, options)).usage.prompt_tokens;
  } catch (error) {
    if (!(error instanceof ApiError && error.code === "context_length_exceeded")) throw error;
    // The server has dropped every earlier turn by then.
    const alone = { model: model.name, messages: messagesOf([], question) };
    return (await json({ path: "tokenize", body: alone }, options)).count;
  }
}

/**
 * Says how much to cut from a message that leaves no room for a reply. It is empty if the message fits.
 * @param {string} question
 * @param {Model} model
 * @param {Options} options
 */
export async function adviseCut(question, model, options) {
  const excess = (await count([], question, model, options)) - promptRoom(model);
  if (excess <= 0) return "";
  const ids = await tokenize(model.name, question, options);
  if (excess >= ids.length) {
    // The excess includes the message, so it can be more than the system message holds.
    const source = question ? "it and your message together" : "it";
    return `The system message is too long. Cut at least ${counted(excess, "token")} from ${source}.`;
  }
  const characters = [...(await detokenize(model.name, ids.slice(-excess), options))].length;
  const amount = `${counted(characters, "character")} (${counted(excess, "token")})`;
  return `The message is too long to leave room for a reply of this Length. Cut about ${amount}.`;
}

/**
 * Finds the oldest turn that the model will read along with a message.
 * @param {Turn[]} turns
 * @param {string} question
 * @param {Model} model
 * @param {Options} options
 */
export async function measureFit(turns, question, model, options) {
  /** @type {Promise<number>[]} */
  const counts = [];
  /** @param {number} first */
  const countFrom = (first) => (counts[first] ??= count(turns.slice(first), question, model, options));
  let [low, high] = [0, turns.length];
  // Most conversations fit whole, so the search tries that first.
  for (let middle = 0; low < high; middle = Math.floor((low + high) / 2)) {
    const tokens = await countFrom(middle);
    // A turn that adds nothing to the count has been dropped by the server already.
    if (tokens <= promptRoom(model) && tokens > (await countFrom(middle + 1))) high = middle;
    else low = middle + 1;
  }
  return { firstRead: low, used: await countFrom(low) };
}
