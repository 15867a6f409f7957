// Runs the page's state modules with no DOM. Each window has its own copy of them, and all share a clock and a storage.

import { readFileSync } from "node:fs";
import { setImmediate } from "node:timers/promises";
import vm from "node:vm";

const SOURCE = new URL("../../../src/http/playground/", import.meta.url);
const WEB = { AbortController, AbortSignal, CustomEvent, Event, EventTarget, TextDecoderStream, URL, URLSearchParams };

export class Clock {
  now = 1e12;
  #timers = new Map();
  #lastId = 0;

  set(action, delay = 0) {
    this.#timers.set((this.#lastId += 1), { action, due: this.now + delay });
    return this.#lastId;
  }

  clear(id) {
    this.#timers.delete(id);
  }

  /** `check` runs after each timer, once all that it set off has come to rest. */
  async advance(ms, check = () => {}) {
    const end = this.now + ms;
    for (;;) {
      await setImmediate();
      check();
      const [id, timer] = [...this.#timers].sort(([, a], [, b]) => a.due - b.due)[0] ?? [];
      if (!timer || timer.due > end) break;
      this.#timers.delete(id);
      this.now = timer.due;
      timer.action();
    }
    this.now = end;
  }
}

export class Browser {
  storage = new Map();
  #windows = new Set();

  constructor(clock, server) {
    Object.assign(this, { clock, server });
  }

  /** Returns the exports of the modules, under the names that `paths` gives them, and `close`. */
  async open(paths) {
    const events = new EventTarget();
    const whileOpen = (action) => () => this.#windows.has(events) && action();
    const changed = () => {
      for (const other of this.#windows) {
        if (other !== events) this.clock.set(() => other.dispatchEvent(new Event("storage")));
      }
    };
    const context = vm.createContext({
      ...WEB,
      // The page warns only of a reply that it cannot read, and this server sends none.
      console: { warn: (error) => this.server.faults.push(error) },
      location: { origin: "http://page.test", pathname: "/" },
      document: { hasFocus: () => [...this.#windows][0] === events },
      addEventListener: events.addEventListener.bind(events),
      Date: { now: () => this.clock.now },
      setTimeout: (action, delay) => this.clock.set(whileOpen(action), delay),
      clearTimeout: (id) => this.clock.clear(id),
      fetch: (url, options) => this.server.fetch(url, options),
      localStorage: {
        getItem: (key) => this.storage.get(key) ?? null,
        setItem: (key, text) => (this.storage.set(key, text), changed()),
        removeItem: (key) => (this.storage.delete(key), changed()),
      },
    });
    this.#windows.add(events);

    const modules = new Map();
    const load = ({ href }) => {
      const options = { context, identifier: href };
      if (!modules.has(href)) modules.set(href, new vm.SourceTextModule(readFileSync(new URL(href), "utf8"), options));
      return modules.get(href);
    };
    const lines = Object.entries(paths).map(([name, path]) => `export * as ${name} from "./${path}";`);
    const root = new vm.SourceTextModule(lines.join("\n"), { context, identifier: SOURCE.href });
    await root.link((path, { identifier }) => load(new URL(path, identifier)));
    await root.evaluate();
    return {
      ...root.namespace,
      close: () => {
        events.dispatchEvent(new Event("pagehide"));
        this.#windows.delete(events);
      },
    };
  }
}
