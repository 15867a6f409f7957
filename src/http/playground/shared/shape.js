// Checks on stored data, which an older version, or anything else on this origin, may have written.

/** @typedef {(value: any) => boolean} Shape */

/** @type {Shape} */
export const isText = (value) => typeof value === "string";
/** @type {Shape} */
export const isFlag = (value) => typeof value === "boolean";
/** @type {Shape} */
export const isNumber = Number.isFinite;
/** @type {Shape} */
export const isCount = (value) => Number.isSafeInteger(value) && value >= 0;

/** @type {(...choices: unknown[]) => Shape} */
export const oneOf = (...choices) => (value) => choices.includes(value);
/** @type {(shape: Shape) => Shape} */
export const optional = (shape) => (value) => value === null || value === undefined || shape(value);
/** @type {(shape: Shape) => Shape} */
export const listOf = (shape) => (value) => Array.isArray(value) && value.every(shape);
/** @type {(fields: Record<string, Shape>) => Shape} */
export const record = (fields) => (value) =>
  value instanceof Object && Object.entries(fields).every(([name, shape]) => shape(value[name]));
