// A function's source and its instructions, side by side. Choosing a row marks its match in the other.

import { byId, element } from "./dom.js";
import { costCells } from "./table.js";

/** @import { Breakdown, Costs } from "./costs.js" */
/** @import { Listing, Profile } from "./data.js" */
/** @import { Selected } from "./selection.js" */

/**
 * A row of either view.
 * @typedef {object} CodeRow
 * @property {HTMLTableRowElement} row
 * @property {string} line The file and line that it belongs to, or nothing.
 * @property {number} own
 * @property {number} total
 */

const NOT_IN_PAGE =
  "The page has the code of hotter functions only. `unspool report --source` has all.";

/**
 * The cost of each place, if a sample counts for its innermost frame that has source and is not
 * inlined. So a call into a library or the kernel counts for the line that makes it.
 * @param {Profile} profile
 * @param {Selected} selected
 */
export function sourceCosts({ listings, places, starts, framePlaces }, { weights }) {
  const counts = places.map(([fn, , , isInlined]) => !isInlined && listings?.[fn]?.excerpts.length);
  const costs = new Float64Array(places.length);
  weights.forEach((weight, sample) => {
    let frame = starts[sample + 1] - 1;
    while (frame >= starts[sample] && !counts[framePlaces[frame]]) frame--;
    if (frame >= starts[sample]) costs[framePlaces[frame]] += Math.abs(weight);
  });
  return costs;
}

/**
 * The key whose places have the most of `costs`, if any have some.
 * @template T
 * @param {Profile} profile
 * @param {Float64Array} costs
 * @param {(place: Profile["places"][number]) => T | undefined} keyOf
 */
export function hottestOf({ places }, costs, keyOf) {
  /** @type {Map<T, number>} */
  const sums = new Map();
  costs.forEach((cost, place) => {
    const key = cost ? keyOf(places[place]) : undefined;
    if (key !== undefined) sums.set(key, (sums.get(key) ?? 0) + cost);
  });
  return [...sums].sort((a, b) => b[1] - a[1])[0]?.[0];
}

/**
 * Opens both views at the hottest line.
 * @param {Profile} profile
 * @param {Selected} selected
 * @param {number} fn
 * @param {Breakdown} breakdown
 * @param {Float64Array} costs From `sourceCosts`.
 */
export function showCode(profile, selected, fn, breakdown, costs) {
  const remarks = fn < 0 ? [] : [NOT_IN_PAGE];
  const listing = profile.listings?.[fn] ?? { excerpts: [], instructions: [], remarks };
  const remarkItems = listing.remarks.map((remark) => element("li", {}, remark));
  byId("doubts", HTMLElement).replaceChildren(...remarkItems);
  const views = [
    { panel: byId("source", HTMLElement), rows: sourceRows(profile, selected, listing, breakdown) },
    {
      panel: byId("asm", HTMLElement),
      rows: instructionRows(selected, listing, breakdown.instructionCosts),
    },
  ];
  /** @type {(line: string, from?: HTMLElement) => void} */
  const choose = (line, from) => {
    for (const { panel, rows } of views) {
      for (const it of rows) it.row.ariaCurrent = line && it.line === line ? "true" : null;
      const row = hottestRow(rows.filter((it) => !line || it.line === line))?.row;
      if (row && panel !== from) panel.scrollTop = row.offsetTop - panel.clientHeight / 2;
    }
  };
  for (const { panel, rows } of views) {
    const title = panel.id === "asm" ? "instructions" : "source";
    const headings = ["own", "total"].map((name) => element("th", { colSpan: 2 }, name));
    const head = element(
      "tr",
      {},
      ...headings,
      element("th", { colSpan: 2, className: "text" }, title),
    );
    const body = element("tbody", {});
    for (const { row, line } of rows) {
      if (line) row.onclick = () => choose(line, panel);
      body.append(row);
    }
    panel.hidden = !rows.length;
    panel.replaceChildren(element("table", {}, element("thead", {}, head), body));
  }
  const hottest = hottestOf(profile, costs, ([owner, file, line]) =>
    owner === fn && line ? `${profile.files[file]}:${line}` : undefined,
  );
  choose(hottest ?? hottestRow(views[0].rows)?.line ?? "");
}

/** By own cost, and else by total. @param {CodeRow[]} rows */
function hottestRow(rows) {
  /** @type {(a: CodeRow, b: CodeRow) => number} */
  const compare = (a, b) =>
    Math.abs(a.own) - Math.abs(b.own) || Math.abs(a.total) - Math.abs(b.total);
  return rows.length
    ? rows.reduce((best, row) => (compare(row, best) > 0 ? row : best))
    : undefined;
}

/**
 * @param {Profile} profile
 * @param {Selected} selected
 * @param {Listing} listing
 * @param {Breakdown} breakdown
 */
function sourceRows({ files }, selected, { excerpts }, { lines, lineCosts }) {
  const indexOf = new Map(lines.map(({ file, line }, index) => [`${files[file]}:${line}`, index]));
  /** @type {CodeRow[]} */
  const rows = [];
  let lastFile = "";
  for (const [file, first, texts] of excerpts) {
    const keys = texts.map((_, offset) => `${file}:${first + offset}`);
    // The others are lines of inlined functions, which have listings of their own.
    if (!keys.some((key) => indexOf.has(key))) continue;
    rows.push(dividingRow(file === lastFile ? "…" : file));
    lastFile = file;
    keys.forEach((key, offset) => {
      const cost = costOf(lineCosts, indexOf.get(key) ?? -1);
      rows.push(codeRow(selected, cost, key, String(first + offset), texts[offset]));
    });
  }
  return rows;
}

/**
 * @param {Selected} selected
 * @param {Listing} listing
 * @param {Costs} costs
 */
function instructionRows(selected, { excerpts, instructions }, costs) {
  return instructions.flatMap(([address, text, place, inlined, followsGap], index) => {
    const line = place ? `${excerpts[place[0]][0]}:${place[1]}` : "";
    const origin = [place && `line ${place[1]}`, inlined].filter(Boolean).join(", ");
    const note = element("span", { className: "faint" }, origin && `  # ${origin}`);
    const row = codeRow(selected, costOf(costs, index), line, address, text, note);
    return followsGap ? [dividingRow("…"), row] : [row];
  });
}

/** @type {(costs: Costs, index: number) => number[]} */
const costOf = ({ own, total }, index) => [own[index] ?? 0, total[index] ?? 0];

/**
 * @param {Selected} selected
 * @param {number[]} cost Own and total.
 * @param {string} line
 * @param {string} position A line's number, or an address.
 * @param {(Node | string)[]} text
 * @returns {CodeRow}
 */
function codeRow(selected, [own, total], line, position, ...text) {
  const costs = [own, total].flatMap((cost) =>
    cost ? costCells(cost, selected) : [element("td", { colSpan: 2 })],
  );
  const cells = [
    element("td", { className: "faint" }, position),
    element("td", { className: "text" }, ...text),
  ];
  return { row: element("tr", {}, ...costs, ...cells), line, own, total };
}

/**
 * @param {string} text
 * @returns {CodeRow}
 */
function dividingRow(text) {
  const cell = element("td", { colSpan: 6, className: "text faint" }, text);
  return { row: element("tr", {}, cell), line: "", own: 0, total: 0 };
}
