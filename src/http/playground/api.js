// The server's public API, with every failure as an ApiError.

import { askForKey, currentKey } from "./key.js";

/** @typedef {{ path: string, body?: Record<string, unknown> }} Call */
/** @typedef {{ signal?: AbortSignal, quiet?: boolean }} Options A quiet call never asks for a key. */
/** @typedef {{ prompt_tokens: number, completion_tokens: number, total_tokens: number }} Usage */

export class ApiError extends Error {
  /**
   * @param {string} message
   * @param {number} status 0 if the failure came with none.
   * @param {string | null} [code]
   */
  constructor(message, status, code = null) {
    super(message);
    this.status = status;
    this.code = code;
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

/** @param {Response} response */
async function refusal(response) {
  // A proxy's error page is not JSON.
  const error = (await response.json().catch(() => null))?.error;
  const fallback = `the server answered ${response.status} ${response.statusText}`.trim();
  return new ApiError(typeof error?.message === "string" ? error.message : fallback, response.status, error?.code);
}

/**
 * @param {Call} call
 * @param {Options} options
 * @returns {Promise<Response>}
 */
export async function send({ path, body }, { signal, quiet }) {
  for (;;) {
    const key = currentKey();
    const response = await fetch(address(path), {
      method: body ? "POST" : "GET",
      headers: { ...(body && { "Content-Type": "application/json" }), ...(key && { Authorization: `Bearer ${key}` }) },
      body: body && JSON.stringify(body),
      cache: "no-store",
      signal,
    }).catch(() => {
      throw new ApiError("the server cannot be reached", 0);
    });
    if (response.ok) return response;
    const error = await refusal(response);
    if (response.status !== 401 || quiet) throw error;
    if (key === currentKey() && !(await askForKey())) throw error;
  }
}

/**
 * @param {Call} call
 * @param {Options} options
 * @returns {Promise<any>}
 */
export async function json(call, options) {
  const reply = await (await send(call, options)).json().catch(() => {
    throw brokenOff();
  });
  options.signal?.throwIfAborted();
  return reply;
}

/**
 * The server-sent events of a reply. None is given after an abort, even if it has already arrived.
 * @param {Call} call
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<any>}
 */
export async function* stream(call, signal) {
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
      if (event.error) throw new ApiError(event.error.message, 0, event.error.code);
      yield event;
    }
  }
  if (!complete) throw brokenOff();
}

/**
 * @param {string} prompt
 * @param {Options} options
 * @returns {Promise<number[]>}
 */
export async function tokenize(prompt, options) {
  return (await json({ path: "tokenize", body: { prompt } }, options)).tokens;
}

/**
 * @param {number[]} tokens
 * @param {Options} options
 * @returns {Promise<string>}
 */
export async function detokenize(tokens, options) {
  return (await json({ path: "detokenize", body: { tokens } }, options)).prompt;
}
