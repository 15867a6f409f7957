// Ties form fields to the state, and limits their length.

import { Problem } from "./errors.js";
import { number } from "./format.js";
import { sharedStart } from "./timeline.js";

/** @type {EventTarget | null} The field in which an input method is composing a word. */
let composing = null;
addEventListener("compositionstart", ({ target }) => (composing = target), true);
addEventListener("compositionend", () => (composing = null), true);

/**
 * Refuses an edit that would pass the limit, where `maxlength` would silently drop the end of a paste.
 * @param {HTMLTextAreaElement} area
 * @param {number} limit
 * @param {{ showError: (error: unknown) => void }} job
 */
export function limitLength(area, limit, job) {
  area.addEventListener("beforeinput", (event) => {
    const growth = (event.data?.length ?? Number(event.inputType === "insertLineBreak")) - selectedLength(area);
    const length = area.value.length + growth;
    if (growth <= 0 || length <= limit) return;
    event.preventDefault();
    job.showError(new Problem(`That would make ${number(length)} characters, and this box holds ${number(limit)}.`));
  });
}

/** @param {HTMLTextAreaElement} area */
export function selectedLength(area) {
  return area.selectionEnd - area.selectionStart;
}

/**
 * A keyboard that was left composing would write its word a second time, or over a change that the page makes.
 * @param {HTMLTextAreaElement} area
 */
function endComposition(area) {
  // The word is recorded already, and the box's text is about to be replaced.
  const ignore = (/** @type {Event} */ event) => event.stopPropagation();
  addEventListener("input", ignore, true);
  area.blur();
  area.focus({ preventScroll: true });
  removeEventListener("input", ignore, true);
}

/**
 * Replaces only what differs, so that a selection before that lasts. A caret goes to the end of the change.
 * @param {HTMLTextAreaElement} area
 * @param {string} text
 * @param {{ keepsCaret?: boolean }} options Whether a caret that is not at the change stays with its own text.
 */
export function replaceText(area, text, { keepsCaret = false } = {}) {
  if (area.value === text) return;
  if (composing === area) endComposition(area);
  const old = area.value;
  const start = sharedStart(old, text);
  const most = Math.min(old.length, text.length) - start;
  let end = 0;
  while (end < most && old.at(-1 - end) === text.at(-1 - end)) end += 1;
  const isAway = area.selectionEnd < start || area.selectionStart > old.length - end;
  const stays = selectedLength(area) ? area.selectionEnd <= start : keepsCaret && isAway;
  area.setRangeText(text.slice(start, text.length - end), start, old.length - end, stays ? "preserve" : "end");
}

/**
 * Makes a box as tall as its text, within the style sheet's bounds. Firefox lacks `field-sizing`.
 * @param {HTMLTextAreaElement} area
 */
export function fitHeight(area) {
  if (CSS.supports("field-sizing", "content") || !area.checkVisibility()) return;
  area.style.height = "0";
  area.style.height = `${area.scrollHeight + area.offsetHeight - area.clientHeight}px`;
}

/**
 * Makes a field show and change one property of a store's value.
 * @template {Record<string, any>} T
 * @param {HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement} field
 * @param {import("./store.js").Store<T>} store
 * @param {keyof T} name
 */
export function bind(field, store, name) {
  const property = field.type === "checkbox" ? "checked" : "value";
  const draw = () => {
    // Setting an equal value would still end a composition, and empty the field's own undo history.
    if (Reflect.get(field, property) !== store.value[name]) Reflect.set(field, property, store.value[name]);
  };
  field.addEventListener("input", () => (store.value = { ...store.value, [name]: Reflect.get(field, property) }));
  store.listen(draw);
  draw();
}
