// Tells typing from commands, for a key that is pressed while the focus is on a button, a menu or nothing.

/** @typedef {Pick<KeyboardEvent, "key" | "ctrlKey" | "metaKey" | "altKey">} Key */

const MOVES_FOCUS = /^(Tab|Escape|Home|End|Page(Up|Down)|Arrow\w+)$/;
/** These begin a character that an input method or a later key completes. */
const COMPOSES = /^(Dead|Process)$/;

/** A letter is always typing. Space presses a button only for someone who has gone to that button by keyboard. */
export class Intent {
  /** @type {"typing" | "navigating" | "pointing" | "other"} */
  #doing = "navigating";

  /** Call it for any input to a text box, since a phone's keyboard names no keys. */
  typed() {
    this.#doing = "typing";
  }

  pointed() {
    this.#doing = "pointing";
  }

  /**
   * Call it for every key, wherever the focus is.
   * @param {Key} key
   * @param {boolean} isOnControl Elsewhere, Space scrolls what has been clicked.
   */
  isTyping({ key, ctrlKey, metaKey, altKey }, isOnControl) {
    // AltGr counts as Ctrl and Alt on Windows, and Option types characters on a Mac.
    const isShortcut = metaKey || (ctrlKey && !altKey) || (altKey && !ctrlKey && /^[ -~]$|^\w\w/.test(key));
    if (isShortcut) return false;
    if (key === " ") return this.#doing !== "navigating" && (isOnControl || this.#doing !== "pointing");
    // One Tab in the middle of typing may have been meant for a suggestion.
    if (key === "Enter" || (key === "Tab" && this.#doing === "typing")) this.#doing = "other";
    else if (MOVES_FOCUS.test(key)) this.#doing = "navigating";
    return [...key].length === 1 || COMPOSES.test(key);
  }
}
