// Ties form fields to stores, and limits their length.

import { Problem } from "./errors.js";
import { number } from "./format.js";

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
