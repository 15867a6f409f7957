// Watches the server while the page is visible: whether it is ready, and its metrics.

import { ApiError, send } from "./api.js";
import { find } from "./dom.js";
import { clearError } from "./errors.js";
import { keyEvents } from "./key.js";
import { describeModel, forgetModel, knownModel, modelEvents } from "./model.js";
import { forgetLastReading, showMetrics } from "./strip.js";

const INTERVAL_MS = 1000;
const PATIENCE_MS = 10_000;

const STATES = {
  loading: ["Loading…", "The model is loading. The page will be ready as soon as it is."],
  away: ["Not connected", "The server is not answering. The page will reconnect by itself."],
  locked: ["Locked", "Enter the API key to use this server."],
};

const badge = find("model", HTMLElement);
const banner = find("banner", HTMLElement);

let metricsAreWithheld = false;

/** @param {"ready" | keyof typeof STATES} state */
function showState(state) {
  const [label, text] = state === "ready" ? [knownModel()?.name ?? "", ""] : STATES[state];
  badge.textContent = badge.title = label;
  if (badge.dataset.state === state) return;
  badge.dataset.state = state;
  banner.textContent = text;
  banner.hidden = !text;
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

async function readMetrics() {
  if (metricsAreWithheld) return new Map();
  try {
    const response = await send({ path: "metrics" }, { signal: AbortSignal.timeout(PATIENCE_MS), quiet: true });
    const metrics = parseMetrics(await response.text());
    // Only a loaded model has a queue, so this is a server that has started again.
    if (!metrics.has("vllm:num_requests_waiting")) forgetModel();
    return metrics;
  } catch (error) {
    // A proxy may block `/metrics` while the other routes work.
    metricsAreWithheld = error instanceof ApiError && [401, 403, 404].includes(error.status);
    if (!metricsAreWithheld) forgetModel();
    return new Map();
  }
}

async function connect() {
  try {
    await describeModel({});
  } catch (error) {
    const { status, code } = error instanceof ApiError ? error : { status: 0, code: null };
    showState(status === 401 ? "locked" : code === "model_loading" ? "loading" : "away");
  }
}

export async function monitor() {
  // Whoever has declined to give a key is not asked again every second.
  keyEvents.addEventListener("entered", () => badge.dataset.state === "locked" && connect());
  modelEvents.addEventListener("change", () => {
    if (badge.dataset.state !== "ready") clearError();
    showState("ready");
  });
  for (;;) {
    while (document.hidden) {
      forgetLastReading();
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    }
    showMetrics(await readMetrics());
    if (badge.dataset.state !== "locked") await connect();
    await new Promise((resolve) => setTimeout(resolve, INTERVAL_MS));
  }
}
