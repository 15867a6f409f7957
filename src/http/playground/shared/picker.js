// Lists the models in a menu, with each adapter under its base.

import { find, make } from "./dom.js";
import { allModels, chooseModel, currentModel, modelEvents } from "./models.js";

/** @import { Model } from "./models.js" */

/** @param {Model} model */
function option({ name, hasFailed }) {
  return make("option", { value: name }, hasFailed ? `${name} (failed to load)` : name);
}

/**
 * @param {HTMLSelectElement} menu
 * @param {() => Model | null} chosen
 */
export function listModels(menu, chosen) {
  modelEvents.addEventListener("change", () => {
    /** @param {string | null} name */
    const childrenOf = (name) => allModels().filter(({ parent }) => parent === name);
    const entries = childrenOf(null).flatMap((base) => {
      const group = make("optgroup", { label: `Adapters on ${base.name}` }, ...childrenOf(base.name).map(option));
      return group.children.length ? [option(base), group] : [option(base)];
    });
    menu.replaceChildren(...entries);
    menu.value = chosen()?.name ?? "";
  });
}

export function startPicker() {
  const menu = find("model", HTMLSelectElement);
  listModels(menu, currentModel);
  menu.addEventListener("change", () => chooseModel(menu.value));
}
