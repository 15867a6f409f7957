// A tab's Undo and Redo buttons, and the keys that do the same.

import { enable, onPress } from "./buttons.js";
import { find } from "./dom.js";

/**
 * @param {KeyboardEvent} event
 * @returns {-1 | 1 | null}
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
 * @param {import("./timeline.js").Timeline<any>} timeline
 * @param {() => void} beforeMove
 * @param {HTMLTextAreaElement} [area] It shares the timeline. Other fields keep the browser's own history.
 */
export function connectUndo(panel, timeline, beforeMove, area) {
  /** @param {-1 | 1} direction */
  function move(direction) {
    beforeMove();
    timeline.move(direction);
  }

  for (const [name, direction] of /** @type {const} */ ([["undo", -1], ["redo", 1]])) {
    const button = find(`${panel.id}-${name}`, HTMLButtonElement);
    const draw = () => enable(button, timeline.canMove(direction));
    onPress(button, () => move(direction), { repeats: true });
    timeline.listen(draw);
    draw();
  }
  addEventListener("keydown", (event) => {
    const { target } = event;
    const direction = directionOf(event);
    const isInOtherField = target !== area && target instanceof Element && target.matches(":read-write");
    if (!direction || panel.hidden || isInOtherField || event.isComposing) return;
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
