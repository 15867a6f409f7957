// All that can be done to the conversation. Each action is one step of its history, or none if it changes nothing.

import { stream } from "../shared/api.js";
import { Problem } from "../shared/errors.js";
import { Job } from "../shared/job.js";
import { Lease } from "../shared/lease.js";
import { requireValidSeed, settings } from "../shared/sampling.js";
import { requireModel } from "../shared/server.js";
import { boxes, chatCommand, conversations, editedTurn, MAX_TURNS } from "./conversation.js";
import { adviseCut } from "./fit.js";

/** @import { Direction } from "../shared/timeline.js" */
/** @import { Conversation, Turn } from "./conversation.js" */
/** @typedef {{ index: number } | { typed: string }} Attempt A new reply for a turn, or a message from the box. */
/** @typedef {"question" | "reply"} Part */

export const job = new Job();
export const lease = new Lease("chat", job);
/** Fires `change` when an edit opens or closes, and `refused` with the advice on a message that is too long. */
export const chatEvents = new EventTarget();

/** @type {Attempt | null} The last attempt, for as long as its reply has not begun. */
let unanswered = null;
/** @type {{ index: number, part: Part, from: Conversation, record: (step: Conversation) => void } | null} */
let editing = null;

export const waitingAttempt = () => (job.running ? unanswered : null);
export const openEdit = () => editing;

/** The turn that got the latest reply, or is getting it. */
export function answeredIndex() {
  const { items, answered } = conversations.now;
  return Math.min(answered ?? Infinity, items.length - 1);
}

// A message stays in the box's store until its reply begins, so neither a failure nor a reload can lose it. Meanwhile
// the box shows only what has been typed since.

/** @type {(first: string, second: string) => string} */
const joined = (first, second) => (first && second ? `${first}\n${second}` : first + second);

/**
 * What the stored text holds after a message, or null if it does not start with that.
 * @param {string} typed
 */
function after(typed) {
  const { message } = boxes.value;
  return `${message}\n`.startsWith(`${typed}\n`) ? message.slice(typed.length + 1) : null;
}

function waitingMessage() {
  const attempt = waitingAttempt();
  return attempt && "typed" in attempt ? attempt.typed : "";
}

export const messageInBox = () => (waitingMessage() ? after(waitingMessage()) : null) ?? boxes.value.message;

/** @param {string} text */
export function typeMessage(text) {
  boxes.update({ message: joined(waitingMessage(), text) });
  job.clearError();
}

/** @param {Attempt} attempt Nothing changes until the reply has begun, so a failure or an early stop loses nothing. */
function answer(attempt) {
  closeEdit();
  unanswered = attempt;
  const { items } = conversations.now;
  const isSent = "typed" in attempt;
  const index = isSent ? items.length : attempt.index;
  const question = isSent ? attempt.typed.trim() : items[index].question;
  job.run(async (signal) => {
    if (index >= MAX_TURNS) throw new Problem(`A chat holds ${MAX_TURNS} turns. Remove one, or start a new chat.`);
    requireValidSeed();
    const model = await requireModel(signal);
    const cut = await adviseCut(question, model, { signal });
    if (cut && !isSent) throw new Problem(cut);
    if (cut) return void chatEvents.dispatchEvent(new CustomEvent("refused", { detail: cut }));
    const record = conversations.begin();
    let reply = "";
    for await (const { choices } of stream(chatCommand(items.slice(0, index), question), signal)) {
      signal.throwIfAborted();
      const [{ delta, finish_reason: reason }] = choices;
      reply += (delta.content ?? "").replaceAll("\r", "");
      if (!reply && !reason) continue;
      const [isFirst, message] = [unanswered !== null, messageInBox()];
      /** @type {Turn} */
      const turn = { question, reply, model: model.name, ending: reason ?? "unfinished" };
      unanswered = null;
      if (isFirst && isSent) boxes.update({ message });
      record({ items: items.toSpliced(index, 1, turn), answered: index, isSent });
    }
  });
}

/** Call it before any change that is not the model's. A message that failed is in the box, and can still be retried. */
function interrupt() {
  job.reset();
  if (unanswered && "index" in unanswered) unanswered = null;
}

export function send() {
  const typed = messageInBox();
  if (!typed.trim()) return;
  if (job.running) job.showError(new Problem("Wait for this reply, or stop it, and then send your message."));
  else answer({ typed });
}

/** @param {number} index The later turns stay. */
export function answerAgain(index) {
  job.stop();
  answer({ index });
}

/** @returns {Attempt | null} */
function attemptToRetry() {
  if (job.running) return null;
  if (!unanswered) {
    // A reply that the person has edited is their text.
    const index = answeredIndex();
    return index >= 0 && conversations.now.items[index].ending !== "edited" ? { index } : null;
  }
  if ("index" in unanswered || after(unanswered.typed) !== null) return unanswered;
  // The message has been corrected or deleted since.
  return boxes.value.message.trim() ? { typed: boxes.value.message } : unanswered;
}

export const canRetry = () => attemptToRetry() !== null;

export function retry() {
  const attempt = attemptToRetry();
  if (!attempt) return;
  if ("typed" in attempt && after(attempt.typed) === null) boxes.update({ message: attempt.typed });
  answer(attempt);
}

/** @param {Conversation} conversation */
function replaceTurns(conversation) {
  interrupt();
  closeEdit();
  conversations.add(conversation);
}

/** @param {number} index Retry stays with the turn that it was for, and is for none if that is the one removed. */
export function removeTurn(index) {
  const retried = unanswered && "index" in unanswered ? unanswered.index : answeredIndex();
  const answered = retried === index ? -1 : retried - Number(index < retried);
  replaceTurns({ items: conversations.now.items.toSpliced(index, 1), answered });
}

export function newChat() {
  if (conversations.now.items.length) replaceTurns({ items: [] });
}

/**
 * @param {number} index
 * @param {Part} part
 */
export function beginEdit(index, part) {
  job.stop();
  editing = { index, part, from: conversations.now, record: conversations.begin() };
  chatEvents.dispatchEvent(new Event("change"));
}

/** @param {string} text An edit takes effect as it is typed, so that nothing can lose it. */
export function typeEdit(text) {
  if (!editing) return;
  const { index, part, from, record } = editing;
  if (unanswered && "index" in unanswered && unanswered.index === index && part === "reply") unanswered = null;
  if (text === from.items[index][part]) return record(from);
  record({ items: from.items.with(index, editedTurn(from.items[index], part, text)), answered: from.answered });
}

export function closeEdit() {
  if (!editing) return;
  editing = null;
  chatEvents.dispatchEvent(new Event("change"));
}

/** It is a step of its own, so Undo brings back what was typed. */
export function cancelEdit() {
  const from = editing?.from;
  closeEdit();
  if (from && from !== conversations.now) conversations.add({ items: from.items, answered: from.answered });
}

/** An attempt that is still waiting is the last action, so Undo takes back only that. */
const undoesAttempt = (/** @type {Direction} */ direction) => direction < 0 && waitingAttempt() !== null;

/** @param {Direction} direction */
export const canMove = (direction) => undoesAttempt(direction) || conversations.canMove(direction);

/** @param {Direction} direction To take back a sent message is to put it in the box again, if that is empty. */
export function move(direction) {
  if (!canMove(direction)) return;
  const [isWaiting, from] = [undoesAttempt(direction), conversations.now];
  interrupt();
  closeEdit();
  if (isWaiting) return;
  conversations.move(direction);
  const [earlier, later] = direction < 0 ? [conversations.now, from] : [from, conversations.now];
  if (!later.isSent || later.items.length !== earlier.items.length + 1) return;
  const { question } = later.items[earlier.items.length];
  const [expected, message] = direction < 0 ? ["", question] : [question, ""];
  if (boxes.value.message === expected) boxes.update({ message });
}

conversations.listen((isFromOutside) => {
  if (!isFromOutside) return;
  unanswered = null;
  job.reset();
  closeEdit();
});
settings.listen(() => job.clearError());
