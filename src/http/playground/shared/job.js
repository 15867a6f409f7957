// Runs one request at a time for a tab, with the buttons that start and stop it, and the notice of its failure.

import { enable, onPress } from "./buttons.js";
import { find } from "./dom.js";
import { explain } from "./errors.js";
import { modelEvents } from "./models.js";
import { serverEvents } from "./monitor.js";

export class Job {
  /** @type {AbortController | null} */
  #current = null;
  #panel;
  #go;
  #stop;
  #notice;
  #onChange;

  /**
   * @param {HTMLElement} panel Ctrl+Enter starts the work while it shows, and Escape stops it.
   * @param {() => void} begin
   * @param {() => void} onChange
   */
  constructor(panel, begin, onChange) {
    this.#panel = panel;
    this.#go = find(`${panel.id}-go`, HTMLButtonElement);
    this.#stop = find(`${panel.id}-stop`, HTMLButtonElement);
    this.#notice = find(`${panel.id}-error`, HTMLElement);
    this.#onChange = onChange;
    onPress(this.#go, begin);
    onPress(this.#stop, () => this.stop(), { repeats: true });
    addEventListener("keydown", (event) => {
      if (panel.hidden || event.isComposing || document.querySelector("dialog:modal")) return;
      if (event.key === "Escape") this.stop();
      if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
      event.preventDefault();
      if (!this.running && !event.repeat) begin();
    });
    modelEvents.addEventListener("switch", () => this.reset());
    serverEvents.addEventListener("ready", () => this.clearError());
  }

  get running() {
    return this.#current !== null;
  }

  /**
   * Replaces whatever is running. Work that was stopped or replaced ends unheard, however late.
   * @param {(signal: AbortSignal) => Promise<void>} work
   */
  async run(work) {
    this.#current?.abort();
    const controller = new AbortController();
    this.clearError();
    this.#become(controller);
    try {
      await work(controller.signal);
    } catch (error) {
      if (this.#current === controller) this.showError(error);
    }
    if (this.#current === controller) this.stop();
  }

  stop() {
    if (!this.#current) return;
    this.#current.abort();
    this.#become(null);
  }

  /** Call it when the work's input has changed, which makes both its result and its failure out of date. */
  reset() {
    this.stop();
    this.clearError();
  }

  /** @param {unknown} error */
  showError(error) {
    this.#notice.textContent = explain(error);
  }

  clearError() {
    this.#notice.replaceChildren();
  }

  /** @param {AbortController | null} controller */
  #become(controller) {
    this.#current = controller;
    enable(this.#go, !this.running);
    enable(this.#stop, this.running);
    this.#panel.classList.toggle("running", this.running);
    this.#onChange();
  }
}
