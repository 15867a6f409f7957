// A tab's Undo and Redo buttons, and the keys that do the same.

import { enable, onPress } from "./buttons.js";
import { find } from "./dom.js";

/** @import { Direction } from "./timeline.js" */

const BUTTONS = /** @type {const} */ ([["undo", -1], ["redo", 1]]);

/**
 * @param {KeyboardEvent} event
 * @returns {Direction | null}
 */
function directionOf({ key, code, ctrlKey, metaKey, altKey, shiftKey }) {
  if (!(ctrlKey || metaKey) || altKey) return null;
  // A layout with another alphabet has its shortcuts where the US layout does.
  const letter = (/^\p{ASCII}$/u.test(key) ? key : code.replace("Key", "")).toLowerCase();
  if (letter === "z") return shiftKey ? 1 : -1;
  return letter === "y" && ctrlKey ? 1 : null;
}

/**
 * @param {HTMLElement} panel
 * @param {(direction: Direction) => boolean} canMove
 */
export function drawUndo(panel, canMove) {
  for (const [name, direction] of BUTTONS) enable(find(`${panel.id}-${name}`, HTMLButtonElement), canMove(direction));
}

/**
 * @param {HTMLElement} panel
 * @param {(direction: Direction) => void} move
 * @param {HTMLTextAreaElement} [area] It shares the tab's history. Other fields keep the browser's own.
 */
export function connectUndo(panel, move, area) {
  for (const [name, direction] of BUTTONS) {
    onPress(find(`${panel.id}-${name}`, HTMLButtonElement), () => move(direction), { repeats: true });
  }
  addEventListener("keydown", (event) => {
    const { target } = event;
    const direction = directionOf(event);
    const isInOtherField = target !== area && target instanceof Element && target.matches(":read-write");
    if (!direction || panel.hidden || isInOtherField || document.querySelector("dialog:modal")) return;
    event.preventDefault();
    move(direction);
  });
  // The browser's menus and gestures come this way.
  area?.addEventListener("beforeinput", (event) => {
    if (!event.inputType.startsWith("history")) return;
    event.preventDefault();
    move(event.inputType === "historyUndo" ? -1 : 1);
  });
}
