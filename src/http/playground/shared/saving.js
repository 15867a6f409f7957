// Warns when work cannot be kept, and clears what has been.

import { find } from "./dom.js";
import { clearAll, isAllSaved, saveAll, storageEvents } from "./store.js";

const QUESTION = "Delete the text, chat, scores and settings that this browser keeps? This cannot be undone.";

export function watchSaving() {
  storageEvents.addEventListener("change", () => (find("unsaved", HTMLElement).hidden = isAllSaved()));
  find("clear", HTMLButtonElement).addEventListener("click", () => confirm(QUESTION) && clearAll());
  addEventListener("beforeunload", (event) => {
    saveAll();
    if (!isAllSaved()) event.preventDefault();
  });
}
