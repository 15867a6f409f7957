// The sampling settings: the user's for each model, over that model's defaults, over the page's.

import { Problem } from "./errors.js";
import { currentModel, modelEvents } from "./models.js";
import { isNumber, isText, listOf, record } from "./shape.js";
import { Store } from "./store.js";

/** @import { Model } from "./models.js" */
/** @typedef {Record<string, number>} Fields Each name is a field of the API. */

const MAX_MODELS = 20;

/** These suit a base GPT-2. */
const SUGGESTED = { max_tokens: 80, temperature: 0.85, top_p: 1, top_k: 40, repetition_penalty: 1 };
/** A model with its own way to choose tokens gets none of the page's mixed in. */
const NEUTRAL = { ...SUGGESTED, temperature: 1, top_k: 0 };
const WAYS_TO_CHOOSE = ["temperature", "top_p", "top_k", "min_p", "typical_p", "do_sample", "num_beams"];
const OTHER_NAMES = { max_new_tokens: "max_tokens", max_completion_tokens: "max_tokens" };
/** The controls stand in for these defaults, or the page overrides them. */
const COVERED = [
  ...Object.keys({ ...SUGGESTED, ...OTHER_NAMES }),
  ...["seed", "do_sample", "max_length", "n", "num_return_sequences", "num_beams"],
];

/** @type {import("./shape.js").Shape} */
const isFields = (fields) =>
  fields instanceof Object && Object.entries(fields).every(([name, value]) => name in SUGGESTED && isNumber(value));

export const settings = new Store(
  "sampling",
  { seed: "", changes: /** @type {{ model: string, fields: Fields }[]} */ ([]) },
  record({ seed: isText, changes: listOf(record({ model: isText, fields: isFields })) }),
);

/** @param {Model | null} model */
export function changesFor(model) {
  return settings.value.changes.find((entry) => entry.model === (model?.name ?? ""))?.fields ?? {};
}

/**
 * @param {Model | null} model
 * @param {Fields} fields
 */
export function setChanges(model, fields) {
  const name = model?.name ?? "";
  const others = settings.value.changes.filter((entry) => entry.model !== name);
  settings.update({ changes: [...others, { model: name, fields }].slice(-MAX_MODELS) });
}

/** What was set before any model was known goes to the first that is. */
function adoptChanges() {
  const [model, { changes }] = [currentModel(), settings.value];
  if (!model || !changes.some((entry) => !entry.model)) return;
  // The list is in the order of the last change, so the newer value wins.
  const own = changes.filter((entry) => !entry.model || entry.model === model.name);
  settings.update({ changes: changes.filter((entry) => entry.model) });
  setChanges(model, Object.assign({}, ...own.map(({ fields }) => fields)));
}

modelEvents.addEventListener("change", adoptChanges);

/** @param {Record<string, any>} defaults */
function fromDefaults(defaults) {
  /** @type {Fields} */
  const fields = { ...(WAYS_TO_CHOOSE.some((name) => name in defaults) ? NEUTRAL : SUGGESTED) };
  for (const [stated, name] of [...Object.entries(OTHER_NAMES), ...Object.keys(fields).map((name) => [name, name])]) {
    // A top-k of -1 is off, as 0 is.
    if (isNumber(defaults[stated])) fields[name] = Math.max(0, defaults[stated]);
  }
  if (defaults.do_sample === false || defaults.num_beams > 1) fields.temperature = 0;
  return fields;
}

/**
 * The server leaves at least half of the context to the prompt.
 * @param {Model | null} model
 */
export function longestReply(model) {
  return Math.floor((model?.context ?? 1024) / 2);
}

/** @param {Model | null} model */
export function sliderValues(model) {
  const fields = { ...fromDefaults(model?.defaults ?? {}), ...changesFor(model) };
  fields.max_tokens = Math.max(1, Math.min(fields.max_tokens, longestReply(model)));
  return fields;
}

/**
 * The most tokens that the model reads while it leaves room for a reply.
 * @param {Model} model
 */
export function promptRoom(model) {
  return model.context - sliderValues(model).max_tokens;
}

/**
 * The names of the defaults that apply although no control shows them.
 * @param {Model | null} model
 */
export function unseenDefaults(model) {
  return Object.keys(model?.defaults ?? {}).filter((name) => !COVERED.includes(name));
}

/** With more digits, a number would not be exact. */
export const isSeedValid = () => /^\d{0,15}$/.test(settings.value.seed.trim());

export function requireValidSeed() {
  if (!isSeedValid()) throw new Problem("The seed must be a whole number of up to 15 digits, or empty.");
}

/**
 * The fields that ask a model for one reply, token by token, whatever its defaults are.
 * @param {Model | null} model
 */
export function oneReply(model) {
  const { n, num_return_sequences, num_beams } = model?.defaults ?? {};
  return { model: model?.name, ...((n ?? num_return_sequences ?? num_beams) && { n: 1, num_beams: 1 }) };
}

/** @param {Model | null} model */
export function samplingFields(model) {
  const seed = settings.value.seed.trim();
  return { ...oneReply(model), ...sliderValues(model), ...(seed && { seed: isSeedValid() ? Number(seed) : seed }) };
}
