// Drives one tab with seeded random actions, while the server changes, and checks the rule that all tabs share: what
// the page shows of the server follows the server, and a change that the person did not make is announced.

import assert from "node:assert/strict";
import test from "node:test";

import { Browser, Clock } from "./browser.mjs";
import { KEY, Model, Server } from "./server.mjs";

/** `SEEDS=500` searches further. */
const SEEDS = Number(process.env.SEEDS ?? 8);
const STEPS = 200;
const CASES = ["an announcement", "a setting made before any model was known", "the state locked", "the state away"];
const SHARED = {
  key: "shared/key.js",
  models: "shared/models.js",
  news: "shared/news.js",
  sampling: "shared/sampling.js",
  server: "shared/server.js",
};

/** A linear congruential generator, with the constants of Numerical Recipes. */
export function seeded(seed) {
  let state = Math.imul(seed, 0x9e3779b1);
  const next = () => (state = (Math.imul(state, 1664525) + 1013904223) >>> 0) / 2 ** 32;
  const below = (count) => Math.floor(next() * count);
  return { below, of: (list) => list[below(list.length)], chance: (share) => next() < share };
}

/** The page's values belong to another realm, so they are compared as JSON. */
export const plain = (value) => JSON.parse(JSON.stringify(value));

class World {
  clock = new Clock();
  /** What the person has set, by model. The empty name stands for the first model that the page learns of. */
  #temperatures = new Map();
  #chosen = "";
  #shownModel = null;
  #lastVersion = 2;

  constructor(seed, paths, seen) {
    this.random = seeded(seed);
    this.server = new Server(this.clock, this.random);
    this.browser = new Browser(this.clock, this.server);
    Object.assign(this, { paths: { ...SHARED, ...paths }, seen });
  }

  async load() {
    const page = (this.page = await this.browser.open(this.paths));
    this.#shownModel = null;
    page.key.keyEvents.addEventListener("wanted", () => {
      this.clock.set(() => page.key.giveKey(this.random.of([null, null, "wrong", KEY])), 50);
    });
    page.server.checkServer({ quiet: true });
  }

  check() {
    const { models, news, sampling } = this.page;
    assert.deepEqual(this.server.faults, []);
    const model = models.currentModel();
    if (!model) return;
    const was = this.#shownModel;
    if (was ? was.fingerprint !== model.fingerprint : this.#chosen && this.#chosen !== model.name) {
      assert.ok(news.news().includes(model.name), "a change of model is announced");
      this.seen.add("an announcement");
    }
    news.dismissNews();
    this.#shownModel = model;
    if (this.#temperatures.has("")) this.#temperatures.set(model.name, this.#temperatures.get(""));
    if (this.#temperatures.delete("")) this.seen.add("a setting made before any model was known");
    assert.equal(sampling.changesFor(model).temperature, this.#temperatures.get(model.name), "settings are kept");
  }

  restart() {
    const { random, server } = this;
    server.condition = random.of(["ready", "ready", "ready", "away", "loading", "locked"]);
    if (random.chance(0.5)) return;
    const names = random.of([["first"], ["second"], ["second", "first"], ["first", "second", "third"]]);
    const kept = (name) => server.models.find((model) => model.name === name && random.chance(0.8));
    server.models = names.map((name) => kept(name) ?? new Model(name, (this.#lastVersion += 1)));
  }

  chooseModel() {
    const { models, news } = this.page;
    const model = this.random.of(models.allModels());
    if (!model) return;
    models.chooseModel((this.#chosen = model.name));
    this.#shownModel = model;
    assert.equal(news.news().includes("page"), false, "the person's own choice is no news");
  }

  setTemperature() {
    const [model, temperature] = [this.page.models.currentModel(), this.random.below(20) / 10];
    this.page.sampling.setChanges(model, { temperature });
    this.#temperatures.set(model?.name ?? "", temperature);
  }

  /** One poll that does not fail is enough for the page to catch up. */
  async poll(wait) {
    const { server, page } = this;
    server.isFlaky = false;
    await wait(2000);
    page.server.checkServer({ quiet: true });
    await wait(2000);
    server.isFlaky = true;
    const state = server.condition === "locked" && page.key.currentKey() === KEY ? "ready" : server.condition;
    assert.equal(page.server.serverState(), state);
    if (state === "ready") {
      const model = server.models.find(({ name }) => name === this.#chosen) ?? server.models[0];
      assert.equal(page.models.currentModel().fingerprint, model.fingerprint);
      assert.equal(page.key.keyIsNeeded(), Boolean(page.key.currentKey()));
    }
    this.seen.add(`the state ${state}`);
    if (state !== "ready") server.condition = "ready";
  }
}

/**
 * `Person` acts on a tab and knows what it should then show. It has `actions`, the names of its methods, to be drawn
 * from; `check`, which runs after each of those and each event; and `reloaded`. Each of `cases` must have come up.
 */
export function walk(title, paths, Person, cases) {
  test(title, async () => {
    const seen = new Set();
    for (let seed = 1; seed <= SEEDS; seed += 1) {
      const world = new World(seed, paths, seen);
      await world.load();
      const person = new Person(world);
      const check = () => (world.check(), person.check());
      const wait = (ms) => world.clock.advance(ms, check);
      const shared = {
        restart: () => world.restart(),
        chooseModel: () => world.chooseModel(),
        setTemperature: () => world.setTemperature(),
        poll: () => world.poll(wait),
        async reload() {
          world.page.close();
          await world.load();
          if (world.random.chance(0.5)) world.setTemperature();
          person.reloaded();
        },
      };
      const done = [];
      try {
        for (let step = 0; step < STEPS; step += 1) {
          const isShared = world.random.chance(0.2);
          const name = world.random.of(isShared ? [...Object.keys(shared), "poll", "chooseModel"] : person.actions);
          done.push(name);
          await (isShared ? shared[name]() : person[name](wait));
          await wait(world.random.of([0, 0, 10, 100, 600, 2000]));
        }
      } catch (error) {
        throw new Error(`seed ${seed}, after ${done.slice(-12).join(", ")}`, { cause: error });
      }
    }
    assert.deepEqual([...CASES, ...cases].filter((name) => !seen.has(name)), [], "these cases never came up");
  });
}

/** What Undo and Redo should bring back, as far as the last action that followed an Undo. */
export class History {
  #undone = [];
  #done = [];

  record(before) {
    if (this.#undone.length) this.forget();
    this.#done.push(before);
    this.#done = this.#done.slice(-20);
  }

  knows(direction) {
    return (direction < 0 ? this.#done : this.#undone).length > 0;
  }

  move(direction, present) {
    const [from, to] = direction < 0 ? [this.#done, this.#undone] : [this.#undone, this.#done];
    to.push(present);
    return from.pop();
  }

  forget() {
    [this.#done, this.#undone] = [[], []];
  }
}
