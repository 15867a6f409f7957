// Values that are kept in the browser. All open windows show the same ones, so none overwrites work that it cannot see.

/** Servers under different path prefixes share an origin, and so its storage. */
const PREFIX = `gpt2-server:${location.pathname}:`;
const SAVE_DELAY_MS = 300;
/** Browsers allow an origin about five million characters, and three of the stores can grow large. */
const MAX_STORED_LENGTH = 1_400_000;

/**
 * @template T
 * @typedef {object} Codec
 * @property {(value: T) => Iterable<unknown>} pack The forms to try, the fullest first.
 * @property {(stored: any) => T} unpack
 */

/** @type {Store<any>[]} */
const stores = [];

/** Fires `change` after each attempt to save. */
export const storageEvents = new EventTarget();

export const isAllSaved = () => stores.every((store) => store.isSaved);

/** @template T */
export class Store {
  isSaved = true;
  /** @type {T} It is replaced, and never changed in place. */
  #value;
  #key;
  #fresh;
  #shape;
  #codec;
  /** @type {string | null} What the storage held when this window last read or wrote it. */
  #seen = null;
  #timer = 0;
  /** @type {((isFromOutside: boolean) => void)[]} */
  #listeners = [];

  /**
   * @param {string} name
   * @param {T} fresh The value when nothing usable is stored.
   * @param {import("./shape.js").Shape} shape
   * @param {Codec<T>} codec
   */
  constructor(name, fresh, shape, codec = { pack: (value) => [value], unpack: (stored) => stored }) {
    this.#key = PREFIX + name;
    this.#value = this.#fresh = fresh;
    this.#shape = shape;
    this.#codec = codec;
    stores.push(this);
    this.load();
  }

  get value() {
    return this.#value;
  }

  set value(value) {
    this.#timer ||= setTimeout(saveAll, SAVE_DELAY_MS);
    this.#become(value, false);
  }

  /** @param {Partial<T>} fields */
  update(fields) {
    this.value = { ...this.#value, ...fields };
  }

  /** @param {(isFromOutside: boolean) => void} listener A change from outside is another window's, or a clearing. */
  listen(listener) {
    this.#listeners.push(listener);
  }

  /** Takes what another window has stored, unless someone is typing here. */
  load() {
    if (this.#timer && document.hasFocus()) return;
    try {
      const text = localStorage.getItem(this.#key);
      if (text === this.#seen) return;
      const stored = JSON.parse(text ?? "null");
      if (text !== null && !this.#shape(stored)) return;
      this.#settle(text);
      this.#become(text === null ? this.#fresh : this.#codec.unpack(stored), true);
    } catch {
      // The storage is blocked or its data is damaged, so this window goes on with what it has.
    }
  }

  /** What did not fit before is tried again, since another value may have shrunk. */
  save() {
    if (!this.#timer && this.isSaved) return;
    this.#settle(this.#seen);
    this.isSaved = false;
    for (const form of this.#codec.pack(this.#value)) {
      if (this.#write(JSON.stringify(form))) break;
    }
    storageEvents.dispatchEvent(new Event("change"));
  }

  clear() {
    try {
      localStorage.removeItem(this.#key);
    } catch {
      // A blocked storage holds nothing.
    }
    this.#settle(null);
    this.#become(this.#fresh, true);
    storageEvents.dispatchEvent(new Event("change"));
  }

  /** @param {string} text */
  #write(text) {
    if (text.length > MAX_STORED_LENGTH) return false;
    try {
      localStorage.setItem(this.#key, text);
    } catch {
      return false;
    }
    this.#settle(text);
    return true;
  }

  /** @param {string | null} text */
  #settle(text) {
    clearTimeout(this.#timer);
    [this.#timer, this.#seen, this.isSaved] = [0, text, true];
  }

  /**
   * @param {T} value
   * @param {boolean} isFromOutside
   */
  #become(value, isFromOutside) {
    this.#value = value;
    for (const listener of this.#listeners) listener(isFromOutside);
  }
}

export function saveAll() {
  for (const store of stores) store.save();
}

export function clearAll() {
  for (const store of stores) store.clear();
}

// A page that comes back from the browser's cache has missed the storage events in between.
for (const type of ["storage", "pageshow"]) addEventListener(type, () => stores.forEach((store) => store.load()));
for (const type of ["blur", "pagehide", "visibilitychange"]) addEventListener(type, saveAll);
