// Draws the Write tab's text beneath its invisible text area, with each generated token an element.

import { find, make } from "../shared/dom.js";
import { bitsOf, percent, visible } from "../shared/format.js";
import { heat, TOKEN_SCALE } from "../shared/heat.js";
import { keepTabStop, rove } from "../shared/roving.js";
import { logprobOf } from "./pieces.js";

/** @import { Piece } from "./pieces.js" */

export const layer = find("tokens", HTMLElement);

/** @type {{ piece: Piece, unread: number }[]} One for each of the layer's children. */
let drawn = [];

/** @param {typeof drawn[number]} entry */
function draw({ piece, unread }) {
  if (!piece.tokens.length) {
    const skipped = unread ? make("span", { class: "unread" }, piece.text.slice(0, unread)) : "";
    return make("span", { "aria-hidden": "true" }, skipped, piece.text.slice(unread));
  }
  const logprob = logprobOf(piece);
  const attributes = {
    class: piece.text.startsWith("\n") ? "token break" : "token",
    role: "button",
    tabindex: "-1",
    title: percent(logprob),
    "aria-haspopup": "dialog",
    "aria-label": `${piece.text.trim() || visible(piece.text)}, ${percent(logprob)}`,
    "data-heat": heat(TOKEN_SCALE, bitsOf(logprob)),
  };
  // A word's leading space stays uncoloured, or it would be left as a sliver wherever a line breaks.
  const space = /^ \S/.test(piece.text) ? " " : "";
  const token = make("span", attributes, piece.text.slice(space.length));
  return make("span", unread ? { class: "unread" } : {}, space, token);
}

/**
 * @param {Piece[]} pieces
 * @param {number} unreadLength How many characters at the start to mark as out of the model's reach.
 */
export function drawPieces(pieces, unreadLength) {
  const children = [...layer.children];
  let left = unreadLength;
  drawn = pieces.map((piece, index) => {
    const entry = { piece, unread: Math.min(left, piece.text.length) };
    left -= entry.unread;
    const old = drawn[index];
    if (!old) layer.append(draw(entry));
    else if (old.piece !== piece || old.unread !== entry.unread) children[index].replaceWith(draw(entry));
    return entry;
  });
  for (const stale of children.slice(pieces.length)) stale.remove();
  keepTabStop(layer);
}

/** @param {Element} token */
export function pieceOf(token) {
  return drawn[[...layer.children].findIndex((child) => child.contains(token))].piece;
}

/** @param {MouseEvent} event */
export function tokenUnder({ clientX, clientY }) {
  const token = document.elementsFromPoint(clientX, clientY).find((element) => element.matches(".token"));
  return token instanceof HTMLElement ? token : null;
}

/**
 * Where the character before an offset is on the screen.
 * @param {number} offset
 */
export function boxBefore(offset) {
  const texts = document.createTreeWalker(layer, NodeFilter.SHOW_TEXT);
  for (let left = offset, node = texts.nextNode(); node instanceof Text; left -= node.length, node = texts.nextNode()) {
    if (left > node.length) continue;
    const range = new Range();
    range.setStart(node, Math.max(0, left - 1));
    range.setEnd(node, left);
    return range.getBoundingClientRect();
  }
  return null;
}

rove(layer);
