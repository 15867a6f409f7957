// The next words that are suggested while someone types at the end of the text.

import { json } from "../shared/api.js";
import { Latest } from "../shared/latest.js";
import { currentModel, modelEvents } from "../shared/models.js";
import { job, type } from "./actions.js";
import { drafts, MAX_DRAFT_LENGTH, switches } from "./draft.js";
import { textOf } from "./pieces.js";

/** @typedef {{ text: string, label: string }} Suggestion */

const TYPING_PAUSE_MS = 120;

/** Fires `change`. */
export const suggestionEvents = new EventTarget();

const asking = new Latest();

/** @type {Suggestion[]} For the present text, since any change dismisses them. */
let offered = [];

export const offeredSuggestions = () => offered;

/** @param {Suggestion[]} suggestions */
function offer(suggestions) {
  offered = suggestions;
  suggestionEvents.dispatchEvent(new Event("change"));
}

export function dismissSuggestions() {
  asking.cancel();
  if (offered.length) offer([]);
}

/** @param {boolean} isAtEnd Whether the typing that has just been recorded left the caret at the text's end. */
export function suggest(isAtEnd) {
  const [model, prompt] = [currentModel(), textOf(drafts.now.items)];
  if (!model || !switches.value.suggest || !isAtEnd || !prompt.trim() || prompt.length >= MAX_DRAFT_LENGTH) return;
  asking.run(
    TYPING_PAUSE_MS,
    (options) => json({ path: "v1/suggestions", body: { model: model.name, prompt } }, options),
    (reply) => offer(reply?.data ?? []),
  );
}

/** @param {Suggestion} suggestion */
export function accept({ text }) {
  type(textOf(drafts.now.items) + text.replaceAll("\r", ""), false);
  suggest(true);
}

/** Does nothing unless a suggestion for the present text has arrived. */
export function acceptFirst() {
  if (offered.length) accept(offered[0]);
}

drafts.listen(dismissSuggestions);
switches.listen(dismissSuggestions);
modelEvents.addEventListener("switch", dismissSuggestions);
job.listen(() => job.running && dismissSuggestions());
