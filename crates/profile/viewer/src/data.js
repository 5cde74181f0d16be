// The profile inside the page, as src/format/html/data.rs wrote it.

/**
 * @typedef {object} Metric
 * @property {string} name
 * @property {string} unit
 * @property {number} scale What one stored value is, in units.
 * @property {number | null} nanoseconds The length of the unit, if it is a time.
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
 * @property {number | null} end
 * @property {{lost: number, walks: number, inKernel: number} | null} sampling
 * @property {{sampleSizes: [number, number] | null} | null} diff If set, the first two metrics are before and after.
 * @property {string[]} names
 * @property {(string | null)[]} outlines A name without its arguments, if it has any.
 * @property {string[]} kinds
 * @property {(number | null)[]} moduleOf
 * @property {string[]} modules
 * @property {string[]} files
 * @property {[fn: number, file: number, line: number][]} places
 * @property {[key: string, value: string][][]} labelSets
 * @property {string} packed
 */

/**
 * The frames of sample `s` lie from `starts[s]` to `starts[s + 1]`, root first.
 * @typedef {object} Unpacked
 * @property {Uint32Array} starts
 * @property {Uint32Array} framePlaces
 * @property {Uint32Array} frameFunctions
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
  const next = numberReader(await inflate(described.packed));
  const [sampleCount, frameCount, cellCount] = [next(), next(), next()];

  const functionOfPlace = Uint32Array.from(described.places, (place) => place[0]);
  const starts = new Uint32Array(sampleCount + 1);
  const framePlaces = new Uint32Array(frameCount);
  const frameFunctions = new Uint32Array(frameCount);
  const labels = new Uint32Array(sampleCount);
  const values = described.metrics.map(() => new Float64Array(sampleCount));
  for (let sample = 0; sample < sampleCount; sample++) {
    labels[sample] = next();
    for (const column of values) column[sample] = next() * (next() ? -1 : 1);
    const end = starts[sample] + next();
    for (let frame = starts[sample]; frame < end; frame++) {
      framePlaces[frame] = next();
      frameFunctions[frame] = functionOfPlace[framePlaces[frame]];
    }
    starts[sample + 1] = end;
  }
  const cells = readCells(next, cellCount, sampleCount);
  return { ...described, starts, framePlaces, frameFunctions, labels, values, cells };
}

/**
 * @param {() => number} next
 * @param {number} count
 * @param {number} sampleCount
 */
function readCells(next, count, sampleCount) {
  const buckets = new Uint32Array(count);
  const samples = new Uint32Array(count);
  const weights = new Float64Array(count);
  const sums = new Float64Array(sampleCount);
  for (let cell = 0; cell < count; cell++) {
    buckets[cell] = next();
    samples[cell] = next();
    weights[cell] = next();
    sums[samples[cell]] += weights[cell];
  }
  return { buckets, samples, shares: weights.map((weight, cell) => weight / sums[samples[cell]]) };
}

/** @param {string} base64 */
async function inflate(base64) {
  const stream = new Blob([decodeBase64(base64)])
    .stream()
    .pipeThrough(new DecompressionStream("gzip"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

/**
 * @param {string} base64
 * @returns {Uint8Array<ArrayBuffer>}
 */
function decodeBase64(base64) {
  if ("fromBase64" in Uint8Array && typeof Uint8Array.fromBase64 === "function") {
    return Uint8Array.fromBase64(base64);
  }
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return bytes;
}

/** @param {Uint8Array} bytes */
function numberReader(bytes) {
  let position = 0;
  return () => {
    let number = bytes[position++];
    if (number < 128) return number;
    number &= 127;
    // Shifts stop at 32 bits.
    for (let scale = 128; ; scale *= 128) {
      const byte = bytes[position++];
      number += (byte & 127) * scale;
      if (!(byte & 128)) return number;
    }
  };
}
