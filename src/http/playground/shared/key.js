// The API key, which is stored for as long as the browser's tab is open.

const STORED_AS = "gpt2-server-key";

/** Fires `change` with the need for a key, `wanted` to ask for one, and `entered` when one is given. */
export const keyEvents = new EventTarget();

let key = "";
try {
  key = sessionStorage.getItem(STORED_AS) ?? "";
} catch {
  // Storage is blocked, so a key lasts until the page is reloaded.
}
let isNeeded = Boolean(key);
let wasRefused = false;

/** @type {((entered: boolean) => void)[]} */
const waiting = [];

export const currentKey = () => key;
export const keyIsNeeded = () => isNeeded;
export const keyWasRefused = () => wasRefused;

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

/** @param {boolean} needed */
function need(needed) {
  if (isNeeded === needed) return;
  isNeeded = needed;
  keyEvents.dispatchEvent(new Event("change"));
}

/** Forgets the key that the server has refused, if there was one. */
export function noteRefusal() {
  wasRefused ||= Boolean(key);
  keep("");
  need(true);
}

/** Call it when the server has answered a request that had no key. */
export function noteOpenServer() {
  if (key) return;
  wasRefused = false;
  need(false);
}

/** @returns {Promise<boolean>} Whether one was entered. */
export function askForKey() {
  return new Promise((resolve) => {
    waiting.push(resolve);
    keyEvents.dispatchEvent(new Event("wanted"));
  });
}

/** @param {string | null} text Null if the person declines to give one. */
export function giveKey(text) {
  wasRefused = false;
  if (text !== null) keep(text);
  for (const resolve of waiting.splice(0)) resolve(text !== null);
  if (text !== null) keyEvents.dispatchEvent(new Event("entered"));
}
