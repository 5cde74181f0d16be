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
 * The distinct lines of one function, and each of its places' line among them.
 * @param {Profile} profile
 * @param {number} fn
 */
function linesOf({ places }, fn) {
  /** @type {{file: number, line: number}[]} */
  const lines = [];
  /** @type {Map<string, number>} */
  const known = new Map();
  const lineOf = new Uint32Array(places.length);
  places.forEach(([owner, file, line], place) => {
    if (owner !== fn) return;
    const index = known.get(`${file}:${line}`) ?? lines.push({ file, line }) - 1;
    known.set(`${file}:${line}`, index);
    lineOf[place] = index;
  });
  return { lines, lineOf };
}

/**
 * The cost of `fn` by caller, by callee, by line as {@link linesOf} numbers them, and by
 * instruction. A line's or an instruction's own cost includes the calls that were inlined there.
 * @param {Profile} profile
 * @param {Float64Array} weights
 * @param {number} fn
 */
export function breakDown(profile, weights, fn) {
  const { names, places, starts, frameFunctions, framePlaces, listings } = profile;
  const { lines, lineOf } = linesOf(profile, fn);
  const [callers, callees] = [new Tally(names.length), new Tally(names.length)];
  const [byLine, byInstruction] = [lines, listings?.[fn]?.instructions ?? []].map(({ length }) => ({
    own: new Tally(length),
    total: new Tally(length),
  }));
  let sample = 0;
  for (let at = frameFunctions.indexOf(fn); at >= 0; at = frameFunctions.indexOf(fn, at + 1)) {
    while (starts[sample + 1] <= at) sample++;
    const [weight, end] = [weights[sample], starts[sample + 1]];
    if (at > starts[sample]) callers.add(frameFunctions[at - 1], sample, weight);
    if (at + 1 < end) callees.add(frameFunctions[at + 1], sample, weight);
    let call = at + 1;
    while (call < end && places[framePlaces[call]][3]) call++;
    const [line, instruction] = [lineOf[framePlaces[at]], places[framePlaces[at]][4]];
    byLine.total.add(line, sample, weight);
    if (call === end) byLine.own.add(line, sample, weight);
    if (instruction < 0) continue;
    byInstruction.total.add(instruction, sample, weight);
    if (call === end) byInstruction.own.add(instruction, sample, weight);
  }
  const [lineCosts, instructionCosts] = [byLine, byInstruction].map(({ own, total }) => ({
    own: own.sums,
    total: total.sums,
  }));
  return { callers: callers.sums, callees: callees.sums, lines, lineCosts, instructionCosts };
}

/** @typedef {ReturnType<typeof breakDown>} Breakdown */

/**
 * The indices of the costs that are not zero, largest first.
 * @param {Float64Array} costs
 */
export function ranked(costs) {
  const indices = [];
  for (let index = 0; index < costs.length; index++) if (costs[index]) indices.push(index);
  return indices.sort((a, b) => Math.abs(costs[b]) - Math.abs(costs[a]));
}
