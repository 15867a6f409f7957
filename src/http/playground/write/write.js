// The Write tab. All that it shows is drawn from the present draft.

import { enable, onPress } from "../shared/buttons.js";
import { find, following, setText } from "../shared/dom.js";
import { Problem } from "../shared/errors.js";
import { bind, limitLength } from "../shared/fields.js";
import { counted, number } from "../shared/format.js";
import { drawLegend, TOKEN_SCALE } from "../shared/heat.js";
import { Job } from "../shared/job.js";
import { Latest } from "../shared/latest.js";
import { currentModel, modelEvents, requireModel } from "../shared/models.js";
import { serverEvents } from "../shared/monitor.js";
import { Readout } from "../shared/readout.js";
import { requireValidSeed, settings } from "../shared/sampling.js";
import { connectUndo } from "../shared/undo.js";
import { closeAlternatives, openAlternatives } from "./alternatives.js";
import { completionCommand, continueFrom } from "./continuation.js";
import { continuedDraft, currentPieces, drafts, lastStart, MAX_DRAFT_LENGTH, plainDraft, switches } from "./draft.js";
import { area, onTokenChosen, putCaret, showEnd, showText } from "./editor.js";
import { layer } from "./layer.js";
import { branch, textOf } from "./pieces.js";
import { measureReach } from "./reach.js";
import { dismissSuggestions, startSuggestions } from "./suggestions.js";
import { recordTyping } from "./typing.js";

/** @import { Piece, Start } from "./pieces.js" */

const TYPING_PAUSE_MS = 200;

const panel = find("write", HTMLElement);
const retry = find("write-retry", HTMLButtonElement);
const legend = find("write-legend", HTMLElement);

export const readout = new Readout();

const job = new Job(panel, () => write(end), () => (draw(), measure()));
const measuring = new Latest();
/** The start of the text, as far as it is out of the model's reach. */
let unread = "";

/** @returns {Start} */
const end = () => ({ pieces: currentPieces(), open: [] });

/** @param {Piece[]} pieces */
function statusOf(pieces) {
  const { reply } = drafts.now;
  if (job.running) return "Writing…";
  if (!reply) return "Press Continue, or write on.";
  const tokens = counted(reply.written, "token");
  const hint = switches.value.colour && pieces.at(-1)?.tokens.length ? " Choose one to see its alternatives." : "";
  if (reply.ending === "unfinished") return `Stopped after ${tokens}.`;
  if (reply.ending === "length") return `Wrote ${tokens}.${hint}`;
  return reply.written ? `Wrote ${tokens} and ended the text.${hint}` : "Wrote nothing: the model ended the text here.";
}

function draw() {
  const pieces = currentPieces();
  if (!textOf(pieces).startsWith(unread)) unread = "";
  showText(pieces, unread.length, job.running);
  layer.inert = legend.hidden = !switches.value.colour;
  enable(retry, Boolean(drafts.now.reply) && !job.running);
  setText(find("write-status", HTMLElement), statusOf(pieces));
  find("write-unread", HTMLElement).hidden = !unread;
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

/** Shows the next request in place of the last, which no longer says what the page would do. */
function changed() {
  draw();
  if (job.running) return;
  closeAlternatives();
  readout.setCommands(completionCommand(end(), currentModel()));
  measure();
}

/** @param {() => Start} findStart It is called once the model is known, since a start depends on that. */
function write(findStart) {
  closeAlternatives();
  dismissSuggestions();
  job.run(async (signal) => {
    requireValidSeed();
    const model = await requireModel(signal);
    const start = findStart();
    if (textOf(start.pieces).length >= MAX_DRAFT_LENGTH) {
      throw new Problem(`The text has reached the limit of ${number(MAX_DRAFT_LENGTH)} characters.`);
    }
    readout.setCommands(completionCommand(start, model));
    showEnd();
    const record = drafts.begin();
    for await (const { pieces, ...outcome } of continueFrom(start, model, signal)) {
      signal.throwIfAborted();
      record(continuedDraft(start, pieces, model.fingerprint, outcome));
    }
  });
}

onTokenChosen((piece, token, keepsCaret) => {
  /** @param {(pieces: Piece[]) => void} action */
  function ifStillThere(action) {
    closeAlternatives();
    if (currentPieces().includes(piece)) action(currentPieces());
  }
  openAlternatives(piece, token, {
    takesFocus: !keepsCaret,
    onError: (error) => job.showError(error),
    onPick: (token, alternative) =>
      ifStillThere((pieces) => {
        write(() => branch(pieces, piece, token, alternative));
        find("write-go", HTMLElement).focus({ preventScroll: true });
      }),
    onEdit: () =>
      ifStillThere((pieces) => {
        job.stop();
        putCaret(textOf(pieces.slice(0, pieces.indexOf(piece) + 1)).length);
      }),
  });
});
area.addEventListener("pointerdown", closeAlternatives);
area.addEventListener("keydown", ({ key }) => key === "Escape" || closeAlternatives());

for (const example of find("examples", HTMLElement).querySelectorAll("button")) {
  onPress(example, () => {
    job.stop();
    drafts.add(plainDraft(example.value));
    if (!example.value) putCaret(0);
  });
}
onPress(retry, () => write(lastStart));
connectUndo(panel, drafts, () => job.stop(), area);
limitLength(area, MAX_DRAFT_LENGTH, job);
bind(find("colour", HTMLInputElement), switches, "colour");
bind(find("suggest", HTMLInputElement), switches, "suggest");
recordTyping();
startSuggestions();

drafts.listen((isFromOutside) => {
  if (isFromOutside) job.stop();
  job.clearError();
  changed();
});
settings.listen(() => {
  job.clearError();
  changed();
});
switches.listen(draw);
modelEvents.addEventListener("change", changed);
serverEvents.addEventListener("ready", measure);
drawLegend(legend, TOKEN_SCALE);
changed();
