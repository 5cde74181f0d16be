// The profile inside the page, as src/format/html wrote it.

import { inflate, Numbers } from "./numbers.js";

/**
 * @typedef {object} Metric
 * @property {string} name
 * @property {string} unit
 * @property {number} scale What one stored value is, in units.
 * @property {number | null} nanoseconds The length of the unit, if it is a time.
 */

/**
 * @typedef {object} Listing
 * @property {[file: string, first: number, lines: string[]][]} excerpts
 * @property {Instruction[]} instructions
 * @property {string[]} remarks
 */

/**
 * @typedef {[address: string, text: string, line: [excerpt: number, line: number] | null, inlined: string | null, followsGap: boolean]} Instruction
 */

/**
 * Times are in seconds. `names`, `outlines`, `kinds` and `moduleOf` have an entry for each function.
 * @typedef {object} Described
 * @property {string} title
 * @property {string[]} notes
 * @property {Metric[]} metrics
 * @property {number} metric
 * @property {number | null} start
 * @property {number | null} period
 * @property {number | null} duration
 * @property {number | null} bucket
 * @property {{width: number, highest: number[]} | null} memory The most bytes in use in each stretch of `width` seconds.
 * @property {number | null} end
 * @property {{lost: number, walks: number, inKernel: number} | null} sampling
 * @property {{sampleSizes: [number, number] | null} | null} diff If set, the first two metrics are before and after.
 * @property {string[]} names
 * @property {(string | null)[]} outlines A name without its arguments, if it has any.
 * @property {number[]} estimated The functions whose costs a call graph leaves open.
 * @property {string[]} kinds
 * @property {[name: string, label: string, [hue: number, saturation: number]][]} palette
 * @property {(number | null)[]} moduleOf
 * @property {string[]} modules
 * @property {string[]} files
 * @property {[fn: number, file: number, line: number, isInlined: number, instruction: number][]} places
 *   The instruction is one in the function's listing, or -1.
 * @property {number[]} scripts The functions of scripts.
 * @property {number[]} interpreter The functions of the interpreters that run those.
 * @property {boolean} isMostlyScript
 * @property {number[]} gaps The marks of incomplete stacks that can lack frames anywhere.
 * @property {string} hidden The name for a stack of which no frame is shown.
 * @property {Record<number, Listing> | null} listings By function, if the page holds source.
 * @property {[key: string, value: string][][]} labelSets
 * @property {string} packed
 */

/**
 * The frames of sample `s` lie from `starts[s]` to `starts[s + 1]`, root first.
 * @typedef {object} Unpacked
 * @property {boolean} isSorted Whether the samples are in order of their functions.
 * @property {Uint8Array | null} isDropped For each sample, whether its stack lacks the chosen root.
 * @property {Uint32Array} starts
 * @property {Uint16Array | Uint32Array} framePlaces
 * @property {Uint16Array | Uint32Array} frameFunctions
 * @property {Uint32Array} labels
 * @property {Float64Array[]} values For each metric, the value of each sample.
 * @property {{buckets: Uint32Array, samples: Uint32Array, shares: Float64Array}} cells
 *   The timeline: what share of a sample fell into a bucket.
 */

/** @typedef {Described & Unpacked} Profile */

/**
 * @param {string} json
 * @returns {Promise<Profile>}
 */
export async function loadProfile(json) {
  /** @type {Described} */
  const described = JSON.parse(json);
  const numbers = new Numbers(await inflate(described.packed));
  const [sampleCount, frameCount, cellCount, callCount] = numbers.take(4);
  const stacks = readStacks(numbers, described.places, sampleCount, frameCount, callCount);
  const labels = new Uint32Array(sampleCount);
  const values = described.metrics.map(() => new Float64Array(sampleCount));
  readValues(numbers, labels, values);
  const cells = readCells(numbers, cellCount, sampleCount);
  return { ...described, ...stacks, labels, values, cells, isSorted: true, isDropped: null };
}

/**
 * @param {Numbers} numbers
 * @param {Described["places"]} places
 * @param {number} sampleCount
 * @param {number} frameCount
 * @param {number} callCount
 */
function readStacks(numbers, places, sampleCount, frameCount, callCount) {
  // There are no more functions than places, and less memory is filled sooner.
  const Indices = places.length <= 1 << 16 ? Uint16Array : Uint32Array;
  // The places that follow place `p` start at `firstCall[p]`. The roots come last.
  const firstCall = new Uint32Array(places.length + 1);
  const callees = new Indices(callCount);
  const calleeFunctions = new Indices(callCount);
  for (let place = 0, call = 0; place < firstCall.length; place++) {
    firstCall[place] = call;
    for (const end = call + numbers.next(); call < end; call++) {
      callees[call] = numbers.next();
      calleeFunctions[call] = places[callees[call]][0];
    }
  }
  const sizes = numbers.take(2 * sampleCount);
  const starts = new Uint32Array(sampleCount + 1);
  const framePlaces = new Indices(frameCount);
  const frameFunctions = new Indices(frameCount);
  /** A function of its own is compiled sooner than a loop. @param {number} sample */
  const readStack = (sample) => {
    let frame = starts[sample];
    let place = places.length;
    for (let from = starts[sample && sample - 1], left = sizes[2 * sample]; left; left--) {
      place = framePlaces[frame] = framePlaces[from];
      frameFunctions[frame++] = frameFunctions[from++];
    }
    for (const end = starts[sample] + sizes[2 * sample + 1]; frame < end; frame++) {
      const call = firstCall[place] + numbers.next();
      place = framePlaces[frame] = callees[call];
      frameFunctions[frame] = calleeFunctions[call];
    }
    starts[sample + 1] = frame;
  };
  for (let sample = 0; sample < sampleCount; sample++) readStack(sample);
  return { starts, framePlaces, frameFunctions };
}

/**
 * @param {Numbers} numbers
 * @param {Uint32Array} labels
 * @param {Float64Array[]} values
 */
function readValues(numbers, labels, values) {
  for (let sample = 0; sample < labels.length; sample++) {
    labels[sample] = numbers.next();
    for (let metric = 0; metric < values.length; metric++) {
      values[metric][sample] = numbers.next() * (numbers.next() ? -1 : 1);
    }
  }
}

/**
 * @param {Numbers} numbers
 * @param {number} count
 * @param {number} sampleCount
 */
function readCells(numbers, count, sampleCount) {
  const buckets = new Uint32Array(count);
  const samples = new Uint32Array(count);
  const weights = new Float64Array(count);
  const sums = new Float64Array(sampleCount);
  for (let cell = 0; cell < count; cell++) {
    buckets[cell] = numbers.next();
    samples[cell] = numbers.next();
    weights[cell] = numbers.next();
    sums[samples[cell]] += weights[cell];
  }
  return { buckets, samples, shares: weights.map((weight, cell) => weight / sums[samples[cell]]) };
}
