// The served models, and which of them is chosen.

import { json } from "./api.js";
import { isText } from "./shape.js";
import { Store } from "./store.js";

/**
 * @typedef {object} Model
 * @property {string} name
 * @property {string | null} parent An adapter's base.
 * @property {number} context
 * @property {string} fingerprint Tokens and scores hold only for a model with the same one.
 * @property {boolean} hasFailed
 * @property {Record<string, any>} defaults
 */

/** @type {Model[]} The default is the first. */
let models = [];
/** @type {Model | null} */
let current = null;

const choice = new Store("model", "", isText);

/** Fires `change` when the list or the choice does, and before that `switch` if another model has taken over. */
export const modelEvents = new EventTarget();

export const allModels = () => models;
export const currentModel = () => current;

/** @param {string} name */
export function chooseModel(name) {
  choice.value = name;
}

function announce() {
  const previous = current;
  current = models.find(({ name }) => name === choice.value) ?? models[0] ?? null;
  const isSame = previous?.name === current?.name && previous?.fingerprint === current?.fingerprint;
  if (previous && !isSame) modelEvents.dispatchEvent(new Event("switch"));
  modelEvents.dispatchEvent(new Event("change"));
}

/** @param {import("./api.js").Options} options */
export async function refreshModels(options) {
  /** @type {any[]} */
  const served = (await json({ path: "info" }, options)).models;
  const listed = served.map(({ id, parent, max_model_len, fingerprint, status, defaults }) => (
    { name: id, parent, context: max_model_len, fingerprint, hasFailed: status === "failed", defaults }
  ));
  if (JSON.stringify(listed) === JSON.stringify(models)) return;
  models = listed;
  announce();
}

/** @param {AbortSignal} signal */
export async function requireModel(signal) {
  if (!current) await refreshModels({ signal });
  return current ?? models[0];
}

choice.listen(announce);
