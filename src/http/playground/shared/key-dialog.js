// The dialog that asks for the API key.

import { find } from "./dom.js";
import { giveKey, keyEvents, keyIsNeeded, keyWasRefused } from "./key.js";

const dialog = find("key-dialog", HTMLDialogElement);
const input = find("key", HTMLInputElement);
const opener = find("key-open", HTMLButtonElement);

function open() {
  if (dialog.open) return;
  find("key-problem", HTMLElement).textContent = keyWasRefused() ? "The server did not accept that key." : "";
  dialog.showModal();
}

/** A dialog would take what is being typed, so someone who is in a text is left to press the button for it. */
export function offerKeyDialog() {
  if (document.activeElement?.matches("textarea")) giveKey(null);
  else open();
}

/** @param {string | null} key */
function answer(key) {
  input.value = "";
  dialog.close();
  giveKey(key);
}

function draw() {
  opener.hidden = !keyIsNeeded();
  // If the dialog closed under someone who is typing a key, the rest of it would go into their text.
  if (dialog.open && !keyIsNeeded() && !input.value) answer("");
}

export function startKeyDialog() {
  find("key-form", HTMLFormElement).addEventListener("submit", (event) => {
    event.preventDefault();
    answer(input.value.trim());
  });
  find("key-cancel", HTMLButtonElement).addEventListener("click", () => answer(null));
  dialog.addEventListener("cancel", () => answer(null));
  opener.addEventListener("click", open);
  keyEvents.addEventListener("wanted", offerKeyDialog);
  keyEvents.addEventListener("change", draw);
  draw();
}
