// Numbers as people read them, and as the terminal report prints them.

/** @import { Metric } from "./data.js" */

/**
 * `Intl.NumberFormat` would add a tenth to the time that a large profile takes to open.
 * @param {number} count
 */
export function formatCount(count) {
  const [whole, fraction] = String(Number(count.toFixed(3))).split(".");
  return whole.replace(/\B(?=(\d{3})+$)/g, ",") + (fraction ? `.${fraction}` : "");
}

/** @param {number} seconds */
export function formatSeconds(seconds) {
  return scaled(seconds * 1e9, 1000, ["ns", "µs", "ms", "s"]);
}

/**
 * @param {number} value
 * @param {Metric} metric
 */
export function formatCost(value, metric) {
  const units = Math.round(value) * metric.scale;
  if (metric.nanoseconds) return formatSeconds((units * metric.nanoseconds) / 1e9);
  if (metric.unit === "bytes") return scaled(units, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
  return formatCount(units);
}

/**
 * @param {number} value
 * @param {Metric} metric
 */
export function formatCostWithUnit(value, metric) {
  const cost = formatCost(value, metric);
  if (metric.nanoseconds || metric.unit === "bytes") return cost;
  return `${cost} ${metric.unit === "count" ? metric.name : metric.unit}`;
}

/**
 * Only all of the whole is 100.0%.
 * @param {number} part
 * @param {number} whole
 */
export function formatShare(part, whole) {
  const share = whole ? (100 * part) / whole : 0;
  return `${(share < 100 - 1e-9 ? Math.min(share, 99.9) : share).toFixed(1)}%`;
}

/**
 * @param {number} before
 * @param {number} after
 * @param {number[]} whole If this is a part of a function's cost, all of its cost on each side.
 */
export function formatGrowth(before, after, whole = [before, after]) {
  if (before === after) return "0%";
  if (!before) return whole[0] ? "from 0" : "new";
  if (!after && !whole[1]) return "gone";
  return `${after > before ? "+" : ""}${((100 * (after - before)) / Math.abs(before)).toFixed(1)}%`;
}

/**
 * @param {number} value
 * @param {number} step
 * @param {string[]} units
 */
function scaled(value, step, units) {
  if (!value) return "0";
  let unit = 0;
  while (Math.abs(value) >= step ** (unit + 1) && unit + 1 < units.length) unit++;
  return `${(value / step ** unit).toFixed(unit ? 2 : 0)} ${units[unit]}`;
}
