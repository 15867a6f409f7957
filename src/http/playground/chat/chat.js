// The Chat tab. All that it shows is drawn from the present conversation.

import { stream } from "../shared/api.js";
import { enable, onPress } from "../shared/buttons.js";
import { find, following, setText } from "../shared/dom.js";
import { Problem } from "../shared/errors.js";
import { bind, limitLength } from "../shared/fields.js";
import { Job } from "../shared/job.js";
import { Latest } from "../shared/latest.js";
import { currentModel, modelEvents, requireModel } from "../shared/models.js";
import { serverEvents } from "../shared/monitor.js";
import { Readout } from "../shared/readout.js";
import { requireValidSeed, samplingFields, settings } from "../shared/sampling.js";
import { connectUndo } from "../shared/undo.js";
import { boxes, conversations, MAX_MESSAGE_LENGTH, MAX_TURNS, messagesOf } from "./conversation.js";
import { adviseCut, measureFit } from "./fit.js";
import { drawTurns, log } from "./turns.js";

/** @import { Turn } from "./conversation.js" */

const TYPING_PAUSE_MS = 250;

const panel = find("chat", HTMLElement);
const message = find("message", HTMLTextAreaElement);
const system = find("system", HTMLTextAreaElement);
const retry = find("chat-retry", HTMLButtonElement);
const clear = find("chat-clear", HTMLButtonElement);
const advice = find("advice", HTMLElement);

export const readout = new Readout();

const job = new Job(panel, send, () => (draw(), measure()));
const measuring = new Latest();
let firstRead = 0;
/** @type {Turn | null} */
let growing = null;

/**
 * @param {Turn[]} before
 * @param {string} question
 */
function chatCommand(before, question) {
  const body = { messages: messagesOf(before, question), ...samplingFields(currentModel()) };
  return { path: "v1/chat/completions", body, wanted: ".choices[0].message.content" };
}

function draw() {
  const hasTurns = conversations.now.items.length > 0;
  drawTurns(job, firstRead, job.running ? growing : null);
  // A screen reader then reads a reply once, when it is whole.
  log.setAttribute("aria-busy", String(job.running));
  enable(retry, hasTurns && !job.running);
  enable(clear, hasTurns);
}

/** @param {string} cut The notice takes its room from the log. */
function advise(cut) {
  following(log, () => setText(advice, cut));
}

/** Works out what the model would read if the message in the box were sent now. */
function measure() {
  const [model, { items }, question] = [currentModel(), conversations.now, boxes.value.message.trim()];
  if (!model || job.running || panel.hidden) return measuring.cancel();
  measuring.run(
    TYPING_PAUSE_MS,
    async (options) => {
      const cut = await adviseCut(question, model, options);
      // A message that cannot be sent pushes no turn out.
      return { cut, ...(await measureFit(items, cut ? "" : question, model, options)) };
    },
    (fit) => {
      firstRead = fit?.firstRead ?? 0;
      advise(fit?.cut ?? "");
      readout.setUsed(fit?.cut ? model.context : (fit?.used ?? null));
      draw();
    },
  );
}

function changed() {
  const { items } = conversations.now;
  const [last, question] = [items.at(-1), boxes.value.message.trim()];
  job.clearError();
  draw();
  if (job.running) return;
  if (question || !last) readout.setCommands(chatCommand(items, question));
  else readout.setCommands(chatCommand(items.slice(0, -1), last.question));
  measure();
}

/**
 * Nothing changes until the reply has begun, so a refusal or a failure loses neither the message nor an old reply.
 * @param {Turn[]} before
 * @param {string} question
 * @param {(cut: string) => void} onTooLong
 * @param {() => void} [onBegun]
 */
function answer(before, question, onTooLong, onBegun) {
  growing = null;
  job.run(async (signal) => {
    requireValidSeed();
    const model = await requireModel(signal);
    const cut = await adviseCut(question, model, { signal });
    if (cut) return onTooLong(cut);
    const command = chatCommand(before, question);
    readout.setCommands(command);
    const record = conversations.begin();
    let reply = "";
    for await (const { choices } of stream(command, signal)) {
      const [{ delta, finish_reason: reason }] = choices;
      const isFirst = !growing;
      reply += (delta.content ?? "").replaceAll("\r", "");
      if (isFirst && !reply && !reason) continue;
      growing = { question, reply, model: model.name, ending: reason ?? "unfinished" };
      record({ items: [...before, growing] });
      if (!isFirst) continue;
      log.scrollTop = log.scrollHeight;
      onBegun?.();
    }
  });
}

function send() {
  const [{ items }, typed] = [conversations.now, boxes.value.message];
  if (!typed.trim()) return message.focus();
  if (items.length >= MAX_TURNS) {
    return job.showError(new Problem(`A chat holds ${MAX_TURNS} turns. Remove one, or start a new chat.`));
  }
  answer(items, typed.trim(), advise, () => {
    // Whatever has been typed since stays.
    const now = boxes.value.message;
    if (now.startsWith(typed)) boxes.update({ message: now.slice(typed.length) });
  });
}

message.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.ctrlKey || event.metaKey || event.isComposing) return;
  event.preventDefault();
  if (!job.running) send();
});
onPress(retry, () => {
  const { items } = conversations.now;
  answer(items.slice(0, -1), items[items.length - 1].question, (cut) => job.showError(new Problem(cut)));
});
onPress(clear, () => {
  job.stop();
  conversations.add({ items: [] });
  message.focus();
});
connectUndo(panel, conversations, () => job.stop());
bind(message, boxes, "message");
bind(system, boxes, "system");
for (const area of [message, system]) limitLength(area, MAX_MESSAGE_LENGTH, job);

conversations.listen((isFromOutside) => {
  if (isFromOutside) job.stop();
  changed();
});
for (const store of [boxes, settings]) store.listen(changed);
modelEvents.addEventListener("change", changed);
serverEvents.addEventListener("ready", measure);
panel.addEventListener("open", () => {
  log.scrollTop = log.scrollHeight;
  measure();
});
changed();
