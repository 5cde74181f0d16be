// What stands around the graph: the facts, the share that a search matches, and the legend.

import { changeColor, KINDS, kindColor } from "./colors.js";
import { byId, element, swatch } from "./dom.js";
import {
  formatCostWithUnit,
  formatCount,
  formatGrowth,
  formatSeconds,
  formatShare,
} from "./format.js";
import { sum, sumOfSizes } from "./selection.js";

/** @import { Profile } from "./data.js" */
/** @import { Matches } from "./search.js" */
/** @import { Selected } from "./selection.js" */

/**
 * @param {Profile} profile
 * @param {Selected} selected
 */
export function showFacts(profile, selected) {
  const { duration, period, start, sampling } = profile;
  const { metric, sides, total, size, signed } = selected;
  /** @type {HTMLElement[]} */
  const facts = [];
  /** @type {(text: string, className?: string) => void} */
  const add = (text, className = "") => void facts.push(element("li", { className }, text));

  if (sides) {
    const [before, after] = sides.map(sum);
    const costs = [before, after].map((cost) => formatCostWithUnit(cost, metric));
    add(`${costs.join(" → ")} (${formatGrowth(before, after)})`);
  } else {
    const whole = sumOfSizes(profile.values[profile.metrics.indexOf(metric)]);
    add(
      formatCostWithUnit(total, metric) +
        (size === whole ? "" : `, ${formatShare(size, whole)} of all`),
    );
    if (signed) {
      const [up, down] = [total + size, total - size].map((it) =>
        formatCostWithUnit(it / 2, metric),
      );
      add(`+${up} and ${down}; shares are of ${formatCostWithUnit(size, metric)}`);
    }
  }
  const reasons = incompleteCosts(profile, selected);
  const incomplete = reasons.reduce((all, [, cost]) => all + cost, 0);
  // Another tool's profile does not say which of its stacks are cut short.
  if (size && (sampling || incomplete)) {
    add(
      `${formatShare(size - incomplete, size)} complete`,
      incomplete > size / 100 ? "bad" : "good",
    );
  }
  for (const [reason, cost] of reasons) add(`${formatShare(cost, size)} ${reason}`, "faint");
  if (sampling) add(`${formatCount(sampling.lost)} lost`, sampling.lost ? "bad" : "good");
  if (sampling?.inKernel)
    add(`${formatShare(sampling.inKernel, sampling.walks)} walked in the kernel`, "faint");
  if (duration)
    add(
      formatSeconds(duration) + (period ? ` at ${formatCount(Math.round(1 / period))} Hz` : ""),
      "faint",
    );
  if (start)
    add(`${new Date(start * 1000).toISOString().slice(0, 19).replace("T", " ")} UTC`, "faint");
  byId("facts", HTMLElement).replaceChildren(...facts);
}

/**
 * @param {Selected} selected
 * @param {Matches | null} matches
 */
export function showMatched({ weights, size }, matches) {
  const matched = matches && sumOfSizes(weights.filter((_, sample) => matches.samples[sample]));
  byId("matched", HTMLElement).textContent =
    matched === null ? "" : `${formatShare(matched, size)} matched`;
  byId("reading", HTMLElement).textContent = matches?.reading ?? "";
}

/**
 * @param {Profile} profile
 * @param {Selected} selected
 */
function incompleteCosts({ names, kinds, starts, frameFunctions }, { weights }) {
  /** @type {Map<string, number>} */
  const costs = new Map();
  if (!kinds.includes("incomplete")) return [];
  weights.forEach((weight, sample) => {
    const root = frameFunctions[starts[sample]];
    if (!weight || kinds[root] !== "incomplete") return;
    const reason = names[root].slice("[incomplete: ".length, -1);
    costs.set(reason, (costs.get(reason) ?? 0) + Math.abs(weight));
  });
  return [...costs].sort((a, b) => b[1] - a[1]);
}

/**
 * @param {Profile} profile
 * @param {Selected} selected
 */
export function showLegend({ diff, kinds }, { signed }) {
  const entries =
    diff || signed
      ? [
          ["grew", changeColor(0.5)],
          ["shrank", changeColor(-0.5)],
          [diff ? "same, or noise" : "same", changeColor(0)],
        ]
      : Object.keys(KINDS)
          .filter((kind) => kinds.includes(kind))
          .map((kind) => [KINDS[kind].label, kindColor(kind)]);
  const items = entries.map(([label, color]) => element("li", {}, swatch(color), label));
  byId("legend", HTMLElement).replaceChildren(...items);
}
