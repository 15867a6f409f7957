// The Score tab's results. They stay until all that replace them have arrived, and each carries its own text and model.

import { Problem } from "../shared/errors.js";
import { Job } from "../shared/job.js";
import { allModels, modelEvents } from "../shared/models.js";
import { requireModel } from "../shared/server.js";
import { isCount, isNumber, isText, listOf, oneOf, optional, record } from "../shared/shape.js";
import { Store } from "../shared/store.js";
import { isLens, readLens } from "./lens.js";
import { scoreText } from "./scoring.js";
import { form, isBlank, MAX_LINES, subjects } from "./subjects.js";

/** @import { Score } from "./scoring.js" */
/** @typedef {{ label: string, model: string, score: Score }} Result */

const isFigure = optional(isNumber);
const isWord = record({ 0: isCount, 1: isCount, 2: isFigure, 3: isFigure, 4: isFigure, length: oneOf(5) });
const isScore = record({
  text: isText,
  fingerprint: isText,
  logprob: isNumber,
  entropy: isNumber,
  tokens: isCount,
  bytes: isFigure,
  words: listOf((word) => Array.isArray(word) && isWord(word)),
  lens: optional(isLens),
  label: optional(isText),
  model: optional(isText),
});

/**
 * They can be worked out again, so if they do not fit the storage they are left out.
 * @type {Store<(Score & { label?: string, model?: string })[]>}
 */
export const scores = new Store("scores", /** @type {Score[]} */ ([]), listOf(isScore), {
  pack: (all) => [all, all.map((score) => ({ ...score, lens: undefined })), []],
  unpack: (stored) => stored,
});

export const job = new Job();
/** Fires `change` as the running job gets on. */
export const progressEvents = new EventTarget();
/** In characters. */
export const progress = { done: 0, total: 0 };

/** What the running job is for, once that is known. */
let asked = "";

const describeSubjects = () => JSON.stringify(subjects().map(({ text, model }) => [text, model.fingerprint]));

/** @returns {Result[] | null} The scores of what the form asks about, if each text has one. */
function currentResults() {
  const found = subjects().map(({ label, text, model }) => {
    const score = scores.value.find((score) => score.text === text && score.fingerprint === model.fingerprint);
    return score && { label, model: model.name, score };
  });
  return found.length && found.every((result) => result !== undefined) ? found : null;
}

/** Whether the form or a model has changed since the results came. */
export const areOutdated = () => scores.value.length > 0 && subjects().length > 0 && !currentResults();

/** @returns {Result[]} */
export function results() {
  return (
    currentResults() ??
    scores.value.map((score, index, all) => ({
      label: score.label ?? (all.length > 1 ? `Text ${index + 1}` : "Text"),
      model: score.model ?? allModels().find(({ fingerprint }) => fingerprint === score.fingerprint)?.name ?? "",
      score,
    }))
  );
}

/**
 * @param {number} done
 * @param {number} total
 */
function setProgress(done, total) {
  Object.assign(progress, { done, total });
  progressEvents.dispatchEvent(new Event("change"));
}

/** @param {{ reuses?: boolean }} options Whether the scores that are there may stand, and only gain the lens. */
export function score({ reuses = false } = {}) {
  asked = "";
  setProgress(0, 0);
  return job.run(async (signal) => {
    await requireModel(signal);
    const all = subjects();
    const blank = all.find(({ text }) => isBlank(text));
    if (blank && form.value.mode === "texts") throw new Problem(`${blank.label} is empty.`);
    if (blank) throw new Problem("There is no text to score.");
    if (all.length > MAX_LINES) throw new Problem(`Up to ${MAX_LINES} lines can be compared, not ${all.length}.`);
    asked = describeSubjects();
    const total = all.reduce((sum, { text }) => sum + text.length, 0);
    const arrived = [];
    let done = 0;
    const known = reuses ? currentResults() : null;
    for (const [index, { label, text, model }] of all.entries()) {
      const onProgress = (/** @type {number} */ length) => setProgress(done + length, total);
      const score = known?.[index].score ?? (await scoreText(text, model, signal, onProgress));
      const lens = form.value.measure === "lens" ? await readLens(score, model.name, all.length, signal) : undefined;
      arrived.push({ ...score, lens, label, model: model.name });
      done += text.length;
    }
    signal.throwIfAborted();
    scores.value = arrived;
  });
}

/** @param {typeof form.value.measure} measure The lens is asked for only when it is to be shown. */
export async function chooseMeasure(measure) {
  const wasRunning = job.running;
  form.update({ measure });
  if (measure === "lens" && (wasRunning || !currentResults()?.every(({ score }) => score.lens))) {
    await score({ reuses: !wasRunning });
  }
}

function stopIfOutdated() {
  if (job.running && asked && asked !== describeSubjects()) job.stop();
}

form.listen(() => (job.running ? stopIfOutdated() : job.reset()));
modelEvents.addEventListener("change", stopIfOutdated);
