// The Write tab's text area. It lies over the drawn text and takes every click, so selection is the browser's own.

import { find, following } from "../shared/dom.js";
import { replaceText, selectedLength } from "../shared/fields.js";
import { boxBefore, drawPieces, layer, pieceOf, tokenUnder } from "./layer.js";
import { textOf } from "./pieces.js";

/** @import { Piece } from "./pieces.js" */

export const area = find("text", HTMLTextAreaElement);
const scroller = find("editor", HTMLElement);

function revealCaret() {
  const [caret, view] = [boxBefore(area.selectionEnd), scroller.getBoundingClientRect()];
  if (caret && (caret.top < view.top || caret.bottom > view.bottom)) {
    scroller.scrollTop += caret.top - view.top - view.height / 2;
  }
}

/**
 * @param {Piece[]} pieces
 * @param {number} unreadLength
 * @param {boolean} isWriting
 */
export function showText(pieces, unreadLength, isWriting) {
  const text = textOf(pieces);
  const hasChanged = area.value !== text;
  replaceText(area, text, { keepsCaret: isWriting });
  if (isWriting) return following(scroller, () => drawPieces(pieces, unreadLength));
  drawPieces(pieces, unreadLength);
  if (hasChanged) revealCaret();
}

/** The caret goes there too, since what is typed next belongs after what the model writes. */
export function showEnd() {
  area.setSelectionRange(area.value.length, area.value.length);
  scroller.scrollTop = scroller.scrollHeight;
}

/** @param {number} offset */
export function putCaret(offset) {
  area.setSelectionRange(offset, offset);
  area.focus({ preventScroll: true });
}

/**
 * @param {(piece: Piece, token: HTMLElement, keepsCaret: boolean) => void} choose After a mouse's click the caret
 *   stays in the text, so that typing goes on there.
 */
export function onTokenChosen(choose) {
  const selection = () => `${area.selectionStart}-${area.selectionEnd}`;
  let [isTouch, selectedBefore] = [false, ""];
  /** @type {HTMLElement | null} */
  let hovered = null;
  /** @param {HTMLElement | null} token */
  function hover(token) {
    hovered?.classList.remove("hovered");
    hovered = token;
    hovered?.classList.add("hovered");
    area.title = token?.title ?? "";
  }

  area.addEventListener("pointermove", (event) => hover(event.buttons ? null : tokenUnder(event)));
  area.addEventListener("pointerleave", () => hover(null));
  area.addEventListener("pointerdown", ({ pointerType }) => {
    [isTouch, selectedBefore] = [pointerType === "touch", selection()];
  });
  // A tap on a token must not raise the keyboard over its alternatives. A long press still selects.
  area.addEventListener("mousedown", (event) => isTouch && tokenUnder(event) && event.preventDefault());
  area.addEventListener("click", (event) => {
    const token = tokenUnder(event);
    // A click inside a selection collapses it only after this event.
    const hasSelected = selectedLength(area) > 0 && selection() !== selectedBefore;
    if (token && !hasSelected) choose(pieceOf(token), token, !isTouch);
  });

  /** @param {Event} event */
  const chooseTarget = ({ target }) =>
    target instanceof HTMLElement && target.matches(".token") && choose(pieceOf(target), target, false);
  // A screen reader clicks the token itself.
  layer.addEventListener("click", chooseTarget);
  layer.addEventListener("keydown", (event) => {
    if (!["Enter", " "].includes(event.key) || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    chooseTarget(event);
  });
}
