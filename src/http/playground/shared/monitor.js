// Watches the server while the page is visible: whether it is ready, its models, and its metrics.

import { ApiError, send } from "./api.js";
import { find } from "./dom.js";
import { keyEvents } from "./key.js";
import { currentModel, modelEvents, refreshModels } from "./models.js";
import { forgetLastReading, showMetrics } from "./strip.js";

const INTERVAL_MS = 1000;
const ROUNDS_PER_LISTING = 5;
const PATIENCE_MS = 5000;
const STALLED_ROUNDS = 30;

const STATES = {
  ready: ["Ready", ""],
  loading: ["Loading…", "The model is loading. The page will be ready as soon as it is."],
  away: ["Not connected", "The server is not answering. The page will reconnect by itself."],
  stalled: ["Stalled", "The server has work but has shown no progress for a while. It is overloaded or stuck."],
  failed: ["Failed", "This model failed to load. Choose another, or reload the server's models."],
  locked: ["Locked", "Enter the API key to use this server."],
};

const badge = find("state", HTMLElement);
const banner = find("banner", HTMLElement);

/** Fires `ready` when the server has become so. */
export const serverEvents = new EventTarget();

let metricsAreWithheld = false;
let progress = { tokens: 0, stillRounds: 0 };

/** @param {keyof typeof STATES} state */
function showState(state) {
  if (badge.dataset.state === state) return;
  badge.dataset.state = state;
  [badge.textContent, banner.textContent] = STATES[state];
  badge.title = STATES[state][0];
  if (state === "ready") serverEvents.dispatchEvent(new Event("ready"));
}

function showAnswering() {
  if (currentModel()?.hasFailed) showState("failed");
  else showState(progress.stillRounds >= STALLED_ROUNDS ? "stalled" : "ready");
}

/**
 * Samples that differ only in their labels are added up.
 * @param {string} page
 */
function parseMetrics(page) {
  /** @type {Map<string, number>} */
  const metrics = new Map();
  for (const [, name, value] of page.matchAll(/^([\w:]+)(?:\{.*\})? (\S+)$/gm)) {
    metrics.set(name, (metrics.get(name) ?? 0) + Number(value));
  }
  return metrics;
}

/** @returns {Promise<Map<string, number>>} */
async function readMetrics() {
  if (metricsAreWithheld) return new Map();
  try {
    return parseMetrics(await (await send({ path: "metrics" }, { patienceMs: PATIENCE_MS, quiet: true })).text());
  } catch (error) {
    // A proxy may block `/metrics` while the other routes work.
    metricsAreWithheld = error instanceof ApiError && [401, 403, 404].includes(error.status);
    return new Map();
  }
}

/**
 * A server whose worker hangs still answers, but its counts stand still.
 * @param {Map<string, number>} metrics
 */
function noteProgress(metrics) {
  /** @param {string[]} names */
  const sum = (...names) => names.reduce((total, name) => total + (metrics.get(name) ?? 0), 0);
  const tokens = sum("gpt2_prompt_tokens_total", "gpt2_generated_tokens_total");
  const isStill = tokens === progress.tokens && sum("vllm:num_requests_waiting", "vllm:num_requests_running") > 0;
  progress = { tokens, stillRounds: isStill ? progress.stillRounds + 1 : 0 };
}

async function connect() {
  try {
    await refreshModels({ patienceMs: PATIENCE_MS });
    showAnswering();
  } catch (error) {
    const { status, code } = error instanceof ApiError ? error : { status: 0, code: null };
    showState(status === 401 ? "locked" : code === "model_loading" ? "loading" : "away");
  }
}

export async function monitor() {
  // Whoever has declined to give a key is not asked again every second.
  keyEvents.addEventListener("entered", () => badge.dataset.state === "locked" && connect());
  modelEvents.addEventListener("change", () => badge.dataset.state === "ready" && showAnswering());
  for (let round = 0; ; round += 1) {
    while (document.hidden) {
      forgetLastReading();
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    }
    const metrics = await readMetrics();
    showMetrics(metrics);
    noteProgress(metrics);
    // Only a server that answers, and has loaded its model, reports a queue.
    const isSettled = badge.dataset.state === "ready" && metrics.has("vllm:num_requests_waiting");
    if (badge.dataset.state !== "locked" && (!isSettled || round % ROUNDS_PER_LISTING === 0)) await connect();
    await new Promise((resolve) => setTimeout(resolve, INTERVAL_MS));
  }
}
