// The Chat tab.

import { stream } from "./api.js";
import { find, following, make } from "./dom.js";
import { Job } from "./job.js";
import { modelEvents } from "./model.js";
import { Readout } from "./readout.js";
import { samplingFields, samplingPanel } from "./sampling.js";

/** Older turns are forgotten. The server drops those that do not fit the context in any case. */
const MAX_TURNS = 30;

const log = find("turns", HTMLElement);
const message = find("message", HTMLTextAreaElement);
const retry = find("chat-retry", HTMLButtonElement);
const clear = find("chat-clear", HTMLButtonElement);

export const readout = new Readout();

/** @type {{ question: string, reply: HTMLElement }[]} In the order of the log's children. */
const turns = [];

const job = new Job(find("chat", HTMLElement), find("chat-go", HTMLButtonElement), send, (state) => {
  // A screen reader then reads a reply once, when it is whole.
  log.setAttribute("aria-busy", String(state === "running"));
});

/**
 * @param {typeof turns} before
 * @param {string} question
 */
function chatCall(before, question) {
  const messages = before.flatMap((turn) => [
    { role: "user", content: turn.question },
    { role: "assistant", content: turn.reply.textContent },
  ]);
  const body = {
    messages: [...messages, { role: "user", content: question }],
    ...samplingFields(),
    stream: true,
    stream_options: { continuous_usage_stats: true },
  };
  return { path: "v1/chat/completions", body };
}

function preview() {
  const last = turns.at(-1);
  const question = message.value.trim();
  if (question || !last) readout.setCall(chatCall(turns.slice(1 - MAX_TURNS), question));
  else readout.setCall(chatCall(turns.slice(0, -1), last.question));
}

/** Writes the last turn's reply, in place of any that it has. */
function answer() {
  const { question, reply } = turns[turns.length - 1];
  const call = chatCall(turns.slice(0, -1), question);
  readout.setCall(call);
  reply.replaceChildren();
  log.scrollTop = log.scrollHeight;
  job.run(async (signal) => {
    for await (const { choices, usage } of stream(call, signal)) {
      const text = choices[0]?.delta.content;
      if (text) following(log, () => reply.append(text));
      if (usage) readout.setUsed(usage.total_tokens);
    }
  });
}

/**
 * @param {string} role
 * @param {string} speaker
 * @param {HTMLElement} text
 */
function bubble(role, speaker, text) {
  return make("div", { class: role }, make("span", { class: "speaker" }, speaker), text);
}

function send() {
  const question = message.value.trim();
  if (!question) return message.focus();
  const reply = make("p", { dir: "auto" });
  const asked = bubble("user", "You", make("p", { dir: "auto" }, question));
  turns.push({ question, reply });
  log.append(make("div", { class: "turn" }, asked, bubble("assistant", "GPT-2", reply)));
  if (turns.length > MAX_TURNS) {
    turns.shift();
    log.firstElementChild?.remove();
  }
  message.value = "";
  retry.disabled = clear.disabled = false;
  answer();
}

message.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.ctrlKey || event.metaKey || event.isComposing) return;
  event.preventDefault();
  if (!job.running) send();
});
retry.addEventListener("click", answer);
clear.addEventListener("click", () => {
  job.stop();
  turns.length = 0;
  log.replaceChildren();
  message.focus();
  retry.disabled = clear.disabled = true;
  readout.setUsed(0);
  preview();
});
message.addEventListener("input", preview);
samplingPanel.addEventListener("input", preview);
modelEvents.addEventListener("change", preview);
preview();
