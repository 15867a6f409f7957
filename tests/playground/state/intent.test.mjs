import assert from "node:assert/strict";
import test from "node:test";

import { Browser, Clock } from "./browser.mjs";
import { seeded } from "./walk.mjs";

const { intent } = await new Browser(new Clock()).open({ intent: "shared/intent.js" });

/**
 * The state after some events, and whether the last was typing. `typed` and `click` stand for those events. A key is
 * pressed on a button, or in a box if it starts with "box ".
 */
function after(...events) {
  const state = new intent.Intent();
  const press = (event) => {
    if (event === "typed") return state.typed();
    if (event === "click") return state.pointed();
    if (typeof event !== "string") return state.isTyping(event, "control");
    return state.isTyping({ key: event.replace("box ", "") }, event.startsWith("box ") ? "box" : "control");
  };
  return { isTyping: events.map(press).at(-1), tabLeaves: state.isNavigating };
}

const isTyping = (...events) => after(...events).isTyping;

test("whatever came before, keys are typing unless the person has gone to a button by keyboard", () => {
  const random = seeded(1);
  const events = ["typed", "click", "Tab", "box Tab", "Escape", "Enter", "ArrowDown", "box End", " ", "a", "Shift"];
  for (let round = 0; round < 300; round += 1) {
    const before = Array.from({ length: random.below(6) }, () => random.of(events));
    const check = (holds) => assert.ok(holds, String(before));
    for (const key of ["a", "É", "😀", "Dead", "Process", "Backspace"]) check(isTyping(...before, key));
    for (const cause of [["typed"], ["click"], ["click", "Escape"], ["box ArrowLeft"], ["box Enter"]]) {
      check(isTyping(...before, ...cause, " ") && isTyping(...before, ...cause, "box Tab", " "));
      check(!after(...before, ...cause, "box Tab", "box Tab").tabLeaves);
    }
    for (const cause of ["typed", "click"]) check(isTyping(...before, cause, "Enter"));
    for (const cause of [["Tab"], ["Tab", "box Tab"], ["box Escape", "box Tab"], ["ArrowDown", " "]]) {
      check(!isTyping(...before, ...cause, " ") && !isTyping(...before, ...cause, "Enter", "Enter"));
      check(after(...before, ...cause).tabLeaves);
    }
  }
});

test("a shortcut is not typing, but a paste is, and so is a character that needs AltGr or Option", () => {
  for (const modifier of ["ctrlKey", "metaKey", "altKey"]) assert.ok(!isTyping({ key: "d", [modifier]: true }));
  assert.ok(isTyping({ key: "м", code: "KeyV", ctrlKey: true }));
  assert.ok(isTyping({ key: "@", ctrlKey: true, altKey: true }));
  assert.ok(isTyping({ key: "ß", altKey: true }));
});
