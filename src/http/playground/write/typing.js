// Records typing in the Write tab's history. A step is a sentence typed in one place, a run of deletions, or a paste.

import { selectedLength } from "../shared/fields.js";
import { drafts, editedDraft } from "./draft.js";
import { area } from "./editor.js";

/** @type {Record<string, string | undefined>} Any other kind of input is a step of its own. */
const RUNS = {
  insertText: "typing",
  insertCompositionText: "typing",
  insertLineBreak: "typing",
  deleteContentBackward: "deleting",
  deleteContentForward: "deleting",
};

export function recordTyping() {
  let record = drafts.begin();
  /** @type {{ run?: string, caret?: number }} */
  let last = {};

  area.addEventListener("beforeinput", ({ inputType, data, isComposing }) => {
    const run = RUNS[inputType];
    const isInPlace = !selectedLength(area) && area.selectionStart === last.caret;
    const before = area.value.slice(Math.max(0, area.selectionStart - 2), area.selectionStart);
    const startsSentence = run === "typing" && /\S/.test(data ?? "") && /[.!?] $|\n$/.test(before);
    const goesOn = run && run === last.run && (isInPlace || isComposing) && !startsSentence;
    if (!goesOn) record = drafts.begin();
    last = { run };
  });
  area.addEventListener("input", () => {
    last.caret = area.selectionStart;
    record(editedDraft(area.value));
  });
}
