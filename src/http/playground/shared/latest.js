// Background work of which only the newest result matters.

export class Latest {
  #controller = new AbortController();

  cancel() {
    this.#controller.abort();
  }

  /**
   * Starts the work after a pause, unless newer work comes first.
   * @template T
   * @param {number} pauseMs
   * @param {(options: import("./api.js").Options) => Promise<T>} work
   * @param {(result: T | null) => void} use It gets null if the work failed, since nobody asked for it.
   */
  run(pauseMs, work, use) {
    this.cancel();
    const { signal } = (this.#controller = new AbortController());
    setTimeout(async () => {
      if (signal.aborted) return;
      const result = await work({ signal, quiet: true }).catch(() => null);
      if (!signal.aborted) use(result);
    }, pauseMs);
  }
}
