// Joins the parts: the state changes, and whatever depends on it is computed and drawn again.

import { isDark, setKinds } from "./colors.js";
import { loadProfile } from "./data.js";
import { showDetails } from "./details.js";
import { byId, element, walkRowsWithArrows } from "./dom.js";
import { Flame } from "./flame.js";
import { showFacts, showLegend, showMatched } from "./header.js";
import { makeFilters } from "./menus.js";
import { findMatches } from "./search.js";
import { select } from "./selection.js";
import { INITIAL_STATE, readState, writeState } from "./state.js";
import { markRow, revealRow, showTable, tableColumns, tableCosts, tableRows } from "./table.js";
import { Timeline } from "./timeline.js";
import { CallTree } from "./tree.js";

/** @import { Profile } from "./data.js" */
/** @import { State, Update } from "./state.js" */

const PREFERS_DARK = matchMedia("(prefers-color-scheme: dark)");

/**
 * Returns a function that computes only when its inputs differ from the last time.
 * @returns {<T>(inputs: unknown[], compute: () => T, key: string) => T}
 */
function makeMemory() {
  const known = new Map();
  return (inputs, compute, key) => {
    const last = known.get(key);
    if (!last || inputs.some((input, index) => input !== last.inputs[index])) {
      known.set(key, { inputs, result: compute() });
    }
    return known.get(key).result;
  };
}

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
  const { bucket, end } = profile;
  const timeline = bucket && end ? new Timeline(profile, bucket, end, update) : null;
  /** @type {Flame | undefined} */
  let flame;

  function render() {
    const { metric, labels, time, invert, search, sort } = state;
    const theme = state.theme || (PREFERS_DARK.matches ? "dark" : "light");
    document.documentElement.dataset.theme = theme;
    const selected = remember([metric, labels, time], () => select(profile, state), "selected");
    const matches = remember([search], () => findMatches(profile, search), "matches");
    const tree = remember(
      [selected, invert],
      () => new CallTree(profile, selected, Boolean(invert)),
      "tree",
    );
    const costs = remember([selected], () => tableCosts(profile, selected), "costs");
    const columns = remember([costs], () => tableColumns(profile, selected, costs), "columns");
    const rows = remember(
      [columns, matches, sort],
      () => tableRows(profile, columns, matches, sort),
      "rows",
    );
    const hottest = remember(
      [columns, matches],
      () => (sort ? tableRows(profile, columns, matches, "") : rows)[0] ?? -1,
      "hottest",
    );
    // The choice stays in the state, and comes back with the samples that the filters have hidden.
    const named = profile.names.indexOf(state.fn);
    const fn = costs.some(({ own, total }) => own[named] || total[named]) ? named : -1;
    const detailed = fn < 0 ? hottest : fn;

    setFilters(state, selected);
    byId("search", HTMLInputElement).value = search;
    byId("invert", HTMLElement).ariaPressed = String(Boolean(invert));
    byId("remark", HTMLElement).textContent = timeline?.remark(time) ?? "";
    remember([selected, matches], () => showMatched(selected, matches), "matched");
    remember([selected], () => showFacts(profile, selected), "facts");
    remember([selected.signed, theme], () => showLegend(profile, selected), "legend");
    remember([rows, theme], () => showTable(profile, columns, rows, sort, update), "table");
    remember([rows], () => byId("functions", HTMLElement).scrollTo(0, 0), "table's top");
    markRow(fn);
    remember([fn], () => revealRow(fn), "row");
    remember(
      [costs, detailed, theme],
      () => showDetails(profile, selected, costs, detailed, update),
      "details",
    );
    remember([costs, detailed], () => byId("details", HTMLElement).scrollTo(0, 0), "details' top");
    remember(
      [selected, matches, theme, innerWidth],
      () => timeline?.show(state, selected, matches),
      "timeline",
    );
    flame ??= new Flame(tree, update);
    flame.show(tree, state.zoom, fn, matches);
  }

  bindControls(() => state, update);
  addEventListener("popstate", () => {
    [state, lastGesture] = [readState(), undefined];
    render();
  });
  addEventListener("resize", render);
  PREFERS_DARK.addEventListener("change", render);
  render();
}

/**
 * @param {() => State} current
 * @param {Update} update
 */
function bindControls(current, update) {
  const search = byId("search", HTMLInputElement);
  const graph = byId("flame", HTMLElement);
  /** @type {[key: string, button: string | null, action: () => void][]} */
  const commands = [
    ["i", "invert", () => update({ invert: current().invert ? "" : "1", zoom: "" })],
    ["r", "reset", () => update({ ...INITIAL_STATE, theme: current().theme })],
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
