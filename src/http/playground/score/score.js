// Draws the Score tab from the form and the results, and ties its buttons to the actions.

import { enable, onPress } from "../shared/buttons.js";
import { find, setText } from "../shared/dom.js";
import { bind, limitLength } from "../shared/fields.js";
import { drawLegend, WORD_SCALES } from "../shared/heat.js";
import { connectJob } from "../shared/job-controls.js";
import { allModels, currentModel, modelEvents } from "../shared/models.js";
import { listModels } from "../shared/picker.js";
import { Readout } from "../shared/readout.js";
import { drawCards } from "./cards.js";
import { downloadCsv } from "./csv.js";
import { lensCall } from "./lens.js";
import { areOutdated, chooseMeasure, job, progress, progressEvents, results, score, scores } from "./results.js";
import { form, isBlank, MAX_PASSAGE_LENGTH, rivalModel, subjects } from "./subjects.js";
import { verdict } from "./verdict.js";

/** @import { Subject } from "./subjects.js" */

const LEGEND_ENDS = { surprisal: ["Expected", "Surprising"], entropy: ["Sure", "Unsure"] };
const LENS_FIGURES = "(.data[] | [.layer, .words[].surprisal] | @tsv)";

const panel = find("score", HTMLElement);
const passage = find("passage", HTMLTextAreaElement);
const rival = find("rival", HTMLTextAreaElement);
const rivalMenu = find("rival-model", HTMLSelectElement);
const measureMenu = find("measure", HTMLSelectElement);
const download = find("download", HTMLButtonElement);
const bar = find("progress", HTMLProgressElement);
const legend = find("score-legend", HTMLElement);
const summary = find("verdict", HTMLElement);

export const readout = new Readout();

/** @param {Subject[]} all */
function commandsFor(all) {
  return [...new Set(all.map(({ model }) => model))].map((model) => {
    const texts = all.filter((subject) => subject.model === model).map(({ text }) => text);
    const input = texts.length > 1 ? texts : texts[0];
    if (form.value.measure === "lens") return { ...lensCall(model.name, input), wanted: LENS_FIGURES };
    return { path: "v1/surprisal", body: { model: model.name, input, summary_only: true }, wanted: ".data[]" };
  });
}

/** @param {import("./results.js").Result[]} shown */
function statusOf(shown) {
  const hasResults = shown.length > 0;
  if (job.running) return "Scoring…";
  if (job.wasStopped) return hasResults ? "Stopped. The earlier result is kept." : "Stopped.";
  if (!hasResults) return "";
  if (form.value.measure !== "lens") return "Choose a word to see its figures.";
  if (!shown[0].score.lens) return "Press Score to see the lens.";
  const overflows = [...panel.querySelectorAll(".grid")].some((grid) => grid.scrollWidth > grid.clientWidth);
  return `Choose a cell to see its figures.${overflows ? " Scroll sideways for more words." : ""}`;
}

/** @param {string} text */
const hasLines = (text) => text.trim().includes("\n");

function drawProgress() {
  bar.hidden = !job.running;
  if (progress.done) Object.assign(bar, { max: progress.total, value: progress.done });
  else bar.removeAttribute("value");
}

function draw() {
  const { mode, measure, passage: text } = form.value;
  const shown = results();
  const scale = measure === "lens" ? "surprisal" : measure;
  Object.assign(panel.dataset, { mode, view: measure === "lens" && shown[0]?.score.lens ? "lens" : "words" });
  measureMenu.value = measure;
  find("passage-label", HTMLElement).textContent = mode === "texts" ? "Text A" : "Text to score";
  find("lines-note", HTMLElement).hidden = mode === "lines" || !subjects().some(({ text }) => hasLines(text));
  find("lines-apart", HTMLElement).hidden = !hasLines(text);
  find("score-empty", HTMLElement).hidden = shown.length > 0 || job.running || isBlank(text);
  find("outdated", HTMLElement).hidden = !areOutdated();
  rivalMenu.value = rivalModel()?.name ?? "";
  for (const option of rivalMenu.options) option.disabled = option.value === currentModel()?.name;
  find("mode-models", HTMLOptionElement).disabled = allModels().length < 2;
  drawProgress();
  setText(summary, shown.length ? verdict(shown) : "");
  drawCards(shown, measure);
  setText(find("score-status", HTMLElement), statusOf(shown));
  drawLegend(legend, WORD_SCALES[scale]);
  [legend.children[0].textContent, legend.children[2].textContent] = LEGEND_ENDS[scale];
  enable(download, shown.length > 0);
  readout.setCommands(...commandsFor(subjects()));
}

/** @param {() => Promise<void>} work If it brings a result, that is scrolled into view. */
async function revealing(work) {
  const earlier = scores.value;
  await work();
  if (scores.value !== earlier) (panel.querySelector(".lens") ?? summary).scrollIntoView({ block: "nearest" });
}

function begin() {
  const boxes = form.value.mode === "texts" ? [passage, rival] : [passage];
  boxes.find(({ value }) => isBlank(value))?.focus();
  revealing(score);
}

connectJob(panel, job, begin);
onPress(download, () => downloadCsv(results()));
onPress(find("lines-apart", HTMLElement), () => {
  form.update({ mode: "lines" });
  begin();
});
bind(passage, form, "passage");
bind(rival, form, "rival");
bind(find("mode", HTMLSelectElement), form, "mode");
measureMenu.addEventListener("change", () => {
  revealing(() => chooseMeasure(/** @type {typeof form.value.measure} */ (measureMenu.value)));
});
listModels(rivalMenu, rivalModel);
rivalMenu.addEventListener("change", () => form.update({ rivalModel: rivalMenu.value }));
for (const area of [passage, rival]) limitLength(area, MAX_PASSAGE_LENGTH, job);

for (const source of [form, scores, job]) source.listen(draw);
progressEvents.addEventListener("change", drawProgress);
modelEvents.addEventListener("change", draw);
panel.addEventListener("open", draw);
draw();
