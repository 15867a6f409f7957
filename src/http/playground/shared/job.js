// A tab's work with the server: one request at a time, and how the last one ended.

import { explain } from "./errors.js";
import { modelEvents } from "./models.js";
import { serverEvents } from "./server.js";

export class Job {
  /** A failure in words, or empty. */
  error = "";
  wasStopped = false;
  /** @type {AbortController | null} */
  #current = null;
  /** @type {(() => void)[]} */
  #listeners = [];

  constructor() {
    modelEvents.addEventListener("switch", () => {
      this.stop();
      this.clearError();
    });
    serverEvents.addEventListener("ready", () => this.clearError());
  }

  get running() {
    return this.#current !== null;
  }

  /** @param {() => void} listener */
  listen(listener) {
    this.#listeners.push(listener);
  }

  /**
   * Replaces whatever is running. Work that was stopped or replaced ends unheard, however late.
   * @param {(signal: AbortSignal) => Promise<void>} work
   */
  async run(work) {
    this.#current?.abort();
    const controller = new AbortController();
    this.#become(controller);
    let failure = "";
    try {
      await work(controller.signal);
    } catch (error) {
      if (this.#current === controller) failure = explain(error);
    }
    if (this.#current !== controller) return;
    controller.abort();
    this.#become(null, failure);
  }

  stop() {
    if (!this.#current) return;
    this.#current.abort();
    this.#become(null, "", true);
  }

  /** Call it when the work's input has changed, which makes both the work and its outcome out of date. */
  reset() {
    if (this.running) this.stop();
    else if (this.error || this.wasStopped) this.#become(null);
  }

  /** @param {unknown} error */
  showError(error) {
    this.#become(this.#current, explain(error));
  }

  clearError() {
    if (this.error) this.#become(this.#current);
  }

  /** @param {AbortController | null} controller */
  #become(controller, error = "", wasStopped = false) {
    [this.#current, this.error, this.wasStopped] = [controller, error, wasStopped];
    for (const listener of this.#listeners) listener();
  }
}
