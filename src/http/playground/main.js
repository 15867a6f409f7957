// Starts the playground.

import { readout as chat } from "./chat/chat.js";
import { readout as score } from "./score/score.js";
import { startControls } from "./shared/controls.js";
import { find } from "./shared/dom.js";
import { startKeyDialog } from "./shared/key-dialog.js";
import { catchTyping } from "./shared/keyboard.js";
import { monitor } from "./shared/monitor.js";
import { startPicker } from "./shared/picker.js";
import { watchSaving } from "./shared/saving.js";
import { startTabs } from "./shared/tabs.js";
import { readout as write } from "./write/write.js";

/** @type {Record<string, import("./shared/readout.js").Readout>} */
const readouts = { write, chat, score };

catchTyping();
startKeyDialog();
startControls();
startPicker();
watchSaving();
startTabs((name) => {
  find("sampling", HTMLElement).hidden = name === "score";
  find("guide", HTMLElement).hidden = name !== "score";
  readouts[name].show();
});
monitor();
