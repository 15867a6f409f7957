// Tells typing from commands, for a key that is pressed while the focus is on a button, a menu or nothing.

/** @typedef {Pick<KeyboardEvent, "key" | "code" | "ctrlKey" | "metaKey" | "altKey">} Key */
/** @typedef {"box" | "control" | "elsewhere"} Place Where the focus is. A box takes text. */

const MOVES_FOCUS = /^(Tab|Home|End|Page(Up|Down)|Arrow\w+)$/;
/** The first two begin a character that an input method or a later key completes. */
const EDITS = /^(Dead|Process|Backspace|Delete)$/;

/** A letter is always typing. Space and Enter press a button only for someone who has gone to it by keyboard. */
export class Intent {
  /**
   * `pressing` follows Enter, or a Tab out of a box. Enter then presses a button, but a space may begin a word.
   * @type {"typing" | "pointing" | "pressing" | "navigating"}
   */
  #doing = "navigating";

  /** Whether Tab is meant to leave a box: the person has only been passing through it, or has pressed Escape. */
  get isNavigating() {
    return this.#doing === "navigating";
  }

  /** Call it for any input to a box, since a phone's keyboard names no keys. */
  typed() {
    this.#doing = "typing";
  }

  pointed() {
    this.#doing = "pointing";
  }

  /** Call it when something else, such as a screen reader, has put the focus on a control. */
  moved() {
    if (this.#doing !== "pressing") this.#doing = "navigating";
  }

  /**
   * Call it for every key.
   * @param {Key} key
   * @param {Place} place
   */
  isTyping({ key, code, ctrlKey, metaKey, altKey }, place) {
    // AltGr counts as Ctrl and Alt on Windows, and Option types characters on a Mac.
    const isShortcut = metaKey || (ctrlKey && !altKey) || (altKey && !ctrlKey && /^[ -~]$|^\w\w/.test(key));
    const was = this.#doing;
    this.#note(key, place);
    // A layout with another alphabet pastes where the US layout does.
    if (isShortcut) return !altKey && (/^\p{ASCII}$/u.test(key) ? key.toLowerCase() === "v" : code === "KeyV");
    // Space scrolls what has been clicked.
    if (key === " ") return was !== "navigating" && (place === "control" || was !== "pointing");
    if (key === "Enter") return was === "typing" || was === "pointing";
    return [...key].length === 1 || EDITS.test(key);
  }

  /**
   * @param {string} key
   * @param {Place} place
   */
  #note(key, place) {
    if (key === "Enter") this.#doing = "pressing";
    else if (place !== "box") this.#doing = MOVES_FOCUS.test(key) ? "navigating" : this.#doing;
    else if (key === "Escape") this.#doing = "navigating";
    else if (key === "Tab") this.#doing = this.isNavigating ? "navigating" : "pressing";
    else if (MOVES_FOCUS.test(key)) this.#doing = "typing";
  }
}
