// The page's state, and what each click and key does to it.
// An edit shows at once and goes to the outbox. The file has the last word: it is read every second.

import { PlotCanvas } from "./canvas.js";
import * as panels from "./panels.js";
import { Unreachable, get, getPicture, post } from "./requests.js";
import { Outbox } from "./saving.js";

const { byId, notify } = panels;
const POLL_MS = 1000;
const PLOTS_AHEAD = 2; // Loaded before they are asked for.
const KEPT_PLOTS = 6; // Each holds a decoded picture.
const SLOW_MS = 150; // A shorter wait needs no word.
const ZOOM_STEP = 1.5;

const page = {
  state: null, // As the program last gave it, with the ticks that were made since.
  plotNumber: 1,
  plot: null,
  className: null,
  estimate: null,
  arePointsHidden: false,
  failure: null, // Why the state cannot be read.
  get canUndo() {
    return undos.length > 0;
  },
};
let undos = [];
let redos = [];
let refreshes = 0;
let wantedRound = parseInt(location.hash.slice(1)); // With none, the latest.
let mapKey = null;
const loadedPlots = new Map();
let loadedRevision = null; // Of the file, when it last held just what those plots show.
let estimateRevision = null;

const outbox = new Outbox(({ conflicts, revisions }) => {
  for (const [before, after] of revisions) loadedRevision = before === loadedRevision ? after : null;
  for (const { round, plot, message } of conflicts) {
    const isElsewhere = (edit) => edit.plot !== plot;
    [undos, redos] = [undos.filter(isElsewhere), redos.filter(isElsewhere)];
    loadedRevision = null;
    if (round === page.state?.round && plot !== page.plotNumber) goTo(plot);
    notify(message, true);
  }
  render();
  if (conflicts.length) refresh();
});

const canvas = new PlotCanvas(byId("plot"), {
  add: (x, y) => change([{ after: [x, y, page.className] }]),
  remove: (point) => change([{ before: point }]),
  move: (point, x, y) => change([{ before: point, after: [x, y, point[2]] }]),
  outside: () => notify("Only objects whose middle is inside the frame belong to this plot."),
  hiddenClick: () => hidePoints(false),
});

function render() {
  panels.showSaving(outbox.edits.length, outbox.failure ?? page.failure);
  if (!page.state) return;
  const { classes, checked } = page.state.review;
  if (!classes.some(({ name }) => name === page.className)) page.className = classes[0].name;
  if (page.plot) page.plot.isChecked = checked[page.plotNumber - 1];
  canvas.colours = new Map(classes.map(({ name, colour }) => [name, colour]));
  canvas.arePointsHidden = page.arePointsHidden;
  canvas.show(page.plot);
  panels.showPlot(page);
  panels.showClasses(page, chooseClass);
  panels.showProgress(page);
  panels.showEstimate(page);
  panels.showJob(page);
}

// Reading

const plotAddress = (number) => `rounds/${page.state.round}/plots/${number}`;

async function fetchPlot(address, earlier) {
  const fetchPicture = () => getPicture(`${address}/picture`);
  const [plot, picture] = await Promise.all([get(address), earlier?.picture ?? fetchPicture()]);
  const wasMoved = earlier && String(earlier.window) !== String(plot.window);
  return { ...plot, key: address, picture: wasMoved ? await fetchPicture() : picture };
}

function loadPlot(number) {
  const address = plotAddress(number);
  const isBeingSaved = outbox.edits.some((edit) => edit.plot === number);
  const fetchSaved = () => (isBeingSaved ? outbox.saved().then(() => fetchPlot(address)) : fetchPlot(address));
  const loading = loadedPlots.get(address) ?? fetchSaved();
  loading.catch(() => loadedPlots.delete(address));
  loadedPlots.delete(address); // The most recently used comes last.
  loadedPlots.set(address, loading);
  if (loadedPlots.size > KEPT_PLOTS) loadedPlots.delete(loadedPlots.keys().next().value);
  return loading;
}

/** The plots that are not checked, in the order in which Enter reaches them. */
function plotsToCome() {
  const open = page.state.review.checked.flatMap((isChecked, index) => (isChecked ? [] : [index + 1]));
  return [...open.filter((own) => own > page.plotNumber), ...open.filter((own) => own < page.plotNumber)];
}

async function goTo(number) {
  if (number < 1 || number > page.state.review.checked.length) return;
  const address = plotAddress(number);
  const isWanted = () => address === plotAddress(page.plotNumber);
  Object.assign(page, { plotNumber: number, plot: null, arePointsHidden: false });
  history.replaceState(null, "", `#${page.state.round}/${number}`);
  const slow = setTimeout(() => {
    if (isWanted()) panels.showPlaceholder("Reading the imagery…");
    render();
  }, SLOW_MS);
  try {
    const plot = await loadPlot(number);
    if (!isWanted()) return;
    page.plot = plot;
    panels.showPlaceholder(null);
    for (const ahead of plotsToCome().slice(0, PLOTS_AHEAD)) loadPlot(ahead);
  } catch (error) {
    if (isWanted()) panels.showPlaceholder(error instanceof Unreachable ? null : error.message, true);
  } finally {
    clearTimeout(slow);
    render();
  }
}

/** Take up what the file holds now. An answer that an edit has overtaken is dropped. */
async function refresh(otherRound) {
  await outbox.saved();
  wantedRound = otherRound ?? wantedRound;
  const [turn, serial] = [++refreshes, outbox.serial];
  const isCurrent = () => turn === refreshes && serial === outbox.serial;
  try {
    const state = await get(wantedRound ? `state?round=${wantedRound}` : "state");
    page.failure = null;
    if (!isCurrent()) return;
    const before = page.state;
    if (state.round !== before?.round) openRound(state);
    else if (state.revision !== loadedRevision && !(await rereadPlots(isCurrent))) return;
    loadedRevision = state.revision;
    page.state = state;
    render();
    if (before && state.reviews.length > before.reviews.length) {
      notify("The scene is counted. These are fresh plots, for checking that count.");
      return await refresh(state.reviews.length);
    }
    await refreshMap();
    if (state.revision !== estimateRevision) await refreshEstimate();
  } catch (error) {
    page.failure = error;
  }
  render();
}

function openRound(state) {
  const [round, plot] = location.hash.slice(1).split("/").map(Number);
  const isReload = !page.state && round === state.round && plot <= state.review.checked.length;
  wantedRound = state.round;
  Object.assign(page, { state, estimate: null });
  [undos, redos] = [[], []];
  estimateRevision = null;
  loadedPlots.clear();
  goTo(isReload && plot ? plot : state.review.checked.indexOf(false) + 1 || 1);
}

/** Whether the plots that are loaded could be brought up to date. */
async function rereadPlots(isCurrent) {
  const reread = async ([address, loading]) => {
    const plot = await loading;
    return [plot, await fetchPlot(address, plot)];
  };
  const results = await Promise.allSettled([...loadedPlots].map(reread));
  if (!isCurrent()) return false;
  for (const { value } of results) if (value) Object.assign(...value);
  if (!page.plot) goTo(page.plotNumber);
  return true;
}

async function refreshMap() {
  const { round, review } = page.state;
  const key = `${round}/${review.checked.length}`;
  if (key === mapKey) return;
  panels.drawMap(await get(`rounds/${round}/map`), `rounds/${round}/map/picture?plots=${review.checked.length}`, goTo);
  mapKey = key;
}

async function refreshEstimate() {
  const { round, review, revision } = page.state;
  const isDue = panels.unbrokenRun(review) >= review.fewestPlots;
  const estimate = isDue ? await get(`rounds/${round}/estimate`) : null;
  if (round === page.state.round) [page.estimate, estimateRevision] = [estimate, revision];
}

async function poll() {
  await refresh();
  setTimeout(poll, POLL_MS);
}

// Editing

const canEdit = () => page.plot && !outbox.failure && !page.failure;
const isSame = (a, b) => b && a[2] === b[2] && Math.hypot(a[0] - b[0], a[1] - b[1]) < 0.5;

/** `edit` is of the plot that is shown. It has `changes`, or sets `checked`. */
function perform(edit) {
  const { plot, state } = page;
  for (const { before, after } of edit.changes ?? []) {
    plot.points = plot.points.filter((point) => !isSame(point, before) && !isSame(point, after));
    if (after) plot.points.push(after);
    plot.isAsGiven = false;
  }
  if ("checked" in edit) state.review.checked[edit.plot - 1] = edit.checked;
  estimateRevision = null;
  outbox.add({ ...edit, round: state.round, seen: edit.checked ? [...plot.points] : [] });
  page.arePointsHidden = false;
  notify(null);
  render();
}

function act(action) {
  if (!canEdit()) return;
  const edit = { ...action, plot: page.plotNumber };
  undos.push(edit);
  redos = [];
  perform(edit);
}

function change(changes) {
  if (changes.length) act({ changes });
}

function inverse({ plot, changes, checked }) {
  if (!changes) return { plot, checked: !checked };
  return { plot, changes: changes.map(({ before, after }) => ({ before: after, after: before })) };
}

/** Reverse the last edit of `from`, on its own plot. Reversing an undo is a redo. */
async function reverse(from, to) {
  const last = from.at(-1);
  if (!last) return;
  if (last.plot !== page.plotNumber) await goTo(last.plot);
  if (!canEdit() || last !== from.at(-1) || last.plot !== page.plotNumber) return;
  to.push(inverse(from.pop()));
  perform(to.at(-1));
}

function finishPlot() {
  if (!canEdit()) return;
  if (!page.plot.isChecked) act({ checked: true });
  const [next] = plotsToCome();
  if (next) goTo(next);
  refresh();
}

function chooseClass(name) {
  page.className = name;
  render();
}

/** With the mouse on a point, the key also gives that point the class. */
function pressClassKey(index) {
  const name = page.state.review.classes[index]?.name;
  const point = canvas.hovered();
  if (name === undefined) return;
  chooseClass(name);
  if (point && point[2] !== name && !isSame(point, undos.at(-1)?.changes?.[0].after)) {
    change([{ before: point, after: [point[0], point[1], name] }]);
  }
}

function hidePoints(areHidden) {
  page.arePointsHidden = areHidden;
  render();
}

async function command(address, value) {
  await outbox.saved();
  try {
    await post(address, value);
  } catch (error) {
    if (!(error instanceof Unreachable)) notify(error.message, true);
  }
  await refresh();
}

const startJob = (kind) => command(`rounds/${page.state.round}/job`, { kind });

async function nameClass(input) {
  const name = input.value.trim();
  input.value = "";
  input.blur();
  if (!name) return;
  await command(`rounds/${page.state.round}/classes`, { name });
  chooseClass(name);
}

// Buttons and keys

const actions = {
  done: finishPlot,
  uncheck: () => act({ checked: false }),
  previous: () => goTo(page.plotNumber - 1),
  next: () => goTo(page.plotNumber + 1),
  undo: () => reverse(undos, redos),
  fit: () => canvas.fit(),
  "zoom-in": () => canvas.zoomBy(ZOOM_STEP),
  "zoom-out": () => canvas.zoomBy(1 / ZOOM_STEP),
  learn: () => startJob("learn"),
  count: () => startJob("count"),
  draw: () => startJob("draw"),
  cancel: () => command("cancel"),
};
const redo = () => reverse(redos, undos);
const keys = {
  enter: actions.done,
  arrowleft: actions.previous,
  arrowright: actions.next,
  z: actions.undo,
  y: redo,
  x: () => change(page.plot?.points.map((before) => ({ before })) ?? []),
  h: () => hidePoints(!page.arePointsHidden),
  f: actions.fit,
  "+": actions["zoom-in"],
  "=": actions["zoom-in"],
  "-": actions["zoom-out"],
};
for (let digit = 1; digit <= 9; digit++) keys[digit] = () => pressClassKey(digit - 1);

for (const [id, action] of Object.entries(actions)) byId(id).onclick = () => page.state && action();
byId("new-class").onchange = (event) => nameClass(event.target);
byId("reviews").onchange = (event) => {
  event.target.blur();
  refresh(Number(event.target.value));
};

// After the mouse has pressed a button, Enter is for the plot again.
addEventListener("click", (event) => {
  if (event.detail) event.target.closest("button")?.blur();
});

addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  const isForControl = event.target.matches(key === "enter" ? "input, select, button, summary" : "input, select");
  const isForBrowser = event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z" && key !== "y");
  if (!page.state || !Object.hasOwn(keys, key) || isForControl || isForBrowser) return;
  event.preventDefault();
  // A key that is held down must not tick plots that nobody has looked at.
  if (event.repeat && (key === "enter" || key === "h")) return;
  if (key === "z" && event.shiftKey) redo();
  else keys[key]();
});

poll();
