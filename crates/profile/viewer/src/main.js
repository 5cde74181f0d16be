// Joins the parts: the state changes, and whatever depends on it is computed and drawn again.

import { hottestOf, showCode, sourceCosts } from "./code.js";
import { isDark, setKinds } from "./colors.js";
import { breakDown } from "./costs.js";
import { loadProfile } from "./data.js";
import { showDetails } from "./details.js";
import { byId, element, walkRowsWithArrows } from "./dom.js";
import { Flame } from "./flame.js";
import { ALL_FRAMES, NO_INTERPRETER, shownFrames, withFrames } from "./frames.js";
import { showFacts, showLegend, showMatched } from "./header.js";
import { makeFilters, makeFrameMenu } from "./menus.js";
import { findMatches } from "./search.js";
import { select } from "./selection.js";
import { INITIAL_STATE, makeMemory, readState, writeState } from "./state.js";
import { markRow, revealRow, showTable, tableColumns, tableCosts, tableRows } from "./table.js";
import { TimeViews } from "./time.js";
import { CallTree } from "./tree.js";

/** @import { Profile } from "./data.js" */
/** @import { Update } from "./state.js" */

const PREFERS_DARK = matchMedia("(prefers-color-scheme: dark)");

/** @param {Profile} profile */
function startViewer(profile) {
  let state = readState();
  /** What made the latest step in the history. @type {unknown} */
  let lastGesture;
  /** @type {Update} */
  const update = (changes, gesture) => {
    state = { ...state, ...changes };
    if (writeState(state, !gesture || gesture !== lastGesture)) lastGesture = gesture;
    render();
  };
  const remember = makeMemory();
  const setFilters = makeFilters(profile, update);
  const setFrameMenu = makeFrameMenu(profile, update);
  const { bucket, end } = profile;
  const time = bucket && end ? new TimeViews(profile, { bucket, end }, () => state, update) : null;
  /** @type {Flame | undefined} */
  let flame;
  /** The function that the details show. */
  let detailed = -1;

  function render() {
    const { metric, labels, invert, search, sort, lineSort, root } = state;
    const theme = state.theme || (PREFERS_DARK.matches ? "dark" : "light");
    document.documentElement.dataset.theme = theme;
    const show = shownFrames(profile, state);
    const view = remember([show, root], () => withFrames(profile, show, root), "view");
    const selected = remember(
      [view, metric, labels, state.time],
      () => select(view, state),
      "selected",
    );
    const matches = remember([view, search], () => findMatches(view, search), "matches");
    const tree = remember(
      [selected, invert],
      () => new CallTree(view, selected, Boolean(invert)),
      "tree",
    );
    const costs = remember([selected], () => tableCosts(view, selected), "costs");
    const columns = remember([costs], () => tableColumns(view, selected, costs), "columns");
    const rows = remember(
      [columns, matches, sort],
      () => tableRows(view, columns, matches, sort),
      "rows",
    );
    const hasCode = Boolean(profile.listings) && state.code !== "0";
    const inSource = remember(
      [selected, hasCode],
      () => (hasCode ? sourceCosts(view, selected) : new Float64Array()),
      "source costs",
    );
    const hottest = remember(
      [columns, matches, inSource],
      () =>
        (matches ? undefined : hottestOf(view, inSource, ([owner]) => owner)) ??
        (sort ? tableRows(view, columns, matches, "") : rows)[0] ??
        -1,
      "hottest",
    );
    // The choice stays in the state, and comes back with the samples that the filters have hidden.
    const named = view.names.indexOf(state.fn);
    const fn = costs.some(({ own, total }) => own[named] || total[named]) ? named : -1;
    detailed = fn < 0 ? hottest : fn;
    const chosen = remember(
      [selected, detailed],
      () => breakDown(view, selected.weights, detailed),
      "chosen",
    );

    setFilters(state, selected);
    setFrameMenu(show, root);
    byId("search", HTMLInputElement).value = search;
    byId("invert", HTMLElement).ariaPressed = String(Boolean(invert));
    byId("show-code", HTMLElement).ariaPressed = String(hasCode);
    byId("code", HTMLElement).hidden = !hasCode;
    remember([selected, matches], () => showMatched(selected, matches), "matched");
    remember([selected], () => showFacts(view, selected), "facts");
    remember([selected.signed, theme], () => showLegend(profile, selected), "legend");
    time?.show(state, { view, selected, matches, theme }, remember);
    remember([rows, theme], () => showTable(view, columns, rows, sort, update), "table");
    remember([rows], () => byId("functions", HTMLElement).scrollTo(0, 0), "table's top");
    markRow(fn);
    remember([fn], () => revealRow(fn), "row");
    remember(
      [chosen, lineSort, theme],
      () => showDetails(view, selected, costs, { fn: detailed, chosen, lineSort }, update),
      "details",
    );
    remember([chosen], () => byId("details", HTMLElement).scrollTo(0, 0), "details' top");
    remember(
      [chosen, hasCode],
      () => hasCode && showCode(view, selected, detailed, chosen, inSource),
      "code",
    );
    flame ??= new Flame(tree, update);
    flame.show(tree, state.zoom, fn, matches);
  }

  const toggleInterpreter = () => {
    const isAll = shownFrames(profile, state) === ALL_FRAMES;
    update({ show: isAll && profile.interpreter.length ? NO_INTERPRETER : ALL_FRAMES, zoom: "" });
  };
  const toggleRoot = () =>
    update({ root: state.root ? "" : (profile.names[detailed] ?? ""), zoom: "" });
  byId("show-code", HTMLElement).hidden = !profile.listings;
  bindControls(update, [
    ["i", "invert", () => update({ invert: state.invert ? "" : "1", zoom: "" })],
    ["n", null, toggleInterpreter],
    ["o", "root", toggleRoot],
    ["p", "show-threads", () => update({ threads: time?.showsThreads(state) ? "0" : "1" })],
    [
      "h",
      "show-heat",
      () => update({ heat: state.heat ? "" : String(time?.heatMap.usualLength ?? "") }),
    ],
    ["s", "show-code", () => update({ code: state.code ? "" : "0" })],
    ["r", "reset", () => update({ ...INITIAL_STATE, theme: state.theme })],
  ]);
  addEventListener("popstate", () => {
    [state, lastGesture] = [readState(), undefined];
    render();
  });
  addEventListener("resize", render);
  PREFERS_DARK.addEventListener("change", render);
  render();
}

/** @typedef {[key: string, button: string | null, action: () => void]} Command */

/**
 * @param {Update} update
 * @param {Command[]} viewCommands
 */
function bindControls(update, viewCommands) {
  const search = byId("search", HTMLInputElement);
  const graph = byId("flame", HTMLElement);
  /** @type {Command[]} */
  const commands = [
    ...viewCommands,
    ["t", "theme", () => update({ theme: isDark() ? "light" : "dark" })],
    ["?", "keys", () => byId("help", HTMLDialogElement).showModal()],
    ["/", null, () => search.select()],
    ["f", null, () => graph.focus()],
  ];
  for (const [, button, action] of commands) {
    if (button) byId(button, HTMLElement).addEventListener("click", action);
  }
  addEventListener("keydown", (event) => {
    const isTyping =
      event.target instanceof HTMLInputElement || event.target instanceof HTMLSelectElement;
    const command = commands.find(([key]) => key === event.key);
    if (isTyping || !command || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    command[2]();
  });
  // What is typed between entering the box and leaving it is one search.
  let typing = {};
  search.addEventListener("blur", () => {
    typing = {};
  });
  search.addEventListener("input", () => update({ search: search.value, fn: "" }, typing));
  search.addEventListener("keydown", ({ key }) => {
    if (key === "Escape") update({ search: "" });
    if (key === "Enter" || key === "Escape") graph.focus();
  });
  for (const id of ["functions", "details"]) walkRowsWithArrows(byId(id, HTMLElement));
}

try {
  const profile = await loadProfile(byId("data", HTMLScriptElement).text);
  setKinds(profile.palette);
  document.title = profile.title ? `${profile.title} · unspool` : "unspool";
  Object.assign(byId("title", HTMLElement), { textContent: profile.title, title: profile.title });
  byId("notes", HTMLElement).append(...profile.notes.map((note) => element("li", {}, note)));
  startViewer(profile);
  // The tests wait for this, and the benchmark reads it.
  document.body.dataset.ready = String(Math.round(performance.now()));
} catch (error) {
  byId("facts", HTMLElement).append(
    element("li", { className: "bad" }, `This page cannot be shown: ${error}`),
  );
  throw error;
}
