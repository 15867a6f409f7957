// The pop-up that lists what the model might have written in a token's place.

import { detokenize } from "../shared/api.js";
import { fill, find, make, place } from "../shared/dom.js";
import { bitsOf, percent, visible } from "../shared/format.js";
import { heat, TOKEN_SCALE } from "../shared/heat.js";
import { requireModel } from "../shared/models.js";
import { rove } from "../shared/roving.js";

/** @import { Alternative, Piece, Token } from "./pieces.js" */
/** @typedef {(token: Token, alternative: Alternative) => void} OnPick */

const popup = find("alternatives", HTMLElement);
const choices = find("choices", HTMLElement);
const editHere = find("edit-here", HTMLButtonElement);

/** @type {HTMLElement | null} */
let anchor = null;
let opening = new AbortController();

/**
 * @param {string} text
 * @param {number} id
 */
function label(text, id) {
  if (!text.includes("\ufffd")) return make("span", { class: "spelling" }, visible(text));
  const whole = visible(text.replaceAll("\ufffd", ""));
  return make("span", { class: "spelling" }, whole, make("em", {}, `part of a character, #${id}`));
}

/**
 * @param {Piece} piece
 * @param {number} index Which of its tokens.
 * @param {OnPick} onPick
 * @param {AbortSignal} signal
 */
async function list(piece, index, onPick, signal) {
  const [token, model] = [piece.tokens[index], await requireModel(signal)];
  // With the piece's earlier tokens before it, an alternative may complete a character.
  const earlier = piece.tokens.slice(0, index).map(({ id }) => id);
  const rows = token.alternatives.map(async (alternative) => {
    const [id, logprob] = alternative;
    const row = make(
      "button",
      { value: String(id), "data-heat": heat(TOKEN_SCALE, bitsOf(logprob)), "aria-current": String(id === token.id) },
      label(await detokenize(model.name, [...earlier, id], { signal }), id),
      make("span", { class: "chance" }, percent(logprob)),
    );
    fill(row, Math.exp(logprob - token.alternatives[0][1]));
    row.addEventListener("click", () => onPick(token, alternative));
    return row;
  });
  const title = piece.tokens.length > 1 ? `Token ${index + 1} of ${piece.tokens.length}` : "What could come here";
  return make("div", { role: "group", "aria-label": title }, make("h2", {}, title), ...(await Promise.all(rows)));
}

function release() {
  anchor?.removeAttribute("aria-expanded");
  anchor = null;
}

export function closeAlternatives() {
  opening.abort();
  if (anchor) popup.hidePopover();
}

/**
 * @param {Piece} piece
 * @param {HTMLElement} element
 * @param {{ takesFocus: boolean, onPick: OnPick, onEdit: () => void, onError: (error: unknown) => void }} options
 */
export async function openAlternatives(piece, element, { takesFocus, onPick, onEdit, onError }) {
  closeAlternatives();
  const { signal } = (opening = new AbortController());
  try {
    const lists = await Promise.all(piece.tokens.map((_, index) => list(piece, index, onPick, signal)));
    if (signal.aborted || !element.checkVisibility()) return;
    choices.replaceChildren(...lists);
  } catch (error) {
    if (!signal.aborted) onError(error);
    return;
  }
  editHere.onclick = onEdit;
  anchor = element;
  anchor.setAttribute("aria-expanded", "true");
  popup.showPopover();
  place(popup, anchor);
  const current = choices.querySelector('[aria-current="true"]');
  if (takesFocus && current instanceof HTMLElement) current.focus();
}

rove(choices);
popup.addEventListener("beforetoggle", ({ newState }) => newState === "closed" && release());
// Escape closes the pop-up, and should not stop the writing too.
document.addEventListener("keydown", (event) => anchor && event.key === "Escape" && event.stopPropagation());
popup.addEventListener("focusout", ({ relatedTarget }) => {
  const hasLeft = relatedTarget instanceof Node && !popup.contains(relatedTarget);
  if (hasLeft && anchor) closeAlternatives();
});
for (const type of ["scroll", "resize"]) addEventListener(type, () => anchor && place(popup, anchor), true);
