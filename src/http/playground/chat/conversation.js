// The Chat tab's state: the turns with their history, and the two boxes.

import { currentModel } from "../shared/models.js";
import { samplingFields } from "../shared/sampling.js";
import { isFlag, isText, listOf, oneOf, optional, record } from "../shared/shape.js";
import { Store } from "../shared/store.js";
import { Timeline } from "../shared/timeline.js";

/** What is said under a reply, by how it came to be as it is. */
export const ENDINGS = {
  stop: "",
  length: "Cut short by the Length setting",
  unfinished: "Stopped before the end",
  edited: "Edited by you",
  outdated: "A reply to the message before you edited it",
};

/**
 * @typedef {object} Turn
 * @property {string} question
 * @property {string} reply
 * @property {string} model
 * @property {keyof typeof ENDINGS} ending
 * @property {Omit<Turn, "model" | "unedited">} [unedited] The turn as it was before any edit.
 */

/**
 * @typedef {object} Conversation
 * @property {Turn[]} items
 * @property {number} [answered] Which turn got the latest reply, or -1 if that is gone. By default, it is the last.
 * @property {boolean} [isSent] Whether this step took its last message from the box.
 */

export const MAX_TURNS = 200;
export const MAX_MESSAGE_LENGTH = 20_000;

const exchange = { question: isText, reply: isText, ending: oneOf(...Object.keys(ENDINGS)) };
const isTurn = record({ ...exchange, model: isText, unedited: optional(record(exchange)) });

export const conversations = new Timeline("chat", {
  first: /** @type {Conversation} */ ({ items: [] }),
  shape: record({ items: listOf(isTurn), answered: optional(Number.isInteger), isSent: optional(isFlag) }),
});

export const boxes = new Store(
  "chat-boxes",
  { system: "", message: "What is the best thing about living by the sea?" },
  record({ system: isText, message: isText }),
);

/**
 * The mark says how the turn differs from what the model wrote, however many edits it took to get there.
 * @param {Turn} turn
 * @param {"question" | "reply"} part
 * @param {string} text
 * @returns {Turn}
 */
export function editedTurn({ unedited: earlier, model, ...present }, part, text) {
  const unedited = earlier ?? present;
  const [question, reply] = part === "reply" ? [present.question, text] : [text, present.reply];
  if (question === unedited.question && reply === unedited.reply) return { ...unedited, model };
  const ending = reply !== unedited.reply || unedited.ending === "edited" ? "edited" : "outdated";
  return { question, reply, model, ending, unedited };
}

/**
 * @param {Turn[]} before
 * @param {string} question
 */
export function messagesOf(before, question) {
  const system = boxes.value.system.trim();
  return [
    ...(system ? [{ role: "system", content: system }] : []),
    ...before.flatMap((turn) => [
      { role: "user", content: turn.question },
      { role: "assistant", content: turn.reply },
    ]),
    { role: "user", content: question },
  ];
}

/**
 * @param {Turn[]} before
 * @param {string} question
 */
export function chatCommand(before, question) {
  const body = { messages: messagesOf(before, question), ...samplingFields(currentModel()) };
  return { path: "v1/chat/completions", body, wanted: ".choices[0].message.content" };
}
