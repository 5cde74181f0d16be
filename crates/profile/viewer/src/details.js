// One function: its hot lines, its callers and its callees.

import { breakDown, ranked } from "./costs.js";
import { byId, element, refill } from "./dom.js";
import { costCells, nameCell } from "./table.js";

/** @import { Costs } from "./costs.js" */
/** @import { Profile } from "./data.js" */
/** @import { Selected } from "./selection.js" */
/** @import { Update } from "./state.js" */

const MAX_DETAIL_ROWS = 50;

/**
 * @param {Profile} profile
 * @param {Selected} selected
 * @param {number} fn
 * @param {Update} update
 */
export function showDetails(profile, selected, fn, update) {
  const panel = byId("details", HTMLElement);
  if (fn < 0) return refill(panel);
  const { callers, callees, lines } = breakDown(profile, selected.weights, fn);
  /** @type {(title: string, costs: Float64Array) => HTMLElement} */
  const neighbours = (title, costs) =>
    detailTable(title, ["total"], ranked(costs), (other) => [
      ...costCells(costs[other], selected),
      nameCell(profile, other, update),
    ]);
  const module = profile.modules[profile.moduleOf[fn] ?? -1] ?? "";
  refill(
    panel,
    element("h2", {}, profile.names[fn]),
    element("p", { className: "faint" }, module),
    neighbours("callers", callers),
    neighbours("callees", callees),
    hotLines(profile, selected, lines),
  );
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
