// Shows the open tab's request and how much of the context it uses.

import { tokenize } from "./api.js";
import { showCurl } from "./curl.js";
import { keyEvents } from "./key.js";
import { knownModel, modelEvents } from "./model.js";
import { showContext } from "./strip.js";

const TYPING_PAUSE_MS = 200;

/** @type {Readout | null} */
let shown = null;

function draw() {
  if (shown?.call) showCurl(shown.call);
  showContext(shown?.used ?? null, knownModel()?.context ?? null);
}

export class Readout {
  /** @type {import("./api.js").Call | null} */
  call = null;
  /** @type {number | null} */
  used = 0;
  #counting = new AbortController();

  show() {
    shown = this;
    draw();
  }

  /** @param {import("./api.js").Call} call */
  setCall(call) {
    this.call = call;
    draw();
  }

  /** @param {number | null} tokens */
  setUsed(tokens) {
    this.#counting.abort();
    this.used = tokens;
    draw();
  }

  /**
   * Has the server count a text's tokens, once typing has paused.
   * @param {string} text
   */
  count(text) {
    this.#counting.abort();
    const { signal } = (this.#counting = new AbortController());
    setTimeout(async () => {
      if (signal.aborted || !knownModel()) return;
      const tokens = await tokenize(text, { signal, quiet: true }).catch(() => null);
      if (!signal.aborted) this.setUsed(tokens?.length ?? null);
    }, TYPING_PAUSE_MS);
  }
}

keyEvents.addEventListener("change", draw);
modelEvents.addEventListener("change", draw);
