// Runs one request at a time for a tab, with the button that starts and stops it.

import { clearError, showError } from "./errors.js";

export class Job {
  /** @type {AbortController | null} */
  #current = null;
  #button;
  #label;
  #onChange;

  /**
   * @param {HTMLElement} panel Ctrl+Enter starts the work while it shows, and Escape stops it.
   * @param {HTMLButtonElement} button
   * @param {() => void} begin
   * @param {(state: "running" | "done" | "stopped" | "failed") => void} onChange
   */
  constructor(panel, button, begin, onChange) {
    this.#button = button;
    this.#label = button.textContent;
    this.#onChange = onChange;
    button.addEventListener("click", () => (this.running ? this.stop() : begin()));
    addEventListener("keydown", (event) => {
      if (panel.hidden || document.querySelector("dialog:modal")) return;
      if (event.key === "Escape") this.stop();
      if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
      event.preventDefault();
      if (!this.running) begin();
    });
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
    clearError();
    this.#become(controller, "running");
    try {
      await work(controller.signal);
      if (this.#current === controller) this.#become(null, "done");
    } catch (error) {
      if (this.#current !== controller) return;
      controller.abort();
      this.#become(null, "failed");
      showError(error);
    }
  }

  stop() {
    if (!this.#current) return;
    this.#current.abort();
    this.#become(null, "stopped");
  }

  /**
   * @param {AbortController | null} controller
   * @param {"running" | "done" | "stopped" | "failed"} state
   */
  #become(controller, state) {
    this.#current = controller;
    this.#button.textContent = controller ? "Stop" : this.#label;
    this.#button.classList.toggle("running", this.running);
    this.#onChange(state);
  }
}
