// The server's public API, with every failure as an ApiError.

import { askForKey, currentKey, noteRefusal } from "./key.js";

/** @typedef {{ path: string, body?: Record<string, unknown> }} Call */
/**
 * @typedef {object} Options
 * @property {AbortSignal} [signal]
 * @property {number} [patienceMs] In place of a signal, the time allowed. Waiting for a key does not count.
 * @property {boolean} [quiet] A quiet call never asks for a key.
 */

export class ApiError extends Error {
  /**
   * @param {string} message
   * @param {number} status 0 if the failure came with none.
   * @param {{ code?: string | null, param?: string | null }} [details] `param` is the field at fault.
   */
  constructor(message, status, { code = null, param = null } = {}) {
    super(message);
    this.status = status;
    this.code = code;
    this.param = param;
  }
}

/**
 * Relative to the page, which a proxy may have put under a prefix.
 * @param {string} path
 */
export function address(path) {
  return new URL(path, location.origin + location.pathname).href;
}

function brokenOff() {
  return new ApiError("the connection broke before the reply was complete", 0);
}

/**
 * Half of a surrogate pair, as a careless paste can leave, is not valid JSON for the server.
 * @param {unknown} value
 */
export function toJson(value) {
  return JSON.stringify(value, (_, item) => (typeof item === "string" ? item.replace(/\p{Cs}/gu, "\ufffd") : item));
}

/** @param {Response} response */
async function refusal(response) {
  // A proxy's error page is not JSON.
  const error = (await response.json().catch(() => null))?.error;
  const fallback = `the server answered ${response.status} ${response.statusText}`.trim();
  return new ApiError(typeof error?.message === "string" ? error.message : fallback, response.status, error ?? {});
}

/**
 * @param {Call} call
 * @param {Options} options
 * @returns {Promise<Response>}
 */
export async function send({ path, body }, { signal, patienceMs, quiet }) {
  for (;;) {
    const key = currentKey();
    const response = await fetch(address(path), {
      method: body ? "POST" : "GET",
      headers: { ...(body && { "Content-Type": "application/json" }), ...(key && { Authorization: `Bearer ${key}` }) },
      body: body && toJson(body),
      cache: "no-store",
      signal: patienceMs ? AbortSignal.timeout(patienceMs) : signal,
    }).catch(() => {
      throw new ApiError("the server could not be reached", 0);
    });
    if (response.ok) return response;
    const error = await refusal(response);
    if (response.status !== 401) throw error;
    // A key that was entered meanwhile has yet to be tried.
    if (key !== currentKey() && currentKey()) continue;
    // A proxy may refuse one route to a key that is good, so a quiet call proves nothing about the key.
    if (quiet) throw error;
    noteRefusal();
    if (!(await askForKey())) throw error;
  }
}

/**
 * @param {Call} call
 * @param {Options} options
 * @returns {Promise<any>}
 */
export async function json(call, options) {
  const text = await (await send(call, options)).text().catch(() => {
    throw brokenOff();
  });
  options.signal?.throwIfAborted();
  return JSON.parse(text);
}

/**
 * The server-sent events of a reply. None is given after an abort, even if it has already arrived.
 * @param {Call} call
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<any>}
 */
export async function* stream({ path, body }, signal) {
  const call = { path, body: { ...body, stream: true } };
  const reader = (await send(call, { signal })).body?.pipeThrough(new TextDecoderStream()).getReader();
  let [unfinished, complete] = ["", false];
  for (;;) {
    const part = await reader?.read().catch(() => undefined);
    signal.throwIfAborted();
    if (!part || part.done) break;
    const lines = (unfinished + part.value).split("\n");
    unfinished = lines.pop() ?? "";
    for (const line of lines.filter((line) => line.startsWith("data:"))) {
      signal.throwIfAborted();
      const data = line.slice("data:".length).trim();
      complete = data === "[DONE]";
      if (complete) break;
      const event = JSON.parse(data);
      if (event.error) throw new ApiError(event.error.message, 0, event.error);
      yield event;
    }
  }
  if (!complete) throw brokenOff();
}

/**
 * @param {string} model
 * @param {Options} options
 * @returns {Promise<{ start: number, ends: number[] }>} The ids of the tokens that start and end a text.
 */
export async function specialTokens(model, options) {
  const info = await json({ path: `tokenizer_info?${new URLSearchParams({ model })}` }, options);
  return { start: info.bos_token_id, ends: info.end_token_ids };
}

/**
 * @param {string} model
 * @param {string} prompt
 * @param {Options} options
 * @returns {Promise<number[]>}
 */
export async function tokenize(model, prompt, options) {
  return (await json({ path: "tokenize", body: { model, prompt } }, options)).tokens;
}

/**
 * @param {string} model
 * @param {number[]} tokens
 * @param {Options} options
 * @returns {Promise<string>}
 */
export async function detokenize(model, tokens, options) {
  return (await json({ path: "detokenize", body: { model, tokens } }, options)).prompt;
}
