import assert from "node:assert/strict";

import { suggestionFor } from "./server.mjs";
import { History, walk } from "./walk.mjs";

const PATHS = {
  actions: "write/actions.js",
  choices: "write/choices.js",
  draft: "write/draft.js",
  suggestions: "write/suggestions.js",
};

const textOf = (pieces) => pieces.map(({ text }) => text).join("");

class Writer {
  actions = [
    ...["type", "type", "type", "tab", "write", "write", "write", "retry", "retry", "retry", "pick", "pick"],
    ...["stop", "undo", "undo", "redo", "example", "lookFromAnotherWindow"],
  ];
  history = new History();
  /** The attempt that may still change the text: what it must keep, and whether it has begun to write. */
  attempt = null;
  /** The text that Retry must start from, or null if there is nothing to retry. */
  retryFrom = null;
  /** The same for the text as it stands, leaving aside an attempt that has written nothing. */
  writtenFrom = null;
  isUnanswered = false;

  constructor(world) {
    Object.assign(this, { world, random: world.random });
    this.text = this.shown;
    this.step = this.page.draft.drafts.now;
  }

  get page() {
    return this.world.page;
  }

  get shown() {
    return textOf(this.page.draft.currentPieces());
  }

  get state() {
    return { text: this.text, writtenFrom: this.writtenFrom };
  }

  /** The person has made the text this, and the model must leave it so. */
  become({ text, writtenFrom = null }) {
    Object.assign(this, { text, writtenFrom, retryFrom: writtenFrom, attempt: null, isUnanswered: false });
    this.step = this.page.draft.drafts.now;
    assert.equal(this.page.actions.job.running, false);
  }

  check() {
    const { attempt, page } = this;
    if (page.draft.drafts.now !== this.step) {
      assert.ok(attempt, "only an attempt that is running changes the text");
      const { prompt, sent } = this.world.server.streams.at(-1);
      assert.equal(prompt, attempt.from, "the model reads what the attempt starts from");
      const added = this.shown.slice(attempt.from.length);
      assert.ok(this.shown.startsWith(attempt.from), "what was typed or picked is kept");
      assert.ok(added && sent.startsWith(added), "a result stays until its replacement has arrived");
      if (this.isUnanswered) this.history.record(this.state);
      if (this.isUnanswered && attempt.isRetry) this.noteRetry(attempt);
      Object.assign(this, { text: this.shown, step: page.draft.drafts.now, writtenFrom: attempt.from });
      this.isUnanswered = false;
    }
    assert.equal(this.shown, this.text, "typing is never dropped");
    if (!page.actions.job.running) this.attempt = null;
    assert.equal(page.actions.canRetry(), this.retryFrom !== null && !this.attempt);
  }

  noteRetry({ followsFailure }) {
    const { seen, page } = this.world;
    if (followsFailure) seen.add("a retry of a failure");
    const isSwitched = this.pickedWith && this.pickedWith !== page.models.currentModel().fingerprint;
    if (isSwitched) seen.add(`a retry of a ${followsFailure ? "failed " : ""}pick with another model`);
  }

  begin(from, isRetry = false) {
    this.attempt = { from, isRetry, followsFailure: this.isUnanswered };
    Object.assign(this, { retryFrom: from, isUnanswered: true });
    if (!isRetry) this.pickedWith = null;
  }

  changeTo(text) {
    const wasUnanswered = this.isUnanswered;
    this.history.record(this.state);
    this.become({ text });
    // A failed attempt is still to be retried, but after what has been typed.
    if (wasUnanswered) Object.assign(this, { retryFrom: text, isUnanswered: true, pickedWith: null });
  }

  type() {
    const { actions, suggestions } = this.page;
    if (this.attempt && !this.isUnanswered) this.world.seen.add("typing while the model writes");
    const at = this.random.chance(0.7) ? this.text.length : this.random.below(this.text.length);
    const letters = this.random.of([" t", " ", "x", " th", "Hi."]);
    const typed = (count) => this.text.slice(0, at) + letters.slice(0, count) + this.text.slice(at);
    for (let count = 1; count <= letters.length; count += 1) actions.type(typed(count), count > 1);
    suggestions.suggest(at === this.text.length);
    this.changeTo(typed(letters.length));
  }

  async tab(wait) {
    this.type();
    await wait(this.random.of([0, 100, 130, 1000]));
    this.page.suggestions.acceptFirst();
    this.world.seen.add(this.shown === this.text ? "an early Tab" : "a Tab that takes a suggestion");
    if (this.shown !== this.text) this.changeTo(this.text + suggestionFor(this.text));
  }

  write() {
    if (!this.attempt) this.begin(this.text);
    this.page.actions.continueText();
  }

  retry() {
    if (!this.attempt && this.retryFrom !== null) this.begin(this.retryFrom, true);
    this.page.actions.retry();
  }

  async pick(wait) {
    const { actions, choices, draft, models } = this.page;
    const [pieces, model] = [draft.currentPieces(), models.currentModel()];
    const piece = this.random.of(pieces.filter(({ tokens }) => tokens.length));
    if (!piece || !model) return;
    let lists = null;
    choices.listChoices(pieces, piece, model.name, new AbortController().signal).then((all) => (lists = all), () => {});
    await wait(1000);
    if (!lists || !draft.currentPieces().includes(piece)) return;
    const choice = this.random.of(lists[0]);
    const before = textOf(pieces.slice(0, pieces.indexOf(piece)));
    actions.pick(choice);
    if (choice.endsText) {
      this.history.record(this.state);
      this.become({ text: before + (piece.tokens[0].typed ?? "") });
      return this.world.seen.add("a pick of the end");
    }
    this.begin(before + choice.text);
    this.pickedWith = model.fingerprint;
    if (this.random.chance(0.5)) return;
    await wait(this.random.of([0, 3000]));
    this.world.chooseModel();
    this.check();
    this.retry();
  }

  stop() {
    this.page.actions.job.stop();
    this.attempt = null;
  }

  undo() {
    if (this.attempt && this.isUnanswered) {
      this.page.actions.move(-1);
      this.become(this.state);
      return this.world.seen.add("an undo of an attempt that is waiting");
    }
    this.move(-1);
  }

  redo() {
    this.move(1);
  }

  move(direction) {
    if (!this.history.knows(direction)) return;
    const expected = this.history.move(direction, this.state);
    if (expected.text === this.text) this.world.seen.add("an undo of a retry that gave the same text");
    this.page.actions.move(direction);
    this.become(expected);
  }

  example() {
    const text = this.random.of(["", "One day"]);
    this.page.actions.useExample(text);
    if (text !== this.text) this.history.record(this.state);
    this.become(text === this.text ? this.state : { text });
  }

  async lookFromAnotherWindow() {
    const other = await this.world.browser.open(PATHS);
    assert.equal(other.actions.lease.isHeldElsewhere, this.page.actions.job.running);
    other.close();
  }

  reloaded() {
    this.become(this.state);
  }
}

walk("Write keeps the four rules", PATHS, Writer, [
  "typing while the model writes",
  "an early Tab",
  "a Tab that takes a suggestion",
  "a retry of a failure",
  "a retry of a pick with another model",
  "a retry of a failed pick with another model",
  "a pick of the end",
  "an undo of an attempt that is waiting",
  "an undo of a retry that gave the same text",
]);
