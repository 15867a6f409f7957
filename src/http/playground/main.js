// Starts the playground.

import { readout as chat } from "./chat.js";
import { find } from "./dom.js";
import { clearError } from "./errors.js";
import { monitor } from "./monitor.js";
import { samplingPanel } from "./sampling.js";
import { readout as score } from "./score.js";
import { startTabs } from "./tabs.js";
import { readout as write } from "./write.js";

/** @type {Record<string, import("./readout.js").Readout>} */
const readouts = { write, chat, score };

startTabs((name) => {
  clearError();
  samplingPanel.hidden = name === "score";
  find("guide", HTMLElement).hidden = name !== "score";
  readouts[name].show();
});
monitor();
