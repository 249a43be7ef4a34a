// Everything around the plot. Names from files are only ever set as text.

import { Unreachable } from "./requests.js";

const NOTICE_MS = 4000;
const PLOTS_TO_LEARN = 3; // Empty plots of the default size then hold about a hundred objects.

export const byId = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function shape(tag, attributes) {
  const made = document.createElementNS(byId("map").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

function pair(left, right) {
  const row = element("li");
  row.append(element("span", left), element("span", right));
  return row;
}

/** Leaves equal text alone, so that a selection in it lasts. With none, the element is hidden. */
function say(id, text, isWrong = false) {
  const target = byId(id);
  if (target.textContent !== (text ?? "")) target.textContent = text ?? "";
  target.hidden = !text;
  target.classList.toggle("wrong", isWrong);
}

/** Rebuilds a list only when `facts` change, so that a click on it is not lost. */
function fill(target, facts, make) {
  const key = JSON.stringify(facts);
  if (target.shownFacts === key) return;
  target.shownFacts = key;
  target.replaceChildren(...make());
}

let noticeTimer;

/** What went wrong stays until the next edit. */
export function notify(text, isWrong = false) {
  clearTimeout(noticeTimer);
  say("notice", text, isWrong);
  if (!isWrong) noticeTimer = setTimeout(() => say("notice", null), NOTICE_MS);
}

export function showPlaceholder(text, isWrong) {
  say("placeholder", text, isWrong);
}

export function showSaving(waiting, failure) {
  say("saved", failure ? (waiting ? "Not saved" : "Not connected") : waiting ? "Saving…" : "Saved", !!failure);
  byId("alarm").hidden = !failure;
  if (!failure) return;
  const unsaved = waiting === 1 ? "Your last edit is not saved" : `Your last ${waiting} edits are not saved`;
  if (failure instanceof Unreachable) {
    say("alarm-title", "rscount has stopped");
    say("alarm-text", waiting ? `${unsaved}. All before that is.` : "All your edits are saved.");
    say("alarm-advice", "Run the same command again to go on. It opens a new page.");
  } else {
    say("alarm-title", waiting ? unsaved : "The review cannot be read");
    say("alarm-text", failure.message);
    say("alarm-advice", "Keep this page open. It tries again every second.");
  }
}

export function showPlot({ state, plotNumber, plot, arePointsHidden, canUndo }) {
  const { checked } = state.review;
  const isChecked = checked[plotNumber - 1];
  const isModels = !isChecked && plot?.isAsGiven && plot.points.length > 0;
  say("title", `Plot ${number(plotNumber)} of ${number(checked.length)}`);
  document.title = `${state.scene} · rscount check`;
  say("status", isChecked ? "Checked" : isModels ? "The model's points" : "Not checked");
  byId("status").className = `chip ${isChecked ? "checked" : isModels ? "model" : ""}`;
  say("image", plot?.image);
  say("done-words", isChecked ? "Next" : "Mark checked");
  byId("previous").disabled = plotNumber === 1;
  byId("next").disabled = plotNumber === checked.length;
  byId("done").disabled = !plot;
  byId("undo").disabled = !canUndo;
  byId("uncheck").hidden = !isChecked;
  say("hint", plot && hint(checked, isChecked, plot, arePointsHidden));
}

function hint(checked, isChecked, plot, arePointsHidden) {
  if (arePointsHidden) return "The points are hidden. Press H to show them.";
  if (checked.every(Boolean)) return "Every plot is checked.";
  if (isChecked || checked.filter(Boolean).length >= 2) return null;
  if (plot.isAsGiven && plot.points.length) {
    return "Leave one point on each object whose middle is in the frame. Then press Enter.";
  }
  return "Click each object whose middle is in the frame. Then press Enter, also if there is none.";
}

export function showClasses({ state, plot, className }, choose) {
  const { classes, canNameClasses, isUnnamed } = state.review;
  fill(byId("classes"), classes, () =>
    classes.map(({ name, colour }, index) => {
      const button = element("button");
      const dot = element("i");
      dot.style.background = colour;
      button.append(dot, element("span", name, "clipped"), element("b"));
      if (classes.length > 1 && index < 9) button.prepend(element("kbd", index + 1));
      button.onclick = () => choose(name);
      return button;
    }),
  );
  classes.forEach(({ name }, index) => {
    const button = byId("classes").children[index];
    button.ariaPressed = name === className;
    button.lastChild.textContent = plot ? number(plot.points.filter((own) => own[2] === name).length) : "";
  });
  byId("new-class").hidden = !canNameClasses;
  byId("new-class").placeholder = isUnnamed ? "Name what you count" : "Add a class";
}

export function drawMap({ size: [width, height], outlines, places }, picture, goTo) {
  byId("map").setAttribute("viewBox", `0 0 ${width} ${height}`);
  byId("map-outlines").replaceChildren(...outlines.map((own) => shape("polygon", { points: own.join(" ") })));
  byId("map-picture").replaceWith(shape("image", { id: "map-picture", href: picture, width, height }));
  byId("map-picture").onerror = (event) => event.target.removeAttribute("width");
  const radius = Math.max(3, Math.min(7.5, 55 / Math.sqrt(places.length)));
  const dots = places.map(([cx, cy], index) => {
    const dot = shape("circle", { cx, cy, r: radius });
    dot.append(Object.assign(shape("title", {}), { textContent: `Plot ${index + 1}` }));
    dot.onclick = () => goTo(index + 1);
    return dot;
  });
  byId("map-plots").replaceChildren(...dots);
}

export function showProgress({ state, plotNumber }) {
  const { checked, allPlots } = state.review;
  const done = checked.filter(Boolean).length;
  say("scene", state.scene);
  say("progress-words", `${number(done)} of ${number(checked.length)} checked`);
  byId("progress").value = done / checked.length;
  byId("draw").hidden = checked.length >= allPlots;
  const dots = [...byId("map-plots").children];
  dots.forEach((dot, index) => dot.classList.toggle("checked", !!checked[index]));
  for (const axis of ["cx", "cy"]) {
    byId("map-here").setAttribute(axis, dots[plotNumber - 1]?.getAttribute(axis) ?? -9999);
  }
  const reviews = byId("reviews");
  fill(reviews, state.reviews, () => state.reviews.map((name, index) => new Option(name, index + 1)));
  reviews.value = state.round;
  reviews.hidden = state.reviews.length === 1;
  fill(byId("files"), state.files, () => state.files.map(([name, kind]) => pair(name, kind)));
  say("folder", `In ${state.folder}`);
}

/** How many plots are checked from the first on. Only those are in the estimate. */
export function unbrokenRun({ checked }) {
  return checked.includes(false) ? checked.indexOf(false) : checked.length;
}

export function showEstimate({ state: { review }, estimate }) {
  const run = unbrokenRun(review);
  const known = run >= review.fewestPlots && !estimate?.refusal ? estimate : null;
  const classes = Object.entries(known?.classes ?? {});
  const range = ({ low, high }) => `${number(low)} to ${number(high)}`;
  byId("estimate").hidden = !known;
  fill(byId("class-totals"), classes, () =>
    classes.map(([name, own]) => pair(name, `${number(own.estimate)} (${range(own)})`)),
  );
  const sentences = review.counted ? [`The model counted ${number(review.counted)}.`] : [];
  if (known) {
    say("total", number(known.estimate));
    say("interval", known.low === known.high ? "exactly" : `${range(known)} (95%)`);
    sentences.unshift(`From ${counted(known.checked, "plot")}.`);
    if (known.more_plots) sentences.push(`About ${counted(known.more_plots, "more plot")} would halve the interval.`);
  } else if (run < review.fewestPlots) {
    const missing = review.fewestPlots - review.checked.slice(0, review.fewestPlots).filter(Boolean).length;
    sentences.push(`Check ${counted(missing, run ? "more plot" : "plot")} for an estimate with its interval.`);
  } else if (estimate) {
    return say("estimate-words", estimate.refusal, true);
  }
  if (review.checked.includes(true, run)) sentences.push(`Plots after ${run + 1} count once it is checked.`);
  say("estimate-words", sentences.join(" "));
}

export function showJob({ state }) {
  const { job, review, hasLearnt, cannotLearn } = state;
  const isRunning = !!job && !job.outcome;
  const isLatest = state.round === state.reviews.length;
  const done = review.checked.filter(Boolean).length;
  const canLearn = !cannotLearn && done > 0;
  byId("actions").hidden = isRunning;
  byId("draw").disabled = isRunning;
  byId("learn").disabled = !canLearn;
  byId("count").disabled = !hasLearnt || !isLatest;
  byId("learn").classList.toggle("suggested", canLearn && !hasLearnt && !review.counted && done >= PLOTS_TO_LEARN);
  byId("count").classList.toggle("suggested", hasLearnt && isLatest);
  byId("job").hidden = !isRunning;
  if (isRunning) {
    say("job-step", `${job.step}… ${job.seconds} s`);
    if (job.share === null) byId("job-progress").removeAttribute("value");
    else byId("job-progress").value = job.share;
  }
  say("outcome", job?.outcome?.message, !!job?.outcome?.is_failure);
  const notes = job?.outcome?.notes ?? [];
  byId("notes").hidden = !notes.length;
  byId("notes").firstChild.textContent = counted(notes.length, "warning");
  fill(byId("notes").lastChild, notes, () => notes.map((note) => element("li", note)));
  say("learn-words", isRunning ? "You can go on checking meanwhile." : advice(state, done, isLatest));
}

function advice({ cannotLearn, hasLearnt, review, reviews }, done, isLatest) {
  if (cannotLearn) return cannotLearn;
  if (!isLatest) return `The scene has been counted since. Its review is ${reviews.at(-1)}.`;
  if (hasLearnt) return "Correct a few more plots and learn again, or count when the points look right.";
  if (review.counted) return "If the count is poor, a model can learn from the plots that you check.";
  if (done < PLOTS_TO_LEARN) return "After about three plots, a model can learn from them and fill in the rest.";
  return "A model learns from the checked plots and fills in the rest, for you to correct.";
}
