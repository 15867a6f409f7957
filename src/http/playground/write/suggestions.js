// Suggests the next word while someone types at the end of the text: in grey after the caret, and as buttons.

import { json } from "../shared/api.js";
import { find, make } from "../shared/dom.js";
import { Latest } from "../shared/latest.js";
import { currentModel, modelEvents } from "../shared/models.js";
import { drafts, editedDraft, MAX_DRAFT_LENGTH, switches } from "./draft.js";
import { area } from "./editor.js";
import { layer } from "./layer.js";

/** @typedef {{ text: string, label: string }} Suggestion */

const TYPING_PAUSE_MS = 120;

const list = find("suggestions", HTMLElement);
const asking = new Latest();

/** @type {Suggestion[]} For the present text, since any change dismisses them. */
let offered = [];
/** Whether one was just taken, and those that follow it have yet to arrive. */
let isRefilling = false;

const isAtEnd = () => document.activeElement === area && area.selectionStart === area.value.length;

/** @param {Suggestion[]} suggestions */
function offer(suggestions) {
  offered = suggestions;
  layer.dataset.suggestion = offered[0]?.text.replaceAll("\n", "↵") ?? "";
  const buttons = offered.map((suggestion) => {
    const button = make("button", { class: "chip", tabindex: "-1" }, suggestion.label.trim());
    button.addEventListener("click", () => accept(suggestion));
    return button;
  });
  list.replaceChildren(...buttons);
}

export function dismissSuggestions() {
  asking.cancel();
  isRefilling = false;
  if (offered.length) offer([]);
}

/** @param {boolean} followsAccepted */
function suggest(followsAccepted) {
  const model = currentModel();
  const prompt = area.value;
  if (!model || !switches.value.suggest || !isAtEnd() || !prompt.trim() || prompt.length >= MAX_DRAFT_LENGTH) return;
  isRefilling = followsAccepted;
  asking.run(
    TYPING_PAUSE_MS,
    (options) => json({ path: "v1/suggestions", body: { model: model.name, prompt } }, options),
    (reply) => {
      isRefilling = false;
      if (isAtEnd()) offer(reply?.data ?? []);
    },
  );
}

/** @param {Suggestion} suggestion */
function accept({ text }) {
  drafts.add(editedDraft(area.value + text.replaceAll("\r", "")));
  suggest(true);
}

/** Call it after typing is set to be recorded, since recording a change dismisses what was asked for before. */
export function startSuggestions() {
  drafts.listen(dismissSuggestions);
  switches.listen(dismissSuggestions);
  modelEvents.addEventListener("switch", dismissSuggestions);
  area.addEventListener("blur", dismissSuggestions);
  document.addEventListener("selectionchange", () => isAtEnd() || dismissSuggestions());
  // Phones compose every word, so a composition gets suggestions too.
  area.addEventListener("input", () => suggest(false));
  area.addEventListener("keydown", (event) => {
    if (event.key === "Escape") dismissSuggestions();
    const isPlainTab = event.key === "Tab" && !(event.shiftKey || event.ctrlKey || event.altKey || event.metaKey);
    if (!isPlainTab || event.isComposing || !isAtEnd()) return;
    // A second Tab that came early would move to Continue, and the next space typed would press that.
    if (offered.length || isRefilling) event.preventDefault();
    if (offered.length) accept(offered[0]);
  });
  // The caret stays in the text, and a phone's keyboard stays up.
  list.addEventListener("mousedown", (event) => event.preventDefault());
}
