// Turns the text area's events into actions. A step is a sentence typed in one place, a run of deletions, or a paste.

import { selectedLength } from "../shared/fields.js";
import { intent } from "../shared/keyboard.js";
import { job, type } from "./actions.js";
import { area } from "./editor.js";
import { acceptFirst, dismissSuggestions, suggest } from "./suggestions.js";

/** @type {Record<string, string | undefined>} Any other kind of input is a step of its own. */
const RUNS = {
  insertText: "typing",
  insertCompositionText: "typing",
  insertLineBreak: "typing",
  deleteContentBackward: "deleting",
  deleteContentForward: "deleting",
};

export function recordTyping() {
  /** @type {{ run?: string, caret?: number, isComposing?: boolean }} */
  let last = {};
  let goesOn = false;

  const isAtEnd = () => area.selectionStart === area.value.length;

  area.addEventListener("compositionstart", () => (last.isComposing = false));
  area.addEventListener("beforeinput", ({ inputType, data, isComposing }) => {
    const run = RUNS[inputType];
    const isInPlace = !selectedLength(area) && area.selectionStart === last.caret;
    const before = area.value.slice(Math.max(0, area.selectionStart - 2), area.selectionStart);
    const startsSentence = run === "typing" && /\S/.test(data ?? "") && /[.!?] $|\n$/.test(before);
    // A composition replaces its own word at each key. Only its first can replace other text.
    const isSameWord = isComposing && last.isComposing;
    goesOn = Boolean(run && run === last.run && (isSameWord || (isInPlace && !startsSentence)));
    last = { ...last, run, isComposing };
  });
  area.addEventListener("input", () => {
    last.caret = area.selectionStart;
    type(area.value, goesOn);
    // Phones compose every word, so a composition gets suggestions too.
    suggest(isAtEnd());
  });
  area.addEventListener("keydown", (event) => {
    if (event.key === "Escape") dismissSuggestions();
    // An Escape that stops the model is not one that leaves the text.
    if (event.key === "Escape" && job.running) intent.typed();
    const isPlainTab = event.key === "Tab" && !(event.shiftKey || event.ctrlKey || event.altKey || event.metaKey);
    if (!isPlainTab || intent.isNavigating) return;
    // The Tab may be for a suggestion that is late, or will never come. If it left, the next keys would be commands.
    event.preventDefault();
    if (isAtEnd()) acceptFirst();
  });
  document.addEventListener("selectionchange", () => isAtEnd() || dismissSuggestions());
  area.addEventListener("blur", dismissSuggestions);
}
