// The tip that gives the figures of whatever is pointed at, tapped or focused. It moves and goes with that element.

import { find, place } from "../shared/dom.js";

const tip = find("tip", HTMLElement);

/** @type {HTMLElement | null} */
let anchor = null;

/** @param {HTMLElement} element Whether it is neither scrolled out of a box nor under a label that sticks. */
function isInSight(element) {
  const [line] = element.getClientRects();
  return line && element.contains(document.elementFromPoint(line.left + line.width / 2, line.top + line.height / 2));
}

function draw() {
  // As a popover, it also shows over a figure that has the full screen.
  const isShown = Boolean(anchor && isInSight(anchor));
  tip.togglePopover(isShown);
  if (!anchor || !isShown) return;
  tip.textContent = anchor.dataset.detail ?? "";
  place(tip, anchor);
}

/** @param {EventTarget | null} target Anything that has no `data-detail` hides the tip. */
export function showTip(target) {
  anchor = target instanceof Element ? target.closest("[data-detail]") : null;
  draw();
}

/** @param {HTMLElement} area */
export function tipWithin(area) {
  for (const type of ["pointerover", "focusin"]) area.addEventListener(type, ({ target }) => showTip(target));
  area.addEventListener("focusout", () => showTip(null));
  area.addEventListener("pointerleave", () => showTip(document.activeElement));
  for (const type of ["scroll", "resize"]) addEventListener(type, draw, true);
}
