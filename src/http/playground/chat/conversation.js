// The Chat tab's state: the turns with their history, and the two boxes.

import { isText, listOf, oneOf, record } from "../shared/shape.js";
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

/** @typedef {{ question: string, reply: string, model: string, ending: keyof typeof ENDINGS }} Turn */

export const MAX_TURNS = 200;
export const MAX_MESSAGE_LENGTH = 20_000;

const isTurn = record({ question: isText, reply: isText, model: isText, ending: oneOf(...Object.keys(ENDINGS)) });

export const conversations = new Timeline("chat", {
  first: { items: /** @type {Turn[]} */ ([]) },
  shape: record({ items: listOf(isTurn) }),
  looks: ({ items }) => items.map(({ question, reply }) => `${question}\0${reply}`).join("\0"),
});

export const boxes = new Store(
  "chat-boxes",
  { system: "", message: "What is the best thing about living by the sea?" },
  record({ system: isText, message: isText }),
);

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
