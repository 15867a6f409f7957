// Sends typing to the open tab's text box, wherever the focus has gone.

import { Intent } from "./intent.js";

/** @param {EventTarget | null} element */
const isTextBox = (element) => element instanceof Element && element.matches(":read-write");

export const intent = new Intent();

export function catchTyping() {
  /** @type {Element | null} Where the last click or input left the focus. */
  let settled = null;
  /** @type {WeakMap<Element, HTMLTextAreaElement>} The box that was last used in each panel. */
  const lastBoxes = new WeakMap();

  function openBox() {
    const panel = document.querySelector(".panel:not([hidden])");
    const last = panel && lastBoxes.get(panel);
    const box = last?.checkVisibility() ? last : panel?.querySelector("[data-main]");
    return box instanceof HTMLTextAreaElement ? box : null;
  }

  addEventListener("focusin", ({ target }) => {
    if (target instanceof HTMLTextAreaElement) lastBoxes.set(target.closest(".panel") ?? target, target);
  });
  addEventListener("input", ({ target }) => isTextBox(target) && intent.typed(), true);
  addEventListener("pointerdown", () => intent.pointed(), true);
  for (const type of ["click", "input"]) addEventListener(type, () => (settled = document.activeElement));
  addEventListener("keydown", (event) => {
    const { target } = event;
    const isOnControl = target instanceof Element && target.matches("button, select, input, [role=button]");
    const place = isTextBox(target) ? "box" : isOnControl ? "control" : "elsewhere";
    if (place === "control" && target !== settled) intent.moved();
    // A browser's autofill sends events that name no key.
    if (!event.key || !intent.isTyping(event, place)) return;
    if (place === "box" || document.querySelector("dialog:modal")) return;
    const box = openBox();
    if (!box) return;
    event.stopPropagation();
    // The key must not replace a selection that was out of sight. The browser types it wherever the focus now is.
    box.setSelectionRange(box.selectionEnd, box.selectionEnd);
    box.focus();
  }, true);
}
