// Sends typing to the open tab's text box, wherever the focus has gone.

import { Intent } from "./intent.js";

/** @param {EventTarget | null} element */
const isTextBox = (element) => element instanceof Element && element.matches(":read-write");

export function catchTyping() {
  const intent = new Intent();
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
  addEventListener("keydown", (event) => {
    const { target } = event;
    const isOnControl = target instanceof Element && target.matches("button, select, input, [role=button]");
    // A browser's autofill sends events that name no key.
    if (!event.key || !intent.isTyping(event, isOnControl)) return;
    if (isTextBox(target) || document.querySelector("dialog:modal")) return;
    const box = openBox();
    if (!box) return;
    event.stopPropagation();
    // The key must not replace a selection that was out of sight. The browser types it wherever the focus now is.
    box.setSelectionRange(box.selectionEnd, box.selectionEnd);
    box.focus();
  }, true);
}
