// The sortable table of functions, and the cells that the other tables share.

import { kindColor } from "./colors.js";
import { functionCosts } from "./costs.js";
import { byId, element, refill, swatch } from "./dom.js";
import { formatCost, formatGrowth, formatShare } from "./format.js";
import { isNoise } from "./selection.js";

/** @import { Costs } from "./costs.js" */
/** @import { Profile } from "./data.js" */
/** @import { Matches } from "./search.js" */
/** @import { Selected } from "./selection.js" */
/** @import { Update } from "./state.js" */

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
 * @returns {Costs[]} Those of the chosen metric and, in a comparison, those before and after.
 */
export function tableCosts(profile, { weights, sides }) {
  return [weights, ...(sides ?? [])].map((values) => functionCosts(profile, values));
}

/**
 * @param {Profile} profile
 * @param {Selected} selected
 * @param {Costs[]} costs From {@link tableCosts}.
 * @returns {Column[]}
 */
export function tableColumns(profile, selected, [costs, before, after]) {
  const measures = /** @type {const} */ (["own", "total"]);
  const plain = measures.map((name) => ({
    name,
    values: costs[name],
    cells: (/** @type {number} */ fn) => costCells(costs[name][fn], selected),
  }));
  if (!selected.sides) return plain;
  const changes = measures.map((name) => ({
    name: `${name} change`,
    values: after[name].map((cost, fn) => cost - before[name][fn]),
    cells: (/** @type {number} */ fn) =>
      changeCells(
        profile,
        selected,
        [before[name][fn], after[name][fn]],
        [before.total[fn], after.total[fn]],
      ),
  }));
  return [...changes, plain[1]];
}

/**
 * The functions that are in view and match the search, in the order that `sort` gives.
 * @param {Profile} profile
 * @param {Column[]} columns
 * @param {Matches | null} matches
 * @param {string} sort
 */
export function tableRows({ names }, columns, matches, sort) {
  const [first, second] = columns.map((column) => column.values);
  const values = columns.find((column) => column.name === sort.replace(/^-/, ""))?.values;
  /** @type {(a: number, b: number) => number} */
  const compare = (a, b) => {
    if (values) return values[b] - values[a] || second[b] - second[a];
    if (sort) return names[a] < names[b] ? -1 : 1;
    return Math.abs(first[b]) - Math.abs(first[a]) || Math.abs(second[b]) - Math.abs(second[a]);
  };
  const functions = [...names.keys()].filter(
    (fn) => (!matches || matches.functions[fn]) && columns.some((column) => column.values[fn]),
  );
  functions.sort(compare);
  return sort.startsWith("-") ? functions.reverse() : functions;
}

/**
 * @param {Profile} profile
 * @param {Column[]} columns
 * @param {number[]} functions From {@link tableRows}.
 * @param {string} sort
 * @param {Update} update
 */
export function showTable(profile, columns, functions, sort, update) {
  const sortName = sort.replace(/^-/, "") || columns[0].name;
  const reversed = sort.startsWith("-");
  const isBySize = !sort && columns[0].values.some((value) => value < 0);

  /** @param {string} name */
  const heading = (name) => {
    const onclick = () => update({ sort: name === sortName && !reversed ? `-${name}` : name });
    const isName = name === "function";
    const direction = isBySize ? "other" : isName === reversed ? "descending" : "ascending";
    const ariaSort = name === sortName ? direction : null;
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
 * Scrolls the table, but not the page, as little as it takes to show a function's row.
 * @param {number} fn
 */
export function revealRow(fn) {
  const panel = byId("functions", HTMLElement);
  const row = document.getElementById(`row${fn}`);
  if (!row) return;
  const heading = panel.querySelector("thead")?.offsetHeight ?? 0;
  const least = row.offsetTop + row.offsetHeight - panel.clientHeight;
  panel.scrollTop = Math.min(row.offsetTop - heading, Math.max(panel.scrollTop, least));
}

/**
 * @param {number} cost
 * @param {Selected} selected
 */
export function costCells(cost, { metric, size }) {
  const share = element("td", { className: "share" }, formatShare(cost, size));
  share.style.setProperty("--share", formatShare(Math.abs(cost), size));
  return [element("td", {}, formatCost(cost, metric)), share];
}

/**
 * @param {Profile} profile
 * @param {Selected} selected
 * @param {number[]} cost Before and after.
 * @param {number[]} whole The function's total cost on each side, which says if it is new or gone.
 */
export function changeCells(profile, { metric }, [before, after], whole) {
  const noise = isNoise(profile, before, after);
  const className = noise || before === after ? "faint" : after > before ? "bad" : "good";
  const delta = `${noise ? "~" : ""}${after > before ? "+" : ""}${formatCost(after - before, metric)}`;
  const title = noise ? "within sampling noise" : "";
  return [delta, formatGrowth(before, after, whole)].map((text) =>
    element("td", { className, title }, text),
  );
}

/**
 * @param {Profile} profile
 * @param {number} fn
 * @param {Update} update
 */
export function nameCell({ names, outlines, kinds, estimated }, fn, update) {
  // The first click of a double one may have put another row under the pointer.
  const onclick = (/** @type {MouseEvent} */ event) =>
    event.detail < 2 && update({ fn: names[fn] });
  const button = element("button", { type: "button", name: `fn${fn}`, title: names[fn], onclick });
  button.append(swatch(kindColor(kinds[fn])));
  if (estimated.includes(fn))
    button.append(element("span", { title: "an estimate from a call graph" }, "≈ "));
  button.append(outlines[fn] ?? names[fn]);
  return element("td", { className: "name" }, button);
}
