// Buttons that keep their place, their meaning and the focus when they cannot be used.

/**
 * @param {HTMLElement} button
 * @param {boolean} isEnabled
 */
export function enable(button, isEnabled) {
  button.setAttribute("aria-disabled", String(!isEnabled));
}

/**
 * @param {HTMLElement} button
 * @param {() => void} action
 * @param {{ repeats?: boolean }} options Unless the action repeats, a double click counts as one.
 */
export function onPress(button, action, { repeats = false } = {}) {
  button.addEventListener("click", ({ detail }) => {
    if (button.getAttribute("aria-disabled") !== "true" && (repeats || detail < 2)) action();
  });
}
