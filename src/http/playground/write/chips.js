// Shows the suggestions: the first in grey after the caret, and each as a button.

import { find, make } from "../shared/dom.js";
import { layer } from "./layer.js";
import { accept, offeredSuggestions, suggestionEvents } from "./suggestions.js";

const list = find("suggestions", HTMLElement);

function draw() {
  const offered = offeredSuggestions();
  layer.dataset.suggestion = offered[0]?.text.replaceAll("\n", "↵") ?? "";
  const buttons = offered.map((suggestion) => {
    const button = make("button", { class: "chip", tabindex: "-1" }, suggestion.label.trim());
    button.addEventListener("click", () => accept(suggestion));
    return button;
  });
  list.replaceChildren(...buttons);
}

export function showSuggestions() {
  suggestionEvents.addEventListener("change", draw);
  // The caret stays in the text, and a phone's keyboard stays up.
  list.addEventListener("mousedown", (event) => event.preventDefault());
}
