// The API key: the dialog that asks for it, and its storage, which lasts as long as the tab.

import { find } from "./dom.js";

const STORED_AS = "gpt2-server-key";

const dialog = find("key-dialog", HTMLDialogElement);
const input = find("key", HTMLInputElement);
const problem = find("key-problem", HTMLElement);
const opener = find("key-open", HTMLButtonElement);

/** Fires `change` when a key turns out to be needed, and `entered` when one is given. */
export const keyEvents = new EventTarget();

let key = "";
try {
  key = sessionStorage.getItem(STORED_AS) ?? "";
} catch {
  // Storage is blocked, so a key lasts until the page is reloaded.
}
opener.hidden = !key;

/** @type {((entered: boolean) => void)[]} */
const waiting = [];

export const currentKey = () => key;
export const keyIsNeeded = () => !opener.hidden;

/** @param {string} text */
function keep(text) {
  key = text;
  try {
    if (key) sessionStorage.setItem(STORED_AS, key);
    else sessionStorage.removeItem(STORED_AS);
  } catch {
    // As above.
  }
}

/** @param {boolean} entered */
function answer(entered) {
  input.value = "";
  dialog.close();
  for (const resolve of waiting.splice(0)) resolve(entered);
}

/** @param {string} reason */
function open(reason) {
  if (dialog.open) return;
  problem.textContent = reason;
  dialog.showModal();
}

/**
 * Forgets the key that the server refused, if there was one, and asks for another.
 * @returns {Promise<boolean>} Whether one was entered.
 */
export function askForKey() {
  open(key ? "The server did not accept that key." : "");
  keep("");
  opener.hidden = false;
  keyEvents.dispatchEvent(new Event("change"));
  return new Promise((resolve) => waiting.push(resolve));
}

find("key-form", HTMLFormElement).addEventListener("submit", (event) => {
  event.preventDefault();
  keep(input.value.trim());
  answer(true);
  keyEvents.dispatchEvent(new Event("entered"));
});
find("key-cancel", HTMLButtonElement).addEventListener("click", () => answer(false));
dialog.addEventListener("cancel", () => answer(false));
opener.addEventListener("click", () => open(""));
