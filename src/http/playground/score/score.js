// The Score tab. All that it shows is drawn from the form, and from the scores that belong to it.

import { enable, onPress } from "../shared/buttons.js";
import { find, setText } from "../shared/dom.js";
import { Problem } from "../shared/errors.js";
import { bind, limitLength } from "../shared/fields.js";
import { drawLegend, WORD_SCALES } from "../shared/heat.js";
import { Job } from "../shared/job.js";
import { allModels, currentModel, modelEvents, requireModel } from "../shared/models.js";
import { listModels } from "../shared/picker.js";
import { Readout } from "../shared/readout.js";
import { drawCards } from "./cards.js";
import { downloadCsv } from "./csv.js";
import { scoreText } from "./scoring.js";
import { form, MAX_LINES, MAX_PASSAGE_LENGTH, results, rivalModel, scoreOf, scores, subjects } from "./subjects.js";
import { verdict } from "./verdict.js";

/** @import { Subject } from "./subjects.js" */

const LEGEND_ENDS = { surprisal: ["Expected", "Surprising"], entropy: ["Sure", "Unsure"] };

const panel = find("score", HTMLElement);
const passage = find("passage", HTMLTextAreaElement);
const rival = find("rival", HTMLTextAreaElement);
const rivalMenu = find("rival-model", HTMLSelectElement);
const download = find("download", HTMLButtonElement);
const progress = find("progress", HTMLProgressElement);
const legend = find("score-legend", HTMLElement);
const status = find("score-status", HTMLElement);
const summary = find("verdict", HTMLElement);

export const readout = new Readout();

const job = new Job(panel, () => job.run(score), draw);
/** What the running job is for. */
let asked = "";

const describeSubjects = () => JSON.stringify(subjects().map(({ text, model }) => [text, model.fingerprint]));

/** @param {Subject[]} all */
function commandsFor(all) {
  return [...new Set(all.map(({ model }) => model))].map((model) => {
    const texts = all.filter((subject) => subject.model === model).map(({ text }) => text);
    const body = { model: model.name, input: texts.length > 1 ? texts : texts[0], summary_only: true };
    return { path: "v1/surprisal", body, wanted: ".data[]" };
  });
}

function draw() {
  const { mode, measure, passage: text } = form.value;
  const shown = results();
  panel.dataset.mode = mode;
  find("passage-label", HTMLElement).textContent = mode === "texts" ? "Text A" : "Text to score";
  find("lines-note", HTMLElement).hidden = mode === "lines" || !subjects().some(({ text }) => text.includes("\n"));
  find("lines-apart", HTMLElement).hidden = !text.trim().includes("\n");
  find("score-empty", HTMLElement).hidden = shown.length > 0 || job.running || !text.trim();
  rivalMenu.value = rivalModel()?.name ?? "";
  for (const option of rivalMenu.options) option.disabled = option.value === currentModel()?.name;
  find("mode-models", HTMLOptionElement).disabled = allModels().length < 2;
  progress.hidden = !job.running;
  setText(summary, shown.length ? verdict(shown) : "");
  setText(status, job.running ? "Scoring…" : shown.length ? "Choose a word to see its figures." : "");
  drawCards(shown, measure);
  drawLegend(legend, WORD_SCALES[measure]);
  [legend.children[0].textContent, legend.children[2].textContent] = LEGEND_ENDS[measure];
  enable(download, shown.length > 0);
  readout.setCommands(...commandsFor(subjects()));
}

/** @param {AbortSignal} signal */
async function score(signal) {
  progress.removeAttribute("value");
  asked = "";
  await requireModel(signal);
  const all = subjects();
  const blank = all.find(({ text }) => !text);
  if (blank) {
    (form.value.passage.trim() ? rival : passage).focus();
    throw new Problem(form.value.mode === "texts" ? `${blank.label} is empty.` : "There is no text to score.");
  }
  if (all.length > MAX_LINES) throw new Problem(`Up to ${MAX_LINES} lines can be compared, not ${all.length}.`);
  asked = describeSubjects();
  scores.value = [...new Set(all.flatMap((subject) => scoreOf(subject) ?? []))];
  progress.max = all.reduce((sum, { text }) => sum + text.length, 0);
  let done = 0;
  for (const subject of all) {
    if (!scoreOf(subject)) {
      const scored = await scoreText(subject.text, subject.model, signal, (length) => (progress.value = done + length));
      signal.throwIfAborted();
      scores.value = [...scores.value, scored];
    }
    done += subject.text.length;
  }
  summary.scrollIntoView({ block: "nearest" });
}

function changed() {
  if (asked && asked !== describeSubjects()) job.stop();
  job.clearError();
  draw();
}

onPress(download, () => downloadCsv(results()));
onPress(find("lines-apart", HTMLElement), () => {
  form.update({ mode: "lines" });
  job.run(score);
});
bind(passage, form, "passage");
bind(rival, form, "rival");
bind(find("mode", HTMLSelectElement), form, "mode");
bind(find("measure", HTMLSelectElement), form, "measure");
listModels(rivalMenu, rivalModel);
rivalMenu.addEventListener("change", () => form.update({ rivalModel: rivalMenu.value }));
for (const area of [passage, rival]) limitLength(area, MAX_PASSAGE_LENGTH, job);

form.listen(changed);
scores.listen(draw);
modelEvents.addEventListener("change", changed);
draw();
