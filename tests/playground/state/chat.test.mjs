import assert from "node:assert/strict";

import { History, plain, walk } from "./walk.mjs";

const PATHS = { actions: "chat/actions.js", conversation: "chat/conversation.js" };

const lines = (...texts) => texts.filter(Boolean).join("\n");

class Talker {
  actions = [
    ...["type", "type", "send", "send", "send", "retry", "retry", "retry", "answerAgain", "edit", "edit", "remove"],
    ...["stop", "undo", "undo", "redo", "lookFromAnotherWindow"],
  ];
  history = new History();
  /** Each has its `question` and `reply`, and those that the model saw and wrote as `asked` and `given`. */
  turns = [];
  /** Which turn got the latest reply, and whether that took its message from the box. */
  latest = { index: -1, isSent: false };
  /** The last attempt, for as long as its reply has not begun. `typed` is its message, if that came from the box. */
  unanswered = null;
  running = null;
  count = 0;

  constructor(world) {
    Object.assign(this, { world, random: world.random });
    this.box = this.page.actions.messageInBox();
    this.step = this.page.conversation.conversations.now;
  }

  get page() {
    return this.world.page;
  }

  get state() {
    return { turns: this.turns, latest: this.latest };
  }

  /** A message whose reply has not begun goes back to the box. */
  ended() {
    if (this.running && this.unanswered?.typed) this.box = lines(this.unanswered.typed, this.box);
    this.running = null;
  }

  become(state) {
    this.ended();
    Object.assign(this, state, { step: this.page.conversation.conversations.now });
  }

  get retried() {
    const { index } = this.latest;
    if (this.running) return null;
    return this.unanswered ?? (index >= 0 && this.turns[index].reply === this.turns[index].given ? { index } : null);
  }

  check() {
    const { actions, conversation } = this.page;
    const step = conversation.conversations.now;
    if (step !== this.step) {
      assert.ok(this.running, "only an attempt that is running changes the conversation");
      const { index, question, typed } = this.running;
      const [{ messages, sent }, { reply }] = [this.world.server.streams.at(-1), step.items[index]];
      const before = this.turns.slice(0, index).flatMap((turn) => [turn.question, turn.reply]);
      assert.deepEqual(messages, [...before, question], "the model reads what the attempt is for");
      assert.ok(reply && sent.startsWith(reply), "a reply stays until its replacement has arrived");
      if (this.unanswered) this.history.record(this.state);
      this.turns = this.turns.toSpliced(index, 1, { question, reply, asked: question, given: reply });
      Object.assign(this, { step, unanswered: null, latest: { index, isSent: Boolean(typed) } });
    }
    if (!actions.job.running) this.ended();
    const markOf = ({ question, reply, asked, given }) =>
      reply !== given ? "edited" : question !== asked ? "outdated" : "";
    const shown = (ending) => (["edited", "outdated"].includes(ending) ? ending : "");
    assert.deepEqual(
      plain(step.items.map(({ question, reply, ending }) => [question, reply, shown(ending)])),
      this.turns.map((turn) => [turn.question, turn.reply, markOf(turn)]),
    );
    assert.equal(actions.messageInBox(), this.box, "typing is never dropped");
    assert.equal(actions.canRetry(), this.retried !== null);
  }

  begin({ index, typed }) {
    const question = typed ?? this.turns[index].question;
    this.unanswered = this.running = { index: typed ? this.turns.length : index, question, typed };
  }

  type() {
    if (this.running && this.unanswered?.typed) this.world.seen.add("typing while a message waits");
    this.box += `m${(this.count += 1)}`;
    this.page.actions.typeMessage(this.box);
  }

  send() {
    if (this.random.chance(0.8)) this.type();
    this.page.actions.send();
    if (this.running || !this.box) return;
    this.begin({ typed: this.box });
    this.box = "";
  }

  retry() {
    const attempt = this.retried;
    this.page.actions.retry();
    if (!attempt) return;
    if (this.unanswered) this.world.seen.add(`a retry of a failed ${attempt.typed ? "message" : "reply"}`);
    if (!attempt.typed) return this.begin(attempt);
    // A message that the person has added to goes as it now stands, but a later message stays in the box.
    const isAsSent = `${this.box}\n`.startsWith(`${attempt.typed}\n`);
    const typed = isAsSent || !this.box ? attempt.typed : this.box;
    this.box = this.box.slice(typed.length + 1);
    this.begin({ typed });
  }

  answerAgain() {
    if (!this.turns.length) return;
    const index = this.random.below(this.turns.length);
    if (index < this.turns.length - 1) this.world.seen.add("a new reply to an earlier message");
    this.page.actions.answerAgain(index);
    this.ended();
    this.begin({ index });
  }

  edit() {
    if (!this.turns.length) return;
    const { actions } = this.page;
    const [index, part] = [this.random.below(this.turns.length), this.random.of(["question", "reply"])];
    const [before, turn] = [this.state, this.turns[index]];
    const original = part === "reply" ? turn.given : turn.asked;
    const text = this.random.of([original, turn[part], `e${(this.count += 1)}`]);
    actions.beginEdit(index, part);
    for (const typed of [`${turn[part]}?`, text]) actions.typeEdit(typed);
    if (part === "reply" && !this.unanswered?.typed && this.unanswered?.index === index) this.unanswered = null;
    const isChanged = text !== turn[part];
    const latest = { ...this.latest, isSent: false };
    const edited = isChanged ? { turns: this.turns.with(index, { ...turn, [part]: text }), latest } : before;
    // Even an edit that comes to nothing ends the chance to redo.
    if (isChanged) this.history.record(before);
    else if (this.history.knows(1)) this.history.forget();
    if (isChanged && text === original) this.world.seen.add("an edit that reverts an earlier one");
    const isCancelled = this.random.chance(0.3);
    (isCancelled ? actions.cancelEdit : actions.closeEdit)();
    if (isCancelled && isChanged) this.history.record(edited);
    this.become(isCancelled && isChanged ? { turns: before.turns, latest } : edited);
  }

  /** The turns may have moved, so a reply that failed is no longer there to retry. */
  moveTurns(state) {
    this.become(state);
    if (!this.unanswered?.typed) this.unanswered = null;
  }

  remove() {
    if (!this.turns.length) return;
    const index = this.random.chance(0.2) ? -1 : this.random.below(this.turns.length);
    const turns = index < 0 ? [] : this.turns.toSpliced(index, 1);
    if (index < 0) this.page.actions.newChat();
    else this.page.actions.removeTurn(index);
    this.history.record(this.state);
    const retried = this.turns[(this.unanswered && !this.unanswered.typed ? this.unanswered : this.latest).index];
    this.moveTurns({ turns, latest: { index: turns.indexOf(retried), isSent: false } });
  }

  stop() {
    this.page.actions.job.stop();
    this.ended();
  }

  undo() {
    if (!(this.running && this.unanswered)) return this.move(-1);
    this.page.actions.move(-1);
    this.moveTurns(this.state);
    this.world.seen.add("an undo of an attempt that is waiting");
  }

  redo() {
    this.move(1);
  }

  move(direction) {
    if (!this.history.knows(direction)) return;
    const [present, expected] = [this.state, this.history.move(direction, this.state)];
    const [earlier, later] = direction < 0 ? [expected, present] : [present, expected];
    const isAlike = JSON.stringify(earlier.turns) === JSON.stringify(later.turns);
    if (isAlike) this.world.seen.add("an undo of a retry that gave the same text");
    this.page.actions.move(direction);
    this.moveTurns(expected);
    if (!later.latest.isSent) return;
    const { question } = later.turns.at(-1);
    if (direction < 0) this.box ||= question;
    else if (this.box === question) this.box = "";
  }

  async lookFromAnotherWindow() {
    const other = await this.world.browser.open(PATHS);
    assert.equal(other.actions.lease.isHeldElsewhere, this.running !== null);
    if (this.running) this.world.seen.add("a second window while a reply grows");
    other.close();
  }

  reloaded() {
    this.become(this.state);
    this.unanswered = null;
  }
}

walk("Chat keeps the four rules", PATHS, Talker, [
  "typing while a message waits",
  "a retry of a failed message",
  "a retry of a failed reply",
  "a new reply to an earlier message",
  "an edit that reverts an earlier one",
  "an undo of an attempt that is waiting",
  "an undo of a retry that gave the same text",
  "a second window while a reply grows",
]);
