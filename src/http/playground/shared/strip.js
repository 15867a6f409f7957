// The strip of live figures.

import { fill, find, make } from "./dom.js";
import { number } from "./format.js";

const SPARK_POINTS = 30;
const MIB = 2 ** 20;

const speeds = Array.from({ length: SPARK_POINTS }, () => 0);

/** @type {{ tokens: number, time: number } | null} */
let previous = null;

/**
 * @param {string} name
 * @param {string | null} value Null if it is not known.
 * @param {string} unit
 * @param {number} [share]
 */
function show(name, value, unit, share) {
  find(name, HTMLElement).replaceChildren(...(value === null ? ["–"] : [value, " ", make("small", {}, unit)]));
  if (share !== undefined) fill(find(`${name}-bar`, HTMLElement), value === null ? 0 : share);
}

/** @param {number | undefined} tokens The server's count since it started. */
function showSpeed(tokens) {
  const [before, now] = [previous, tokens === undefined ? null : { tokens, time: performance.now() }];
  previous = now;
  // A count that has fallen is that of a new process.
  const known = before && now && now.tokens >= before.tokens;
  const speed = known ? (1000 * (now.tokens - before.tokens)) / (now.time - before.time) : 0;
  speeds.shift();
  speeds.push(speed);
  const peak = Math.max(...speeds);
  show("speed", now && number(speed), peak ? `peak ${number(peak)}` : "idle");
  const points = speeds.map((value, x) => `${x},${10 - (10 * value) / (peak || 1)}`);
  find("spark", SVGElement).setAttribute("points", points.join(" "));
}

/** @param {Map<string, number>} metrics */
function showMemory(metrics) {
  const [resident, limit] = [metrics.get("process_resident_memory_bytes"), metrics.get("gpt2_memory_limit_bytes")];
  const bound = limit ?? metrics.get("gpt2_memory_planned_bytes");
  const unit = `MiB ${limit === undefined ? "planned" : "limit"}`;
  if (bound === undefined) show("memory", resident === undefined ? null : number(resident / MIB), "MiB", 0);
  else if (resident === undefined) show("memory", number(bound / MIB), unit, 0);
  else show("memory", number(resident / MIB), `of ${number(bound / MIB)} ${unit}`, resident / bound);
}

/** @param {Map<string, number>} metrics Any may be missing. */
export function showMetrics(metrics) {
  showSpeed(metrics.get("gpt2_generated_tokens_total"));
  const [waiting, running = 0] = [metrics.get("vllm:num_requests_waiting"), metrics.get("vllm:num_requests_running")];
  if (waiting === undefined) show("queue", null, "", 0);
  else show("queue", number(waiting), `waiting, ${number(running)} running`, waiting / (waiting + running));
  const kv = metrics.get("vllm:kv_cache_usage_perc");
  show("kv", kv === undefined ? null : `${number(100 * kv, 1)}%`, "in use", kv ?? 0);
  showMemory(metrics);
}

/** Keeps a pause in the readings from being averaged into the next speed. */
export function forgetLastReading() {
  previous = null;
}

/**
 * @param {number | null} used
 * @param {number | null} context
 */
export function showContext(used, context) {
  if (used === null || context === null) return show("context", null, "", 0);
  const left = Math.max(0, context - used);
  show("context", number(left), `of ${number(context)} tokens`, left / context);
}
