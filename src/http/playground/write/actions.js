// All that can be done to the Write tab's text. Each action is one step of its history, or none if it changes nothing.

import { Problem } from "../shared/errors.js";
import { number } from "../shared/format.js";
import { Job } from "../shared/job.js";
import { Lease } from "../shared/lease.js";
import { requireValidSeed, settings } from "../shared/sampling.js";
import { requireModel } from "../shared/server.js";
import { startOf } from "./choices.js";
import { continueFrom } from "./continuation.js";
import {
  continuedDraft, currentPieces, drafts, editedDraft, forCurrentModel, lastStart, MAX_DRAFT_LENGTH, plainDraft,
} from "./draft.js";
import { edited, textOf } from "./pieces.js";

/** @import { Direction } from "../shared/timeline.js" */
/** @import { Start } from "./pieces.js" */

export const job = new Job();
export const lease = new Lease("write", job);

/** @type {Start | null} Where the last attempt started, for as long as it has written nothing. */
let unanswered = null;
/** @type {{ record: ReturnType<typeof drafts.begin>, from: typeof drafts.now, to: typeof drafts.now } | null} */
let typing = null;

/** @returns {Start} */
export const endOfText = () => ({ pieces: drafts.now.items, open: [] });
export const unansweredStart = () => unanswered;

/** @param {Start} attempt Nothing changes until the reply has begun, so a failure or an early stop loses nothing. */
function write(attempt) {
  [unanswered, typing] = [attempt, null];
  return job.run(async (signal) => {
    requireValidSeed();
    const model = await requireModel(signal);
    const start = forCurrentModel(attempt);
    if (textOf(start.pieces).length >= MAX_DRAFT_LENGTH) {
      throw new Problem(`The text has reached the limit of ${number(MAX_DRAFT_LENGTH)} characters.`);
    }
    const record = drafts.begin();
    for await (const { pieces, ...outcome } of continueFrom(start, model, signal)) {
      signal.throwIfAborted();
      unanswered = null;
      record(continuedDraft(start, pieces, model.fingerprint, outcome));
    }
  });
}

/** Call it before any change that is not the model's. */
function interrupt() {
  [unanswered, typing] = [null, null];
  job.reset();
}

export function continueText() {
  if (!job.running) write(endOfText());
}

export const canRetry = () => !job.running && Boolean(unanswered ?? lastStart());

export function retry() {
  const start = unanswered ?? lastStart();
  if (start && !job.running) write(start);
}

/** @param {import("./choices.js").Choice} choice */
export function pick(choice) {
  const pieces = currentPieces();
  if (!pieces.includes(choice.piece)) return;
  const start = startOf(pieces, choice);
  if (!choice.endsText) return void write(start);
  interrupt();
  const items = edited(start.pieces, textOf(start.pieces) + (choice.piece.tokens[0].typed ?? ""));
  const { fingerprint } = drafts.now;
  drafts.add(continuedDraft({ pieces: items, open: [] }, items, fingerprint, { written: 0, ending: "picked" }));
}

/**
 * Takes what a person has made of the text, and stops the model if it is writing.
 * @param {string} text
 * @param {boolean} goesOn Whether it belongs to the same step as the last typing.
 */
export function type(text, goesOn) {
  if (text === textOf(drafts.now.items)) return;
  const run = goesOn && typing?.to === drafts.now ? typing : { record: drafts.begin(), from: drafts.now };
  const isStillWanted = unanswered !== null;
  interrupt();
  const to = text === textOf(run.from.items) ? run.from : editedDraft(text);
  // Any earlier start would throw this typing away, so a retry goes on from the end.
  if (isStillWanted) unanswered = { pieces: to.items, open: [] };
  typing = { ...run, to };
  run.record(to);
}

/** @param {string} text */
export function useExample(text) {
  interrupt();
  if (text !== textOf(drafts.now.items)) drafts.add(plainDraft(text));
}

/** An attempt that is still waiting is the last action, so Undo takes back only that. */
const undoesAttempt = (/** @type {Direction} */ direction) => direction < 0 && job.running && unanswered !== null;

/** @param {Direction} direction */
export const canMove = (direction) => undoesAttempt(direction) || drafts.canMove(direction);

/** @param {Direction} direction */
export function move(direction) {
  if (!canMove(direction)) return;
  const isWaiting = undoesAttempt(direction);
  interrupt();
  if (!isWaiting) drafts.move(direction);
}

drafts.listen((isFromOutside) => isFromOutside && interrupt());
settings.listen(() => job.clearError());
