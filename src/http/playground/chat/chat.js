// Draws the Chat tab from its state, and ties its buttons to the actions.

import { enable, onPress } from "../shared/buttons.js";
import { find, following, setText } from "../shared/dom.js";
import { bind, fitHeight, limitLength, replaceText } from "../shared/fields.js";
import { connectJob } from "../shared/job-controls.js";
import { Latest } from "../shared/latest.js";
import { currentModel, modelEvents } from "../shared/models.js";
import { Readout } from "../shared/readout.js";
import { settings } from "../shared/sampling.js";
import { serverEvents } from "../shared/server.js";
import { connectUndo, drawUndo } from "../shared/undo.js";
import {
  answeredIndex, canMove, canRetry, chatEvents, job, lease, messageInBox, move, newChat, retry, send, typeMessage,
  waitingAttempt,
} from "./actions.js";
import { boxes, chatCommand, conversations, MAX_MESSAGE_LENGTH } from "./conversation.js";
import { adviseCut, measureFit } from "./fit.js";
import { drawTurns, log, revealTurn } from "./turns.js";

const TYPING_PAUSE_MS = 250;

const panel = find("chat", HTMLElement);
const message = find("message", HTMLTextAreaElement);
const system = find("system", HTMLTextAreaElement);
const retryButton = find("chat-retry", HTMLButtonElement);
const clear = find("chat-clear", HTMLButtonElement);
const advice = find("advice", HTMLElement);

export const readout = new Readout();

const measuring = new Latest();
let firstRead = 0;

function draw() {
  following(log, () => {
    replaceText(message, messageInBox(), { keepsCaret: true });
    for (const area of [message, system]) fitHeight(area);
  });
  drawTurns(firstRead);
  // A screen reader then reads a reply once, when it is whole.
  log.setAttribute("aria-busy", String(job.running));
  enable(retryButton, canRetry());
  enable(clear, conversations.now.items.length > 0);
  drawUndo(panel, canMove);
}

/** @param {string} cut The notice takes its room from the log. */
function advise(cut) {
  following(log, () => setText(advice, cut));
}

/** Works out what the model would read if the message in the box were sent now. */
function measure() {
  const [model, { items }, question] = [currentModel(), conversations.now, messageInBox().trim()];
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

/** @param {import("./actions.js").Attempt} attempt */
function showRequest(attempt) {
  const { items } = conversations.now;
  if ("typed" in attempt) readout.setCommands(chatCommand(items, attempt.typed.trim()));
  else readout.setCommands(chatCommand(items.slice(0, attempt.index), items[attempt.index].question));
}

function changed() {
  draw();
  if (job.running) return;
  const [typed, index] = [messageInBox(), answeredIndex()];
  showRequest(typed.trim() || index < 0 ? { typed } : { index });
  measure();
}

function sendOrAsk() {
  if (messageInBox().trim()) send();
  else message.focus();
}

message.addEventListener("input", () => typeMessage(message.value));
message.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.ctrlKey || event.metaKey || event.isComposing) return;
  event.preventDefault();
  send();
});
onPress(retryButton, retry);
onPress(clear, () => {
  newChat();
  message.focus();
});
connectJob(panel, job, sendOrAsk);
connectUndo(panel, move);
bind(system, boxes, "system");
system.addEventListener("input", () => job.clearError());
for (const area of [message, system]) limitLength(area, MAX_MESSAGE_LENGTH, job);

job.listen(() => {
  const attempt = waitingAttempt();
  draw();
  measure();
  if (!attempt) return;
  showRequest(attempt);
  revealTurn("index" in attempt ? attempt.index : conversations.now.items.length);
});
lease.listen(draw);
for (const store of [conversations, boxes, settings]) store.listen(changed);
chatEvents.addEventListener("change", draw);
chatEvents.addEventListener("refused", (event) => advise(/** @type {CustomEvent<string>} */ (event).detail));
modelEvents.addEventListener("change", changed);
serverEvents.addEventListener("ready", measure);
panel.addEventListener("open", () => {
  draw();
  log.scrollTop = log.scrollHeight;
  measure();
});
changed();
