// One function: its cost, its hot lines, its callers and its callees.

import { breakDown, ranked } from "./costs.js";
import { byId, element, refill } from "./dom.js";
import { describeCost } from "./selection.js";
import { changeCells, costCells, nameCell } from "./table.js";

/** @import { Costs } from "./costs.js" */
/** @import { Profile } from "./data.js" */
/** @import { Selected } from "./selection.js" */
/** @import { Update } from "./state.js" */

const MAX_DETAIL_ROWS = 50;

/**
 * @param {Profile} profile
 * @param {Selected} selected
 * @param {Costs[]} costs From `tableCosts`.
 * @param {number} fn
 * @param {Update} update
 */
export function showDetails(profile, selected, costs, fn, update) {
  const panel = byId("details", HTMLElement);
  if (fn < 0) return refill(panel);
  const all = [selected.weights, ...(selected.sides ?? [])];
  const [chosen, before, after] = all.map((weights) => breakDown(profile, weights, fn));
  /** @param {"callers" | "callees"} title */
  const neighbours = (title) => {
    /** @param {number} other */
    const plain = (other) => [
      ...costCells(chosen[title][other], selected),
      nameCell(profile, other, update),
    ];
    if (!selected.sides) return detailTable(title, ["total"], ranked(chosen[title]), plain);
    const [from, to] = [before[title], after[title]];
    const changed = ranked(to.map((cost, other) => cost - from[other]));
    const same = ranked(to).filter((other) => to[other] === from[other]);
    return detailTable(title, ["change", "total"], [...changed, ...same], (other) => {
      const whole = costs.slice(1).map((side) => side.total[other]);
      return [...changeCells(profile, selected, [from[other], to[other]], whole), ...plain(other)];
    });
  };
  const module = profile.modules[profile.moduleOf[fn] ?? -1] ?? "";
  refill(
    panel,
    element("h2", {}, profile.names[fn]),
    element("p", { className: "faint", hidden: !module }, module),
    summary(profile, selected, costs, fn),
    neighbours("callers"),
    neighbours("callees"),
    hotLines(profile, selected, chosen.lines),
  );
}

/**
 * The function's own and total cost, or how each has changed.
 * @param {Profile} profile
 * @param {Selected} selected
 * @param {Costs[]} costs
 * @param {number} fn
 */
function summary(profile, selected, [chosen, ...sides], fn) {
  const whole = sides.map((side) => side.total[fn]);
  const items = /** @type {const} */ (["own", "total"]).map((name) => {
    const cost = sides.length ? sides.map((side) => side[name][fn]) : [chosen[name][fn]];
    return element("li", {}, `${name} ${describeCost(profile, selected, cost, whole)}`);
  });
  return element("ul", { id: "summary" }, ...items);
}

/**
 * @param {Profile} profile
 * @param {Selected} selected
 * @param {Costs} lines
 */
function hotLines({ places, files }, selected, { own, total }) {
  const known = ranked(total).filter((place) => files[places[place][1]]);
  return detailTable("lines", ["own", "total"], known, (place) => {
    const [, file, line] = places[place];
    const path = files[file];
    const folderEnd = path.lastIndexOf("/") + 1;
    const name = `${path.slice(folderEnd)}${line ? `:${line}` : ""} `;
    const folder = element("span", { className: "faint" }, path.slice(0, folderEnd));
    const cell = element("td", { className: "name", title: path }, name, folder);
    return [...costCells(own[place], selected), ...costCells(total[place], selected), cell];
  });
}

/**
 * @param {string} title
 * @param {string[]} costNames
 * @param {number[]} entries
 * @param {(entry: number) => HTMLElement[]} cells
 */
function detailTable(title, costNames, entries, cells) {
  const shown = entries.slice(0, MAX_DETAIL_ROWS);
  const cut = shown.length < entries.length ? ` (${shown.length} of ${entries.length})` : "";
  const headings = costNames.map((name) => element("th", { colSpan: 2 }, name));
  const head = element("tr", {}, ...headings, element("th", { className: "name" }, title + cut));
  const body = element("tbody", {}, ...shown.map((entry) => element("tr", {}, ...cells(entry))));
  return element("table", { id: title, hidden: !shown.length }, element("thead", {}, head), body);
}
