// The served model's description, fetched once and again after the server restarts.

import { json } from "./api.js";

/** @typedef {{ name: string, context: number, startToken: number | null, endToken: number | null }} Model */

/** @type {Model | null} */
let model = null;

/** Fires `change` when the model has been described. */
export const modelEvents = new EventTarget();

export const knownModel = () => model;

export function forgetModel() {
  model = null;
}

/**
 * @param {import("./api.js").Options} options
 * @returns {Promise<Model>}
 */
export async function describeModel(options) {
  if (model) return model;
  const [served] = (await json({ path: "v1/models" }, options)).data;
  const tokenizer = await json({ path: "tokenizer_info" }, options);
  model = {
    name: served.id,
    context: served.max_model_len,
    startToken: tokenizer.bos_token_id,
    endToken: tokenizer.eos_token_id,
  };
  modelEvents.dispatchEvent(new Event("change"));
  return model;
}
