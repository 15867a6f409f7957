// The Write tab.

import { closeAlternatives, openAlternatives } from "./alternatives.js";
import { completionCall, continueFrom } from "./continuation.js";
import { find } from "./dom.js";
import { Editor } from "./editor.js";
import { tokenCount } from "./format.js";
import { drawLegend, TOKEN_SCALE } from "./heat.js";
import { Job } from "./job.js";
import { knownModel, modelEvents } from "./model.js";
import { branch, edited, promptOf, textOf } from "./pieces.js";
import { Readout } from "./readout.js";
import { samplingPanel } from "./sampling.js";

/** @import { Piece, Start } from "./pieces.js" */

const MAX_UNDO = 30;
const STATUS = { running: "Writing…", stopped: "Stopped.", failed: "" };

const go = find("write-go", HTMLButtonElement);
const retry = find("write-retry", HTMLButtonElement);
const redo = find("write-redo", HTMLButtonElement);
const undo = find("write-undo", HTMLButtonElement);
const status = find("write-status", HTMLElement);
const colour = find("colour", HTMLInputElement);
const legend = find("write-legend", HTMLElement);
const examples = [...find("examples", HTMLElement).querySelectorAll("button")];

export const readout = new Readout();

/** @type {Piece[][]} */
const earlier = [];
/** @type {Piece[][]} What Undo took away, typing included. */
const undone = [];
/** @type {Start | null} Null after an edit, which a retry would throw away. */
let lastStart = null;
/** @type {string | undefined} */
let modelName;

const editor = new Editor(() => {
  forgetUndone();
  changed();
}, choose);
const job = new Job(
  find("write", HTMLElement),
  go,
  () => write(end()),
  (state) => {
    editor.setWriting(state === "running");
    if (state !== "done") status.textContent = STATUS[state];
  },
);

function end() {
  return { pieces: editor.pieces, open: [] };
}

function preview() {
  const prompt = promptOf(end());
  readout.setCall(completionCall(end()));
  if (typeof prompt === "string") readout.count(prompt);
  else readout.setUsed(prompt.length);
}

function changed() {
  closeAlternatives();
  lastStart = null;
  retry.disabled = true;
  preview();
}

function remember() {
  if (earlier.at(-1) !== editor.pieces) earlier.push(editor.pieces);
  if (earlier.length > MAX_UNDO) earlier.shift();
  undo.disabled = false;
}

function forgetUndone() {
  undone.length = 0;
  redo.hidden = true;
}

/** @param {Piece[]} pieces */
function replace(pieces) {
  job.stop();
  editor.pieces = pieces;
  status.textContent = "";
  changed();
}

/** @param {Start} start */
function write(start) {
  closeAlternatives();
  remember();
  forgetUndone();
  lastStart = start;
  retry.disabled = false;
  const call = completionCall(start);
  readout.setCall(call);
  editor.showEnd();
  job.run(async (signal) => {
    const { written, unread, ended } = await continueFrom(start, call, signal, (pieces, tokens) => {
      editor.pieces = pieces;
      readout.setUsed(tokens);
    });
    status.textContent = [
      `Wrote ${tokenCount(written)}${ended ? " and ended the text" : ""}.`,
      unread > 0 ? `The context is full, so the first ${tokenCount(unread)} went unread.` : "",
      written && colour.checked ? "Choose one to see its alternatives." : "",
    ]
      .filter(Boolean)
      .join(" ");
  });
}

/**
 * @param {Piece} piece
 * @param {HTMLElement} element
 */
function choose(piece, element) {
  /** @param {() => void} action */
  const ifStillThere = (action) => {
    closeAlternatives();
    if (editor.pieces.includes(piece)) action();
  };
  openAlternatives(
    piece,
    element,
    (token, alternative) =>
      ifStillThere(() => {
        write(branch(editor.pieces, piece, token, alternative));
        go.focus({ preventScroll: true });
      }),
    () =>
      ifStillThere(() => {
        job.stop();
        editor.focus(piece);
      }),
  );
}

function showColours() {
  editor.setColoured(colour.checked);
  legend.hidden = !colour.checked;
}

retry.addEventListener("click", () => lastStart && write(lastStart));
undo.addEventListener("click", () => {
  undone.push(editor.pieces);
  redo.hidden = false;
  replace(earlier.pop() ?? []);
  if (!earlier.length) go.focus();
  undo.disabled = !earlier.length;
});
redo.addEventListener("click", () => {
  remember();
  replace(undone.pop() ?? []);
  if (!undone.length) undo.focus();
  redo.hidden = !undone.length;
});
for (const example of examples) {
  example.addEventListener("click", () => {
    remember();
    forgetUndone();
    replace(edited([], example.value));
    if (!example.value) editor.focus();
  });
}
colour.addEventListener("change", showColours);
samplingPanel.addEventListener("input", () => job.running || preview());
modelEvents.addEventListener("change", () => {
  const previous = modelName;
  modelName = knownModel()?.name;
  if (previous !== undefined && previous !== modelName) {
    // One model's token ids mean nothing to another.
    earlier.length = 0;
    forgetUndone();
    undo.disabled = true;
    replace(edited([], textOf(editor.pieces)));
  } else if (!job.running) {
    preview();
  }
});

drawLegend(legend, TOKEN_SCALE);
showColours();
editor.pieces = edited([], examples[0].value);
preview();
