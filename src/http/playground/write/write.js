// Draws the Write tab from its state, and ties its buttons to the actions.

import { enable, onPress } from "../shared/buttons.js";
import { find, following, setText } from "../shared/dom.js";
import { bind, limitLength } from "../shared/fields.js";
import { counted } from "../shared/format.js";
import { drawLegend, TOKEN_SCALE } from "../shared/heat.js";
import { connectJob } from "../shared/job-controls.js";
import { Latest } from "../shared/latest.js";
import { currentModel, modelEvents } from "../shared/models.js";
import { Readout } from "../shared/readout.js";
import { settings } from "../shared/sampling.js";
import { serverEvents } from "../shared/server.js";
import { connectUndo, drawUndo } from "../shared/undo.js";
import {
  canMove, canRetry, continueText, endOfText, job, lease, move, pick, retry, unansweredStart, useExample,
} from "./actions.js";
import { closeAlternatives, openAlternatives } from "./alternatives.js";
import { showSuggestions } from "./chips.js";
import { completionCommand } from "./continuation.js";
import { currentPieces, drafts, forCurrentModel, MAX_DRAFT_LENGTH, STORY, switches } from "./draft.js";
import { area, onTokenChosen, putCaret, showEnd, showText } from "./editor.js";
import { layer } from "./layer.js";
import { textOf } from "./pieces.js";
import { measureReach } from "./reach.js";
import { recordTyping } from "./typing.js";

/** @import { Piece, Start } from "./pieces.js" */

const TYPING_PAUSE_MS = 200;

const panel = find("write", HTMLElement);
const retryButton = find("write-retry", HTMLButtonElement);
const legend = find("write-legend", HTMLElement);

export const readout = new Readout();

const measuring = new Latest();
/** The start of the text, as far as it is out of the model's reach. */
let unread = "";

/** @param {Piece[]} pieces */
function statusOf(pieces) {
  const { reply } = drafts.now;
  if (job.running) return "Writing…";
  if (lease.isHeldElsewhere) return "Writing in another window…";
  if (unansweredStart()) return `${job.wasStopped ? "Stopped before anything was" : "Nothing was"} written.`;
  if (!reply) return job.wasStopped ? "Stopped." : "Press Continue, or write on.";
  const tokens = counted(reply.written, "token");
  const hint = switches.value.colour && pieces.at(-1)?.tokens.length ? " Choose one to see its alternatives." : "";
  if (reply.ending === "picked") return "The text ends here, as you chose.";
  if (reply.ending === "unfinished") return `Stopped after ${tokens}.`;
  if (reply.ending === "length") return `Wrote ${tokens}.${hint}`;
  return reply.written ? `Wrote ${tokens} and ended the text.${hint}` : "Wrote nothing: the model ended the text here.";
}

function drawControls() {
  enable(retryButton, canRetry());
  drawUndo(panel, canMove);
  setText(find("write-status", HTMLElement), statusOf(currentPieces()));
}

function draw() {
  const pieces = currentPieces();
  if (!textOf(pieces).startsWith(unread)) unread = "";
  showText(pieces, unread.length, job.running);
  layer.inert = legend.hidden = !switches.value.colour;
  find("write-unread", HTMLElement).hidden = !unread;
  drawControls();
}

function measure() {
  const [model, pieces] = [currentModel(), currentPieces()];
  if (!model || job.running) return measuring.cancel();
  measuring.run(TYPING_PAUSE_MS, (options) => measureReach(pieces, model, options), (reach) => {
    unread = textOf(pieces).slice(0, reach?.unread ?? 0);
    readout.setUsed(reach?.used ?? null);
    // The note on unread text takes its room from the editor.
    following(find("editor", HTMLElement), draw);
  });
}

/** @param {Start} start */
function showRequest(start) {
  readout.setCommands(completionCommand(forCurrentModel(start), currentModel()));
}

/** Shows the next request in place of the last, which no longer says what the page would do. */
function changed() {
  draw();
  if (job.running && !unansweredStart()) return;
  closeAlternatives();
  showRequest(job.running ? (unansweredStart() ?? endOfText()) : endOfText());
  measure();
}

onTokenChosen((piece, token, keepsCaret) => {
  openAlternatives(piece, token, {
    takesFocus: !keepsCaret,
    onError: (error) => job.showError(error),
    onPick(choice) {
      closeAlternatives();
      pick(choice);
      find("write-go", HTMLElement).focus({ preventScroll: true });
    },
    onEdit() {
      closeAlternatives();
      job.stop();
      const pieces = currentPieces();
      if (pieces.includes(piece)) putCaret(textOf(pieces.slice(0, pieces.indexOf(piece) + 1)).length);
    },
  });
});
area.addEventListener("pointerdown", closeAlternatives);
area.addEventListener("beforeinput", closeAlternatives);
area.addEventListener("keydown", ({ key }) => key === "Escape" || closeAlternatives());

find("story", HTMLButtonElement).value = STORY;
for (const example of find("examples", HTMLElement).querySelectorAll("button")) {
  onPress(example, () => {
    useExample(example.value);
    showEnd();
    if (!example.value) putCaret(0);
  });
}
onPress(retryButton, retry);
connectJob(panel, job, continueText);
connectUndo(panel, move, area);
limitLength(area, MAX_DRAFT_LENGTH, job);
bind(find("colour", HTMLInputElement), switches, "colour");
bind(find("suggest", HTMLInputElement), switches, "suggest");
recordTyping();
showSuggestions();

// This leaves the text alone: typing stops the job before it is recorded, and drawing then would take the typing back.
job.listen(() => {
  const start = unansweredStart();
  if (job.running && start) {
    closeAlternatives();
    showEnd();
    showRequest(start);
  }
  drawControls();
  measure();
});
lease.listen(drawControls);
for (const store of [drafts, settings]) store.listen(changed);
switches.listen(draw);
modelEvents.addEventListener("change", changed);
serverEvents.addEventListener("ready", measure);
drawLegend(legend, TOKEN_SCALE);
changed();
