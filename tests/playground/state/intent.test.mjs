import assert from "node:assert/strict";
import test from "node:test";

import { Browser, Clock } from "./browser.mjs";
import { seeded } from "./walk.mjs";

const { intent } = await new Browser(new Clock()).open({ intent: "shared/intent.js" });

/** Whether the last of some keys, pressed on a button, is typing. `typed` and `click` stand for those events. */
function isTyping(...keys) {
  const state = new intent.Intent();
  const press = (key) => {
    if (key === "typed") return state.typed();
    return key === "click" ? state.pointed() : state.isTyping(typeof key === "string" ? { key } : key, true);
  };
  return keys.map(press).at(-1);
}

test("whatever came before, a letter is typing, and so is a space that follows typing or a click", () => {
  const random = seeded(1);
  const events = ["typed", "click", "Tab", "Escape", "Enter", "ArrowDown", " ", "a", "Shift"];
  for (let round = 0; round < 500; round += 1) {
    const before = Array.from({ length: random.below(6) }, () => random.of(events));
    for (const letter of ["a", "É", "😀", "Dead", "Process"]) assert.ok(isTyping(...before, letter), String(before));
    for (const cause of [["typed"], ["typed", "Tab"], ["click"], ["Enter"]]) {
      assert.ok(isTyping(...before, ...cause, " "), String(before));
    }
    for (const cause of [["Tab", "Tab"], ["Escape", "Tab"], ["ArrowDown"], ["ArrowDown", " "]]) {
      assert.ok(!isTyping(...before, ...cause, " "), String(before));
    }
  }
});

test("a shortcut is not typing, but a character that needs AltGr or Option is", () => {
  for (const modifier of ["ctrlKey", "metaKey", "altKey"]) assert.ok(!isTyping({ key: "d", [modifier]: true }));
  assert.ok(isTyping({ key: "@", ctrlKey: true, altKey: true }));
  assert.ok(isTyping({ key: "ß", altKey: true }));
});
