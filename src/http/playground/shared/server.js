// What the page knows of the server: whether it can be used, and its models. Only the server's answers change that.

import { ApiError, json } from "./api.js";
import { currentKey, keyEvents, noteOpenServer, noteRefusal } from "./key.js";
import { currentModel, modelEvents, setModels } from "./models.js";

/** @typedef {"connecting" | "ready" | "loading" | "away" | "stalled" | "failed" | "locked"} ServerState */

const PATIENCE_MS = 5000;

/** Fires `change` with the state, and then `ready` if the server has become so. */
export const serverEvents = new EventTarget();

/** @type {ServerState} */
let state = "connecting";
let isStalled = false;
/** Checks are numbered, so that a slow answer cannot overrule a later one. */
let [lastAsked, lastHeard] = [0, 0];

export const serverState = () => state;

/** @param {ServerState} next */
function become(next) {
  if (state === next) return;
  state = next;
  serverEvents.dispatchEvent(new Event("change"));
  if (state === "ready") serverEvents.dispatchEvent(new Event("ready"));
}

function becomeAnswering() {
  become(currentModel()?.hasFailed ? "failed" : isStalled ? "stalled" : "ready");
}

function reconsider() {
  if (["ready", "stalled", "failed"].includes(state)) becomeAnswering();
}

/** @param {boolean} stalled Whether the server has work, and has long shown no progress. */
export function setStalled(stalled) {
  isStalled = stalled;
  reconsider();
}

/**
 * @param {unknown} error
 * @param {string} key The one that the request had.
 */
function noteFailure(error, key) {
  const { status, code } = error instanceof ApiError ? error : { status: 0, code: null };
  if (status === 401 && key === currentKey()) noteRefusal();
  if (status === 401) become("locked");
  else if (code === "model_loading") become("loading");
  // A server that is busy is still there.
  else if (status !== 429) become("away");
}

/** @param {import("./api.js").Options} options */
async function check(options) {
  const [number, key] = [(lastAsked += 1), currentKey()];
  try {
    const { models } = await json({ path: "info" }, options);
    if (number < lastHeard) return;
    lastHeard = number;
    if (!key) noteOpenServer();
    setModels(models);
    becomeAnswering();
  } catch (error) {
    if (number > lastHeard && !options.signal?.aborted) {
      lastHeard = number;
      noteFailure(error, key);
    }
    throw error;
  }
}

/** @param {{ quiet: boolean }} options Unless it is quiet, the check asks for a key if the server wants one. */
export async function checkServer({ quiet }) {
  // The state now tells of any failure.
  await check({ patienceMs: PATIENCE_MS, quiet }).catch(() => {});
}

/**
 * Asks the server afresh, since one model's token ids must never go to another that has taken its name.
 * @param {AbortSignal} signal
 */
export async function requireModel(signal) {
  await check({ signal });
  signal.throwIfAborted();
  const model = currentModel();
  if (!model) throw new ApiError("the server could not be reached", 0);
  return model;
}

modelEvents.addEventListener("change", reconsider);
keyEvents.addEventListener("entered", () => checkServer({ quiet: false }));
