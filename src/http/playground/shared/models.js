// The served models, and which of them is chosen.

import { announce } from "./news.js";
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

/**
 * Says why the server's list has given the page another model than it had, or than was chosen.
 * @param {Model | null} previous
 * @param {Model} model
 */
function explainSwitch(previous, { name }) {
  const was = previous?.name ?? (choice.value || name);
  if (was === name) return previous ? `The server has loaded another version of ${name}.` : "";
  if (!models.some((model) => model.name === was)) return `${was} is no longer served, so the page now uses ${name}.`;
  if (name === choice.value) return `${name} is served again, so the page has gone back to it.`;
  return `The server's default model is now ${name}, so the page uses it.`;
}

/** @param {(previous: Model | null, model: Model) => string} explain Gives the news of a switch. */
function settle(explain) {
  const previous = current;
  current = models.find(({ name }) => name === choice.value) ?? models[0] ?? null;
  if (current && (previous?.name !== current.name || previous.fingerprint !== current.fingerprint)) {
    announce("model", explain(previous, current));
    if (previous) modelEvents.dispatchEvent(new Event("switch"));
  }
  modelEvents.dispatchEvent(new Event("change"));
}

/** @param {any[]} served As `/info` lists them. */
export function setModels(served) {
  const listed = served.map(({ id, parent, max_model_len, fingerprint, status, defaults }) => (
    { name: id, parent, context: max_model_len, fingerprint, hasFailed: status === "failed", defaults }
  ));
  if (JSON.stringify(listed) === JSON.stringify(models)) return;
  models = listed;
  settle(explainSwitch);
}

choice.listen((isFromOutside) => {
  settle((_, { name }) => (isFromOutside && choice.value ? `Another window has chosen ${name}.` : ""));
});
