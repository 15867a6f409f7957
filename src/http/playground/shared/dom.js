// Finding and making elements. Strings only ever become text nodes.

/**
 * @template {Element} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
export function find(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof type)) throw new Error(`#${id} is not a ${type.name}`);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string>} attributes
 * @param {(Node | string)[]} children
 */
export function make(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/**
 * Leaves what is already there, so that a selection lasts and a screen reader does not repeat itself.
 * @param {HTMLElement} element
 * @param {string} text
 */
export function setText(element, text) {
  const { firstChild } = element;
  if (!(text && firstChild instanceof Text && text.startsWith(firstChild.data))) element.textContent = text;
  else if (text !== firstChild.data) firstChild.appendData(text.slice(firstChild.length));
}

/**
 * Sets the share, from 0 to 1, that the style sheet draws as a bar.
 * @param {HTMLElement} element
 * @param {number} share
 */
export function fill(element, share) {
  element.style.setProperty("--share", String(Math.min(1, Math.max(0, share || 0))));
}

/**
 * Makes a change, and keeps the end in view unless the reader has scrolled away from it.
 * @param {HTMLElement} scroller
 * @param {() => void} change
 */
export function following(scroller, change) {
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 48;
  change();
  if (atEnd) scroller.scrollTop = scroller.scrollHeight;
}

/**
 * Puts a floating box under the first line of an anchor, or over it if only that fits the window.
 * @param {HTMLElement} box
 * @param {Element} anchor
 */
export function place(box, anchor) {
  const gap = 8;
  const [line] = anchor.getClientRects();
  if (!line) return;
  const { clientWidth, clientHeight } = document.documentElement;
  const fitsBelow = line.bottom + box.offsetHeight + 2 * gap <= clientHeight;
  const top = fitsBelow ? line.bottom + gap : line.top - gap - box.offsetHeight;
  box.style.setProperty("--x", `${Math.max(gap, Math.min(line.left - gap, clientWidth - box.offsetWidth - gap))}px`);
  box.style.setProperty("--y", `${Math.max(gap, top)}px`);
}
