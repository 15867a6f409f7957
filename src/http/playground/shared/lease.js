// Tells the other windows that a job is running in this one, so they do not take its growing reply for a stopped one.

import { isCount } from "./shape.js";
import { saveAll, Store } from "./store.js";

const RENEWAL_MS = 1000;
/** A window that crashes cannot give up its lease, which therefore runs out. */
const TERM_MS = 5000;

export class Lease {
  /** When the lease runs out, or 0. */
  #expiry;
  #job;
  #timer = 0;
  #isOwn = false;
  /** @type {(() => void)[]} */
  #listeners = [];

  /**
   * @param {string} name
   * @param {import("./job.js").Job} job
   */
  constructor(name, job) {
    this.#expiry = new Store(`${name}-lease`, 0, isCount);
    this.#job = job;
    job.listen(() => job.running === this.#isOwn || this.#renew());
    this.#expiry.listen((isFromOutside) => isFromOutside && this.#watch());
    addEventListener("pagehide", () => job.stop());
    this.#watch();
  }

  get isHeldElsewhere() {
    return !this.#isOwn && Date.now() < this.#expiry.value;
  }

  /** @param {() => void} listener */
  listen(listener) {
    this.#listeners.push(listener);
  }

  #renew() {
    clearTimeout(this.#timer);
    this.#isOwn = this.#job.running;
    this.#expiry.value = this.#isOwn ? Date.now() + TERM_MS : 0;
    saveAll();
    if (this.#isOwn) this.#timer = setTimeout(() => this.#renew(), RENEWAL_MS);
  }

  #watch() {
    if (this.#isOwn) return;
    clearTimeout(this.#timer);
    if (this.isHeldElsewhere) this.#timer = setTimeout(() => this.#watch(), RENEWAL_MS);
    for (const listener of this.#listeners) listener();
  }
}
