// Shows the open tab's request and how much of the context it uses.

import { showCurl } from "./curl.js";
import { keyEvents } from "./key.js";
import { currentModel, modelEvents } from "./models.js";
import { showContext } from "./strip.js";

/** @type {Readout | null} */
let shown = null;

function draw() {
  if (shown) showCurl(shown.commands);
  showContext(shown?.used ?? null, currentModel()?.context ?? null);
}

export class Readout {
  /** @type {import("./curl.js").Command[]} */
  commands = [];
  /** @type {number | null} */
  used = null;

  show() {
    shown = this;
    draw();
  }

  /** @param {import("./curl.js").Command[]} commands */
  setCommands(...commands) {
    this.commands = commands;
    draw();
  }

  /** @param {number | null} tokens */
  setUsed(tokens) {
    this.used = tokens;
    showContext(shown?.used ?? null, currentModel()?.context ?? null);
  }
}

keyEvents.addEventListener("change", draw);
modelEvents.addEventListener("change", draw);
