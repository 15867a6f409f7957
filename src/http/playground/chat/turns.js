// Draws the conversation, and lets its turns be edited and removed.

import { onPress } from "../shared/buttons.js";
import { find, following, make, setText } from "../shared/dom.js";
import { limitLength } from "../shared/fields.js";
import { conversations, ENDINGS, MAX_MESSAGE_LENGTH } from "./conversation.js";

/** @import { Job } from "../shared/job.js" */
/** @import { Turn } from "./conversation.js" */

export const log = find("turns", HTMLElement);

/** @type {ReturnType<typeof makeTurn>[]} In the order of the log's children. */
const views = [];

/**
 * @param {Turn} turn
 * @param {"question" | "reply"} part
 * @param {string} text
 * @returns {Turn}
 */
function editedTurn(turn, part, text) {
  return { ...turn, [part]: text, ending: part === "reply" || turn.ending === "edited" ? "edited" : "outdated" };
}

/**
 * An edit takes effect as it is typed, so that nothing can lose it, and Undo takes it back whole.
 * @param {number} index
 * @param {"question" | "reply"} part
 * @param {Job} job
 */
function makeBubble(index, part, job) {
  const noun = part === "reply" ? "reply" : "message";
  const speaker = make("span", { class: "speaker" }, "You");
  const edit = make("button", { class: "quiet", "aria-label": `Edit ${noun} ${index + 1}` }, "Edit");
  const text = make("p", { dir: "auto" });
  const area = make("textarea", { dir: "auto", rows: "3", "aria-label": `Text of ${noun} ${index + 1}`, hidden: "" });
  const head = make("div", { class: "head" }, speaker, edit);
  let record = conversations.begin();
  /** @type {Turn | null} The turn as it was when the edit began. */
  let unedited = null;

  /** @param {boolean} isEditing */
  function setEditing(isEditing) {
    [text.hidden, area.hidden] = [isEditing, !isEditing];
    edit.setAttribute("aria-pressed", String(isEditing));
  }
  onPress(edit, () => {
    job.stop();
    record = conversations.begin();
    unedited = conversations.now.items[index];
    setEditing(Boolean(area.hidden));
    (area.hidden ? edit : area).focus();
  });
  limitLength(area, MAX_MESSAGE_LENGTH, job);
  area.addEventListener("input", () => {
    const { items } = conversations.now;
    job.stop();
    const turn = editedTurn(items[index], part, area.value);
    // Undo passes over steps with the same text, so it could not take back a mark that was left alone.
    if (turn.question === unedited?.question && turn.reply === unedited.reply) turn.ending = unedited.ending;
    record({ items: items.with(index, turn) });
  });
  area.addEventListener("keydown", (event) => {
    if (event.isComposing || !(event.key === "Escape" || (event.key === "Enter" && !event.shiftKey))) return;
    event.preventDefault();
    event.stopPropagation();
    setEditing(false);
    edit.focus();
  });

  /** @param {Turn} turn */
  function show(turn) {
    setText(text, turn[part]);
    if (area.value !== turn[part]) {
      area.value = turn[part];
      // After Remove or Undo this may be another turn, which nobody asked to edit.
      if (!area.hidden) setEditing(false);
    }
    if (part === "reply") setText(speaker, turn.model);
  }
  return { element: make("div", { class: part === "reply" ? "assistant" : "user" }, head, text, area), head, show };
}

/**
 * @param {number} index
 * @param {Job} job
 */
function makeTurn(index, job) {
  const [question, reply] = [makeBubble(index, "question", job), makeBubble(index, "reply", job)];
  const remove = make("button", { class: "quiet", "aria-label": `Remove turn ${index + 1}` }, "Remove");
  const ending = make("small", { class: "ending" });
  const skipped = make("small", { class: "skipped" }, "The model no longer reads this turn");
  const element = make("div", { class: "turn" }, skipped, question.element, reply.element);
  question.head.append(remove);
  reply.element.append(ending);
  onPress(remove, () => {
    job.stop();
    conversations.add({ items: conversations.now.items.toSpliced(index, 1) });
    log.focus({ preventScroll: true });
  });

  /**
   * @param {Turn} turn
   * @param {boolean} isRead
   * @param {boolean} isGrowing
   */
  function show(turn, isRead, isGrowing) {
    question.show(turn);
    reply.show(turn);
    setText(ending, isGrowing ? "" : ENDINGS[turn.ending]);
    skipped.hidden = isRead;
    element.classList.toggle("unread", !isRead);
    element.classList.toggle("growing", isGrowing);
  }
  return { element, show };
}

/**
 * @param {Job} job
 * @param {number} firstRead
 * @param {Turn | null} growing The turn whose reply is arriving.
 */
export function drawTurns(job, firstRead, growing) {
  const { items } = conversations.now;
  following(log, () => {
    for (const { element } of views.splice(items.length)) element.remove();
    for (const [index, turn] of items.entries()) {
      if (!views[index]) log.append((views[index] = makeTurn(index, job)).element);
      views[index].show(turn, index >= firstRead || turn === growing, turn === growing);
    }
  });
}
