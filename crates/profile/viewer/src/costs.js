// Costs by function, by neighbour and by line. A stack counts once, however often it recurses.

/** @import { Profile } from "./data.js" */

/** Adds each sample to each entry at most once. */
class Tally {
  /** @param {number} size */
  constructor(size) {
    this.sums = new Float64Array(size);
    this.lastSample = new Int32Array(size).fill(-1);
  }

  /**
   * @param {number} entry
   * @param {number} sample
   * @param {number} weight
   */
  add(entry, sample, weight) {
    if (this.lastSample[entry] === sample) return;
    this.lastSample[entry] = sample;
    this.sums[entry] += weight;
  }
}

/** @typedef {{own: Float64Array, total: Float64Array}} Costs */

/**
 * @param {Profile} profile
 * @param {Float64Array} weights
 * @returns {Costs}
 */
export function functionCosts({ names, starts, frameFunctions }, weights) {
  const own = new Float64Array(names.length);
  const total = new Tally(names.length);
  for (let sample = 0; sample < weights.length; sample++) {
    const weight = weights[sample];
    if (!weight) continue;
    const end = starts[sample + 1];
    for (let frame = starts[sample]; frame < end; frame++)
      total.add(frameFunctions[frame], sample, weight);
    own[frameFunctions[end - 1]] += weight;
  }
  return { own, total: total.sums };
}

/**
 * The cost of `fn` by caller, by callee, and by place in its source.
 * @param {Profile} profile
 * @param {Float64Array} weights
 * @param {number} fn
 */
export function breakDown({ names, places, starts, frameFunctions, framePlaces }, weights, fn) {
  const [callers, callees] = [new Tally(names.length), new Tally(names.length)];
  const [own, total] = [new Float64Array(places.length), new Tally(places.length)];
  let sample = 0;
  for (let at = frameFunctions.indexOf(fn); at >= 0; at = frameFunctions.indexOf(fn, at + 1)) {
    while (starts[sample + 1] <= at) sample++;
    const weight = weights[sample];
    total.add(framePlaces[at], sample, weight);
    if (at > starts[sample]) callers.add(frameFunctions[at - 1], sample, weight);
    if (at + 1 < starts[sample + 1]) callees.add(frameFunctions[at + 1], sample, weight);
    else own[framePlaces[at]] += weight;
  }
  return { callers: callers.sums, callees: callees.sums, lines: { own, total: total.sums } };
}

/**
 * The indices of the costs that are not zero, largest first.
 * @param {Float64Array} costs
 */
export function ranked(costs) {
  const indices = [];
  for (let index = 0; index < costs.length; index++) if (costs[index]) indices.push(index);
  return indices.sort((a, b) => Math.abs(costs[b]) - Math.abs(costs[a]));
}
