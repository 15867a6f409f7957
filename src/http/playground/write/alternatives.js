// The pop-up that lists what the model might have written in a token's place.

import { fill, find, make, place } from "../shared/dom.js";
import { bitsOf, percent, visible } from "../shared/format.js";
import { heat, TOKEN_SCALE } from "../shared/heat.js";
import { currentModel } from "../shared/models.js";
import { rove } from "../shared/roving.js";
import { requireModel } from "../shared/server.js";
import { listChoices } from "./choices.js";
import { currentPieces } from "./draft.js";

/** @import { Choice } from "./choices.js" */
/** @import { Piece } from "./pieces.js" */
/** @typedef {(choice: Choice) => void} OnPick */

const popup = find("alternatives", HTMLElement);
const choices = find("choices", HTMLElement);
const editHere = find("edit-here", HTMLButtonElement);

/** @type {HTMLElement | null} */
let anchor = null;
let opening = new AbortController();

/** @param {Choice} choice */
function label({ text, alternative: [id], endsText }) {
  if (endsText) return make("span", { class: "spelling" }, make("em", {}, "end of the text"));
  if (!text.includes("\ufffd")) return make("span", { class: "spelling" }, visible(text));
  const whole = visible(text.replaceAll("\ufffd", ""));
  return make("span", { class: "spelling" }, whole, make("em", {}, `part of a character, #${id}`));
}

/**
 * @param {Piece} piece
 * @param {number} index Which of its tokens.
 * @param {Choice[]} listed
 * @param {OnPick} onPick
 */
function drawList(piece, index, listed, onPick) {
  const token = piece.tokens[index];
  const rows = listed.map((choice) => {
    const [id, logprob] = choice.alternative;
    const row = make(
      "button",
      { value: String(id), "data-heat": heat(TOKEN_SCALE, bitsOf(logprob)), "aria-current": String(id === token.id) },
      label(choice),
      make("span", { class: "chance" }, percent(logprob)),
    );
    fill(row, Math.exp(logprob - token.alternatives[0][1]));
    row.addEventListener("click", () => onPick(choice));
    return row;
  });
  const title = piece.tokens.length > 1 ? `Token ${index + 1} of ${piece.tokens.length}` : "What could come here";
  return make("div", { role: "group", "aria-label": title }, make("h2", {}, title), ...rows);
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
    const { name } = currentModel() ?? (await requireModel(signal));
    const lists = await listChoices(currentPieces(), piece, name, signal);
    if (signal.aborted || !element.checkVisibility()) return;
    choices.replaceChildren(...lists.map((listed, index) => drawList(piece, index, listed, onPick)));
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
