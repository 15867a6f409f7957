// Polls the server while the page is visible, and shows its state and its metrics.

import { ApiError, send } from "./api.js";
import { find, setText } from "./dom.js";
import { offerKeyDialog } from "./key-dialog.js";
import { dismissNews, news, newsEvents } from "./news.js";
import { checkServer, serverEvents, serverState, setStalled } from "./server.js";
import { forgetLastReading, showMetrics } from "./strip.js";

const INTERVAL_MS = 1000;
const ROUNDS_PER_LISTING = 3;
const PATIENCE_MS = 5000;
const STALLED_ROUNDS = 30;

const STATES = {
  connecting: ["Connecting…", ""],
  ready: ["Ready", ""],
  loading: ["Loading…", "The model is loading. The page will be ready as soon as it is."],
  away: ["Not connected", "The server is not answering. The page will reconnect by itself."],
  stalled: ["Stalled", "The server has work but has shown no progress for a while. It is overloaded or stuck."],
  failed: ["Failed", "This model failed to load. Choose another, or reload the server's models."],
  locked: ["Locked", "Enter the API key to use this server."],
};

const badge = find("state", HTMLElement);

let metricsAreWithheld = false;
let progress = { tokens: 0, stillRounds: 0 };

function drawState() {
  badge.dataset.state = serverState();
  [badge.textContent, find("banner", HTMLElement).textContent] = STATES[serverState()];
  badge.title = badge.textContent;
}

function drawNews() {
  find("news", HTMLElement).hidden = !news();
  setText(find("news-text", HTMLElement), news());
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
  setStalled(progress.stillRounds >= STALLED_ROUNDS);
}

export async function monitor() {
  serverEvents.addEventListener("change", drawState);
  serverEvents.addEventListener("ready", () => (metricsAreWithheld = false));
  newsEvents.addEventListener("change", drawNews);
  find("news-dismiss", HTMLButtonElement).addEventListener("click", dismissNews);
  for (let round = 0; ; round += 1) {
    while (document.hidden) {
      forgetLastReading();
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    }
    const metrics = await readMetrics();
    showMetrics(metrics);
    noteProgress(metrics);
    // Only a server that answers, and has loaded its model, reports a queue. Each refusal is a line in its log.
    const isSettled = serverState() === "ready" ? metrics.has("vllm:num_requests_waiting") : serverState() === "locked";
    if (!isSettled || round % ROUNDS_PER_LISTING === 0) await checkServer({ quiet: true });
    if (round === 0 && serverState() === "locked") offerKeyDialog();
    await new Promise((resolve) => setTimeout(resolve, INTERVAL_MS));
  }
}
