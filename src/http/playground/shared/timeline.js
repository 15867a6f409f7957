// A stored undo history, with a step for each action. A change after Undo keeps the undone steps too, so Undo reaches
// all that was ever shown.

import { isCount, listOf, record } from "./shape.js";
import { Store } from "./store.js";

/** @import { Shape } from "./shape.js" */
/** @typedef {-1 | 1} Direction Back to undo, and forward to redo. */

const MAX_STEPS = 100;
/** How many steps on each side of the present one to store, as room allows. */
const STORED_REACHES = [MAX_STEPS, 10, 1, 0];

/**
 * How many items two lists start with in common.
 * @param {ArrayLike<unknown>} a
 * @param {ArrayLike<unknown>} b
 */
export function sharedStart(a, b) {
  let count = 0;
  while (count < a.length && a[count] === b[count]) count += 1;
  return count;
}

/**
 * Neighbouring steps share most of their items, so each is stored with only those that differ.
 * @param {{ items: unknown[] }[]} steps
 * @param {number} index
 */
function pack(steps, index) {
  const packed = steps.map((step, position) => {
    const shared = sharedStart(step.items, steps[position - 1]?.items ?? []);
    return { ...step, shared, items: step.items.slice(shared) };
  });
  return { steps: packed, index };
}

/** @param {ReturnType<typeof pack>} stored */
function unpack({ steps, index }) {
  /** @type {any[]} */
  const whole = [];
  for (const { shared, items, ...rest } of steps) {
    whole.push({ ...rest, items: [...(whole.at(-1)?.items.slice(0, shared) ?? []), ...items] });
  }
  return { steps: whole, index };
}

/** @template {{ items: unknown[] }} Step */
export class Timeline {
  /** @type {Store<{ steps: Step[], index: number }>} */
  #store;

  /**
   * @param {string} name
   * @param {object} kind
   * @param {Step} kind.first
   * @param {Shape} kind.shape
   * @param {(step: Step) => Step} [kind.essence] What to store if even one whole step does not fit.
   */
  constructor(name, { first, shape, essence }) {
    const isStep = record({ shared: isCount });
    const isHistory = record({ steps: listOf((step) => isStep(step) && shape(step)), index: isCount });
    /** @type {Shape} */
    const isUsable = (stored) => isHistory(stored) && stored.index < stored.steps.length;
    this.#store = new Store(name, { steps: [first], index: 0 }, isUsable, {
      *pack({ steps, index }) {
        for (const reach of STORED_REACHES) {
          const from = Math.max(0, index - reach);
          yield pack(steps.slice(from, index + reach + 1), index - from);
        }
        if (essence) yield pack([essence(steps[index])], 0);
      },
      unpack,
    });
  }

  get now() {
    const { steps, index } = this.#store.value;
    return steps[index];
  }

  /** @param {(isFromOutside: boolean) => void} listener */
  listen(listener) {
    this.#store.listen(listener);
  }

  /** @param {Step} step */
  add(step) {
    const { steps: earlier, index } = this.#store.value;
    const steps = [...earlier, ...(index < earlier.length - 1 ? [this.now] : []), step].slice(-MAX_STEPS);
    this.#store.value = { steps, index: steps.length - 1 };
  }

  /**
   * Returns a function for the stages of one action, such as a reply as it grows. They make one step together, or none
   * if the last stage is the very step that the action began from.
   * @returns {(step: Step) => void}
   */
  begin() {
    /** @type {Step | null} */
    let latest = null;
    return (step) => {
      const { steps, index } = this.#store.value;
      const isUnbroken = latest === this.now && index === steps.length - 1;
      if (step === this.now) return;
      const isTakenBack = isUnbroken && step === steps[index - 1];
      latest = isTakenBack ? null : step;
      if (isTakenBack) this.#store.value = { steps: steps.slice(0, index), index: index - 1 };
      else if (isUnbroken) this.#store.update({ steps: steps.with(index, step) });
      else this.add(step);
    };
  }

  /** @param {Direction} direction */
  canMove(direction) {
    const { steps, index } = this.#store.value;
    return index + direction in steps;
  }

  /** @param {Direction} direction */
  move(direction) {
    if (this.canMove(direction)) this.#store.update({ index: this.#store.value.index + direction });
  }
}
