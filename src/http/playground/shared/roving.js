// A group of items that is one stop for the Tab key, with the arrow keys moving inside it.

/** @type {Record<string, (index: number, count: number, columns: number) => number>} */
const MOVES = {
  ArrowLeft: (index, count) => (index + count - 1) % count,
  ArrowUp: (index, count, columns) => (index + count - columns) % count,
  ArrowRight: (index, count) => (index + 1) % count,
  ArrowDown: (index, count, columns) => (index + columns) % count,
  Home: () => 0,
  End: (_, count) => count - 1,
};

/** @type {Record<string, string>} */
const MIRRORED = { ArrowLeft: "ArrowRight", ArrowRight: "ArrowLeft" };

/**
 * The items are the group's buttons and its elements that have a `tabindex`.
 * @param {HTMLElement} group
 * @param {number} [columns] How many items make a row, if they are a grid.
 */
export function rove(group, columns = 1) {
  const items = () => [.../** @type {NodeListOf<HTMLElement>} */ (group.querySelectorAll("button, [tabindex]"))];
  group.addEventListener("keydown", (event) => {
    const isMirrored = getComputedStyle(group).direction === "rtl";
    const move = MOVES[(isMirrored && MIRRORED[event.key]) || event.key];
    if (!move || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    const all = items();
    all[move(all.indexOf(/** @type {HTMLElement} */ (event.target)), all.length, columns)]?.focus();
  });
  group.addEventListener("focusin", ({ target }) => {
    for (const item of items()) {
      const index = item === target ? 0 : -1;
      if (item.tabIndex !== index) item.tabIndex = index;
    }
  });
}

/**
 * Call it after the items have changed, in case the group's stop was among those removed.
 * @param {HTMLElement} group
 */
export function keepTabStop(group) {
  if (!group.querySelector('[tabindex="0"]')) group.querySelector("[tabindex]")?.setAttribute("tabindex", "0");
}
