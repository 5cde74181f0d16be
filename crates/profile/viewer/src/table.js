// The sortable table of functions, and the cells that the other tables share.

import { kindColor } from "./colors.js";
import { functionCosts } from "./costs.js";
import { byId, element, refill, swatch } from "./dom.js";
import { formatCost, formatGrowth, formatShare } from "./format.js";
import { isNoise } from "./selection.js";

/** @import { Profile } from "./data.js" */
/** @import { Matches, Selected } from "./selection.js" */
/** @import { State, Update } from "./state.js" */

/**
 * @typedef {object} Column
 * @property {string} name
 * @property {Float64Array} values What it sorts by.
 * @property {(fn: number) => HTMLElement[]} cells
 */

/** More rows would slow every step, and the search finds any function. */
const MAX_ROWS = 100;

/**
 * @param {Profile} profile
 * @param {Selected} selected
 * @returns {Column[]}
 */
export function tableColumns(profile, selected) {
  const measures = /** @type {const} */ (["own", "total"]);
  const costs = functionCosts(profile, selected.weights);
  const plain = measures.map((name) => ({
    name,
    values: costs[name],
    cells: (/** @type {number} */ fn) => costCells(costs[name][fn], selected),
  }));
  if (!selected.sides) return plain;
  const [before, after] = selected.sides.map((weights) => functionCosts(profile, weights));
  const changes = measures.map((name) => ({
    name: `${name} change`,
    values: after[name].map((cost, fn) => cost - before[name][fn]),
    cells: (/** @type {number} */ fn) =>
      changeCells(profile, before[name][fn], after[name][fn], selected),
  }));
  return [...changes, plain[1]];
}

/**
 * @param {Profile} profile
 * @param {Column[]} columns
 * @param {Matches | null} matches
 * @param {State} state
 * @param {Update} update
 */
export function showTable(profile, columns, matches, state, update) {
  const { names } = profile;
  const sortName = state.sort.replace(/^-/, "") || columns[0].name;
  const reversed = state.sort.startsWith("-");
  const sorted = columns.find((column) => column.name === sortName)?.values;
  const second = columns[1].values;
  const functions = [...names.keys()].filter(
    (fn) => (!matches || matches.functions[fn]) && columns.some((column) => column.values[fn]),
  );
  functions.sort((a, b) =>
    sorted
      ? Math.abs(sorted[b]) - Math.abs(sorted[a]) || second[b] - second[a]
      : names[a] < names[b]
        ? -1
        : 1,
  );
  if (reversed) functions.reverse();

  /** @param {string} name */
  const heading = (name) => {
    const onclick = () => update({ sort: name === sortName && !reversed ? `-${name}` : name });
    const isName = name === "function";
    const ariaSort = name === sortName ? (isName === reversed ? "descending" : "ascending") : null;
    const button = element("button", { type: "button", name, onclick }, name);
    return element(
      "th",
      { colSpan: isName ? 1 : 2, className: isName ? "name" : "", ariaSort },
      button,
    );
  };
  const rows = functions.slice(0, MAX_ROWS).map((fn) => {
    const cells = columns.flatMap((column) => column.cells(fn));
    return element("tr", { id: `row${fn}` }, ...cells, nameCell(profile, fn, update));
  });
  const head = element(
    "tr",
    {},
    ...columns.map((column) => heading(column.name)),
    heading("function"),
  );
  const table = element("table", {}, element("thead", {}, head), element("tbody", {}, ...rows));
  // Tab passes the table in one step, and the arrows move within it.
  table.querySelectorAll("td button").forEach((button, row) => {
    if (row) button.setAttribute("tabindex", "-1");
  });
  const more = functions.length - rows.length;
  const rest = element(
    "p",
    { className: "faint", hidden: !more },
    `${more} more; search to find them`,
  );
  refill(byId("functions", HTMLElement), table, rest);
}

/**
 * Marks the chosen function's row. Making the table again would delay every zoom.
 * @param {number} fn
 */
export function markRow(fn) {
  document.querySelector("tr[aria-current]")?.removeAttribute("aria-current");
  document.getElementById(`row${fn}`)?.setAttribute("aria-current", "true");
}

/**
 * @param {number} cost
 * @param {Selected} selected
 */
export function costCells(cost, { metric, total }) {
  const share = element("td", { className: "share" }, formatShare(cost, total));
  share.style.setProperty("--share", formatShare(Math.abs(cost), total));
  return [element("td", {}, formatCost(cost, metric)), share];
}

/**
 * @param {Profile} profile
 * @param {number} before
 * @param {number} after
 * @param {Selected} selected
 */
function changeCells(profile, before, after, { metric }) {
  const noise = isNoise(profile, before, after);
  const className = noise || before === after ? "faint" : after > before ? "bad" : "good";
  const delta = `${noise ? "~" : ""}${after > before ? "+" : ""}${formatCost(after - before, metric)}`;
  const title = noise ? "within sampling noise" : "";
  return [delta, formatGrowth(before, after)].map((text) =>
    element("td", { className, title }, text),
  );
}

/**
 * @param {Profile} profile
 * @param {number} fn
 * @param {Update} update
 */
export function nameCell({ names, outlines, kinds }, fn, update) {
  const onclick = () => update({ fn: names[fn] }, true);
  const button = element("button", { type: "button", name: `fn${fn}`, title: names[fn], onclick });
  button.append(swatch(kindColor(kinds[fn])), outlines[fn] ?? names[fn]);
  return element("td", { className: "name" }, button);
}
