// Draws the conversation's turns, each with its buttons.

import { onPress } from "../shared/buttons.js";
import { find, following, make, setText } from "../shared/dom.js";
import { fitHeight, limitLength, replaceText } from "../shared/fields.js";
import { currentModel } from "../shared/models.js";
import {
  answerAgain, answeredIndex, beginEdit, cancelEdit, closeEdit, job, lease, openEdit, removeTurn, typeEdit,
  waitingAttempt,
} from "./actions.js";
import { conversations, ENDINGS, MAX_MESSAGE_LENGTH } from "./conversation.js";

/** @import { Part } from "./actions.js" */
/** @import { Turn } from "./conversation.js" */
/** @typedef {"unsent" | "waiting" | "growing" | "settled"} Stage An unsent turn is not in the conversation yet. */

export const log = find("turns", HTMLElement);

/** @type {ReturnType<typeof makeTurn>[]} In the order of the log's children. */
const views = [];

/**
 * @param {Record<string, string>} attributes
 * @param {string} text
 * @param {() => void} action
 */
function button(attributes, text, action) {
  const element = make("button", attributes, text);
  onPress(element, action);
  return element;
}

/**
 * @param {number} index
 * @param {Part} part
 */
function makeBubble(index, part) {
  const name = `${part === "reply" ? "reply" : "message"} ${index + 1}`;
  const speaker = make("span", { class: "speaker" }, "You");
  const text = make("p", { dir: "auto" });
  const area = make("textarea", { dir: "auto", rows: "3", "aria-label": `Text of ${name}` });
  const isOpen = () => openEdit()?.index === index && openEdit()?.part === part;

  /** @param {() => void} action */
  const closing = (action) => () => {
    action();
    edit.focus();
  };
  const edit = button({ class: "quiet", "aria-label": `Edit ${name}` }, "Edit", () => {
    if (isOpen()) return closeEdit();
    beginEdit(index, part);
    area.focus();
    actions.scrollIntoView({ block: "nearest" });
  });
  const actions = make(
    "div",
    { class: "actions" },
    button({ class: "small" }, "Done", closing(closeEdit)),
    button({ class: "small" }, "Cancel", closing(cancelEdit)),
  );
  const editor = make("div", { class: "editor" }, area, actions);
  const head = make("div", { class: "head" }, speaker, edit);
  limitLength(area, MAX_MESSAGE_LENGTH, job);
  area.addEventListener("input", () => typeEdit(area.value));
  area.addEventListener("keydown", (event) => {
    if (event.isComposing || !(event.key === "Escape" || (event.key === "Enter" && !event.shiftKey))) return;
    event.preventDefault();
    event.stopPropagation();
    closing(closeEdit)();
  });

  /** @param {Turn} turn */
  function show(turn) {
    setText(text, turn[part]);
    [text.hidden, editor.hidden] = [isOpen(), !isOpen()];
    edit.setAttribute("aria-pressed", String(isOpen()));
    if (part === "reply") setText(speaker, turn.model);
    if (!isOpen()) return;
    replaceText(area, turn[part]);
    fitHeight(area);
  }
  return { element: make("div", { class: part === "reply" ? "assistant" : "user" }, head, text, editor), head, show };
}

/** @param {number} index */
function makeTurn(index) {
  const [question, reply] = [makeBubble(index, "question"), makeBubble(index, "reply")];
  const ending = make("small", { class: "ending" });
  const skipped = make("small", { class: "skipped" }, "The model no longer reads this turn");
  const element = make("div", { class: "turn" }, skipped, question.element, reply.element);
  question.head.append(
    button({ class: "quiet", "aria-label": `Remove turn ${index + 1}` }, "Remove", () => {
      removeTurn(index);
      log.focus({ preventScroll: true });
    }),
  );
  const again = { class: "quiet", "aria-label": `New reply to message ${index + 1}` };
  reply.head.append(button(again, "New reply", () => answerAgain(index)));
  reply.element.append(ending);

  /**
   * @param {Turn} turn
   * @param {Stage} stage
   * @param {boolean} isRead
   */
  function show(turn, stage, isRead) {
    question.show(turn);
    reply.show(turn);
    const marks = { unsent: "Waiting for the server…", waiting: "Waiting for a new reply…", growing: "" };
    setText(ending, stage === "settled" ? ENDINGS[turn.ending] : marks[stage]);
    skipped.hidden = isRead;
    element.classList.toggle("unread", !isRead);
    element.dataset.stage = stage;
  }
  return { element, show };
}

/**
 * @param {Turn} turn
 * @param {number} index
 * @returns {Stage}
 */
function stageOf(turn, index) {
  const attempt = waitingAttempt();
  if (index === conversations.now.items.length) return "unsent";
  if (attempt) return "index" in attempt && attempt.index === index ? "waiting" : "settled";
  const isBeingWritten = (job.running || lease.isHeldElsewhere) && index === answeredIndex();
  return isBeingWritten && turn.ending === "unfinished" ? "growing" : "settled";
}

/** @param {number} firstRead */
export function drawTurns(firstRead) {
  const attempt = waitingAttempt();
  const turns = [...conversations.now.items];
  if (attempt && "typed" in attempt) {
    turns.push({ question: attempt.typed.trim(), reply: "", model: currentModel()?.name ?? "", ending: "unfinished" });
  }
  following(log, () => {
    for (const { element } of views.splice(turns.length)) element.remove();
    for (const [index, turn] of turns.entries()) {
      const stage = stageOf(turn, index);
      if (!views[index]) log.append((views[index] = makeTurn(index)).element);
      views[index].show(turn, stage, index >= firstRead || stage !== "settled");
    }
  });
}

/** @param {number} index */
export function revealTurn(index) {
  const bottom = views[index]?.element.getBoundingClientRect().bottom ?? 0;
  if (index >= views.length - 1) log.scrollTop = log.scrollHeight;
  else log.scrollTop += bottom - log.getBoundingClientRect().bottom;
}
