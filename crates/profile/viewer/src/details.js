// One function: its cost, its hot lines, its callers and its callees.

import { breakDown, ranked } from "./costs.js";
import { byId, element, refill } from "./dom.js";
import { describeCost } from "./selection.js";
import { changeCells, costCells, nameCell } from "./table.js";

/** @import { Breakdown, Costs } from "./costs.js" */
/** @import { Profile } from "./data.js" */
/** @import { Selected } from "./selection.js" */
/** @import { Update } from "./state.js" */

const MAX_DETAIL_ROWS = 50;
const HOW_TO_GET_SOURCE =
  "This page holds no source. `unspool report PROFILE --with-source -o PAGE.html` makes one that does.";

/**
 * @param {Profile} profile
 * @param {Selected} selected
 * @param {Costs[]} costs From `tableCosts`.
 * @param {{fn: number, chosen: Breakdown, lineSort: string}} subject
 * @param {Update} update
 */
export function showDetails(profile, selected, costs, { fn, chosen, lineSort }, update) {
  const panel = byId("details", HTMLElement);
  if (fn < 0) return refill(panel);
  const [before, after] = (selected.sides ?? []).map((side) => breakDown(profile, side, fn));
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
  const lines = hotLines(profile, selected, chosen, lineSort, update);
  const lacksSource = !profile.listings && !profile.diff && !lines.hidden;
  refill(
    panel,
    element("h2", {}, profile.names[fn]),
    element("p", { className: "faint", hidden: !module }, module),
    summary(profile, selected, costs, fn),
    lines,
    element("p", { id: "no-source", className: "faint", hidden: !lacksSource }, HOW_TO_GET_SOURCE),
    neighbours("callers"),
    neighbours("callees"),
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
 * The function's lines, by their own cost unless `sort` says otherwise.
 * @param {Profile} profile
 * @param {Selected} selected
 * @param {Breakdown} breakdown
 * @param {string} sort
 * @param {Update} update
 */
function hotLines({ files }, selected, { lines, lineCosts: { own, total } }, sort, update) {
  const [column, reversed] = [sort.replace(/^-/, "") || "own", sort.startsWith("-")];
  // The sort is stable, so the total decides between equals.
  const known = ranked(total).filter((index) => files[lines[index].file]);
  if (column === "own") known.sort((a, b) => Math.abs(own[b]) - Math.abs(own[a]));
  if (column === "lines")
    known.sort((a, b) => lines[a].file - lines[b].file || lines[a].line - lines[b].line);
  if (reversed) known.reverse();
  const table = detailTable("lines", ["own", "total"], known, (index) => {
    const { file, line } = lines[index];
    const path = files[file];
    const folderEnd = path.lastIndexOf("/") + 1;
    const name = `${path.slice(folderEnd)}${line ? `:${line}` : ""} `;
    const folder = element("span", { className: "faint" }, path.slice(0, folderEnd));
    const cell = element("td", { className: "name", title: path }, name, folder);
    return [...costCells(own[index], selected), ...costCells(total[index], selected), cell];
  });
  table.querySelectorAll("th").forEach((heading, index) => {
    const name = ["own", "total", "lines"][index];
    const onclick = () => update({ lineSort: name === column && !reversed ? `-${name}` : name });
    const properties = { name: `lines by ${name}`, onclick };
    heading.replaceChildren(
      element("button", { type: "button", ...properties }, ...heading.childNodes),
    );
    const direction = (name === "lines") === reversed ? "descending" : "ascending";
    heading.ariaSort = name === column ? direction : null;
  });
  return table;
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
