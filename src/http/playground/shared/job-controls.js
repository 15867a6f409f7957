// The buttons and keys that start and stop a tab's job, and the notice of its failure.

import { enable, onPress } from "./buttons.js";
import { find, setText } from "./dom.js";

/**
 * @param {HTMLElement} panel Ctrl+Enter starts the work while it shows, and Escape stops it.
 * @param {import("./job.js").Job} job
 * @param {() => void} begin
 */
export function connectJob(panel, job, begin) {
  const [go, stop] = [find(`${panel.id}-go`, HTMLButtonElement), find(`${panel.id}-stop`, HTMLButtonElement)];
  onPress(go, begin);
  onPress(stop, () => job.stop(), { repeats: true });
  addEventListener("keydown", (event) => {
    if (panel.hidden || document.querySelector("dialog:modal")) return;
    // During a composition, Escape belongs to the input method.
    if (event.key === "Escape" && !event.isComposing) job.stop();
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    if (!job.running && !event.repeat) begin();
  });
  job.listen(() => {
    enable(go, !job.running);
    enable(stop, job.running);
    panel.classList.toggle("running", job.running);
    setText(find(`${panel.id}-error`, HTMLElement), job.error);
  });
}
