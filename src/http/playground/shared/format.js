// Numbers and tokens in words.

/**
 * @param {number} value
 * @param {number} [decimals]
 */
export function number(value, decimals = 0) {
  return value.toLocaleString("en", { minimumFractionDigits: decimals, maximumFractionDigits: decimals });
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number} logprob */
export function bitsOf(logprob) {
  return (0 - logprob) / Math.LN2;
}

/** @param {number} logprob */
export function percent(logprob) {
  const value = 100 * Math.exp(logprob);
  return value < 0.01 ? "<0.01%" : `${number(value, value < 1 ? 2 : 1)}%`;
}

/**
 * Spells out the white space and control characters that tell one token from another.
 * @param {string} text
 */
export function visible(text) {
  const controlPictures = 0x2400;
  return text
    .replaceAll(" ", "·")
    .replaceAll("\n", "↵")
    .replace(/[^ -\uffff]/g, (control) => String.fromCharCode(controlPictures + control.charCodeAt(0)));
}
