import assert from "node:assert/strict";

import { plain, walk } from "./walk.mjs";

const PATHS = { results: "score/results.js", subjects: "score/subjects.js" };

class Scorer {
  actions = ["type", "type", "chooseMode", "chooseMeasure", "score", "score", "score", "stop"];
  /** Each text and model of the last scoring that was finished. */
  finished = [];
  isRunning = false;

  constructor(world) {
    Object.assign(this, { world, random: world.random });
    this.form = plain(this.page.subjects.form.value);
    this.stored = this.page.results.scores.value;
  }

  get page() {
    return this.world.page;
  }

  /** What the form asks about. */
  get asked() {
    const { mode, passage, rival } = this.form;
    const [model, second] = [this.page.models.currentModel(), this.page.subjects.rivalModel()];
    if (!model) return [];
    if (mode === "models") return [model, second].map(({ fingerprint }) => `${fingerprint}:${passage}`);
    const texts = { one: [passage], texts: [passage, rival], lines: passage.split("\n").filter((line) => line.trim()) };
    return (passage.trim() ? texts[mode] : [passage]).map((text) => `${model.fingerprint}:${text}`);
  }

  check() {
    const { results, subjects } = this.page;
    assert.deepEqual(plain(subjects.form.value), this.form, "typing is never dropped");
    if (results.scores.value !== this.stored) {
      assert.ok(this.isRunning, "only a scoring that is running changes the results");
      [this.finished, this.stored] = [this.asked, results.scores.value];
      if (this.form.measure === "lens") assert.ok(this.stored.every(({ lens }) => lens), "the lens comes with them");
    }
    if (this.isRunning && results.job.error && this.finished.length) this.world.seen.add("a failure after a result");
    this.isRunning &&= results.job.running;
    const isCurrent = this.asked.length > 0 && this.asked.every((subject) => this.finished.includes(subject));
    const shown = plain(results.results().map(({ score }) => `${score.fingerprint}:${score.text}`));
    assert.deepEqual(shown, isCurrent ? this.asked : this.finished, "a result stays until its replacement has arrived");
    assert.equal(results.areOutdated(), !isCurrent && shown.length > 0 && this.asked.length > 0);
    if (results.areOutdated()) this.world.seen.add("an outdated result");
  }

  update(fields) {
    Object.assign(this.form, fields);
    this.page.subjects.form.update(fields);
  }

  type() {
    const text = this.random.of(["", " A text ", "One\n two \n\nthree\n", `Text ${this.random.below(3)}`]);
    this.update({ [this.random.of(["passage", "passage", "rival"])]: text });
  }

  chooseMode() {
    this.update({ mode: this.random.of(["one", "texts", "lines", "models"]) });
  }

  chooseMeasure() {
    this.form.measure = this.random.of(["surprisal", "lens"]);
    this.page.results.chooseMeasure(this.form.measure);
    this.isRunning = this.page.results.job.running;
  }

  score() {
    this.isRunning = true;
    this.page.results.score();
  }

  stop() {
    this.page.results.job.stop();
    if (!this.isRunning) return;
    assert.ok(this.page.results.job.wasStopped, "a stop is said");
    if (this.finished.length) this.world.seen.add("a stop after a result");
    this.isRunning = false;
  }

  reloaded() {
    [this.isRunning, this.stored] = [false, this.page.results.scores.value];
  }
}

walk("Score keeps the rules", PATHS, Scorer, [
  "a failure after a result",
  "a stop after a result",
  "an outdated result",
]);
