// What the filters and the search leave of the profile.

import { formatCostWithUnit, formatGrowth, formatShare } from "./format.js";
import { parseTime } from "./state.js";

/** @import { Metric, Profile } from "./data.js" */
/** @import { State } from "./state.js" */

/**
 * @typedef {object} Selected
 * @property {Metric} metric
 * @property {Float64Array} allTime Each sample's cost, or zero if it is filtered out.
 * @property {Float64Array} weights The same, within the chosen time.
 * @property {[Float64Array, Float64Array] | null} sides Those weights before and after, in a comparison.
 * @property {number} total The sum of `weights`.
 * @property {number} size The sum of their sizes. Shares refer to it, since signs can cancel out.
 * @property {boolean} signed Whether the metric has negative values, as a delta profile does.
 */

/**
 * @param {Profile} profile
 * @param {State} state
 * @returns {Selected}
 */
export function select(profile, state) {
  const named = profile.metrics.findIndex((metric) => metric.name === state.metric);
  const index = named < 0 ? profile.metric : named;
  const wanted = [...new URLSearchParams(state.labels)];
  const kept = profile.labelSets.map((set) =>
    wanted.every(([key, value]) => set.some((label) => label[0] === key && label[1] === value)),
  );
  const { labels, isDropped } = profile;
  /** @param {number} metric */
  const filtered = (metric) =>
    wanted.length || isDropped
      ? profile.values[metric].map((value, sample) =>
          kept[labels[sample]] && !isDropped?.[sample] ? value : 0,
        )
      : profile.values[metric];

  const allTime = filtered(index);
  const range = chosenBuckets(profile, state);
  const weights = range ? within(profile, allTime, range) : allTime;
  /** @type {Selected["sides"]} */
  const sides = profile.diff ? [filtered(0), filtered(1)] : null;
  const [total, size] = [sum(weights), sumOfSizes(weights)];
  const signed = profile.values[index].some((value) => value < 0);
  return { metric: profile.metrics[index], allTime, weights, sides, total, size, signed };
}

/**
 * The first bucket of the chosen time, and the one after its last.
 * @param {Profile} profile
 * @param {State} state
 * @returns {[number, number] | null}
 */
export function chosenBuckets({ bucket }, state) {
  const range = parseTime(state.time);
  if (!range || !bucket) return null;
  // A time on the edge of a bucket must not slip over it by rounding.
  const first = Math.floor(range[0] / bucket + 1e-6);
  return [first, Math.max(first + 1, Math.ceil(range[1] / bucket - 1e-6))];
}

/**
 * @param {Profile} profile
 * @param {Float64Array} values
 * @param {[number, number]} range
 */
function within({ cells }, values, [first, end]) {
  const weights = new Float64Array(values.length);
  cells.buckets.forEach((bucket, cell) => {
    const sample = cells.samples[cell];
    if (bucket >= first && bucket < end) weights[sample] += values[sample] * cells.shares[cell];
  });
  return weights;
}

/** @param {Float64Array} values */
export function sum(values) {
  let total = 0;
  for (let index = 0; index < values.length; index++) total += values[index];
  return total;
}

/** The sum of the sizes of `values`, whatever their signs. @param {Float64Array} values */
export function sumOfSizes(values) {
  let total = 0;
  for (let index = 0; index < values.length; index++) total += Math.abs(values[index]);
  return total;
}

/**
 * Whether chance in sampling could explain a change, by the rule of `unspool diff`.
 * @param {Profile} profile
 * @param {number} before
 * @param {number} after
 */
export function isNoise({ diff }, before, after) {
  if (!diff?.sampleSizes || before === after) return false;
  const variance = Math.abs(before) * diff.sampleSizes[0] + Math.abs(after) * diff.sampleSizes[1];
  return Math.abs(after - before) <= 3 * Math.sqrt(variance);
}

/**
 * A cost with its share or, in a comparison, with its change.
 * @param {Profile} profile
 * @param {Selected} selected
 * @param {number[]} costs One, or else before and after.
 * @param {number[]} whole As for {@link formatGrowth}.
 */
export function describeCost(profile, { metric, size }, costs, whole = costs) {
  const text = costs.map((cost) => formatCostWithUnit(cost, metric)).join(" → ");
  if (costs.length < 2) return `${text} (${formatShare(costs[0], size)})`;
  const noise = isNoise(profile, costs[0], costs[1]) ? ", within sampling noise" : "";
  return `${text} (${formatGrowth(costs[0], costs[1], whole)}${noise})`;
}
