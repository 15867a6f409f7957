// The Write tab's text area. Its own text is invisible: a layer on top draws the same text, with each token an element.

import { find, following, make } from "./dom.js";
import { percent, visible } from "./format.js";
import { heat, TOKEN_SCALE } from "./heat.js";
import { edited, logprobOf, textOf } from "./pieces.js";
import { keepTabStop, rove } from "./roving.js";

/** @import { Piece } from "./pieces.js" */

/** @param {Piece} piece */
function draw(piece) {
  if (!piece.tokens.length) return make("span", { "aria-hidden": "true" }, piece.text);
  const logprob = logprobOf(piece);
  const attributes = {
    class: piece.text.startsWith("\n") ? "token break" : "token",
    role: "button",
    tabindex: "-1",
    title: percent(logprob),
    "aria-haspopup": "dialog",
    "aria-label": `${piece.text.trim() || visible(piece.text)}, ${percent(logprob)}`,
    "data-heat": heat(TOKEN_SCALE, logprob),
  };
  // A word's leading space stays uncoloured, or it would be left as a sliver wherever a line breaks.
  const space = /^ \S/.test(piece.text) ? " " : "";
  return make("span", {}, space, make("span", attributes, piece.text.slice(space.length)));
}

export class Editor {
  #scroller = find("editor", HTMLElement);
  #area = find("text", HTMLTextAreaElement);
  #layer = find("tokens", HTMLElement);
  /** @type {Piece[]} */
  #pieces = [];

  /**
   * @param {() => void} onEdit
   * @param {(piece: Piece, element: HTMLElement) => void} onChoose
   */
  constructor(onEdit, onChoose) {
    this.#area.addEventListener("input", () => {
      this.#draw(edited(this.#pieces, this.#area.value));
      onEdit();
    });
    /** @param {Event} event */
    const choose = ({ target }) => {
      if (!(target instanceof HTMLElement && target.matches(".token"))) return;
      onChoose(this.#pieces[[...this.#layer.children].findIndex((child) => child.contains(target))], target);
    };
    this.#layer.addEventListener("click", choose);
    this.#layer.addEventListener("keydown", (event) => {
      if (!["Enter", " "].includes(event.key) || event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      choose(event);
    });
    rove(this.#layer);
  }

  get pieces() {
    return this.#pieces;
  }

  set pieces(pieces) {
    following(this.#scroller, () => {
      this.#draw(pieces);
      this.#area.value = textOf(pieces);
    });
  }

  /** @param {boolean} writing */
  setWriting(writing) {
    this.#area.readOnly = writing;
    this.#scroller.classList.toggle("writing", writing);
  }

  /** @param {boolean} coloured Without colours, a click on a token reaches the text area. */
  setColoured(coloured) {
    this.#layer.inert = !coloured;
  }

  showEnd() {
    this.#scroller.scrollTop = this.#scroller.scrollHeight;
  }

  /** @param {Piece} [piece] The caret goes after it, or else at the end. */
  focus(piece) {
    const caret = textOf(piece ? this.#pieces.slice(0, this.#pieces.indexOf(piece) + 1) : this.#pieces).length;
    this.#area.setSelectionRange(caret, caret);
    this.#area.focus({ preventScroll: true });
  }

  /** @param {Piece[]} pieces */
  #draw(pieces) {
    let same = 0;
    while (same < pieces.length && pieces[same] === this.#pieces[same]) same += 1;
    for (const stale of [...this.#layer.children].slice(same)) stale.remove();
    for (const piece of pieces.slice(same)) this.#layer.append(draw(piece));
    this.#pieces = pieces;
    keepTabStop(this.#layer);
  }
}
