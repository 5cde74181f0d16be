// The functions and samples that a search matches.

import { Expression } from "./expression.js";

/** @import { Profile } from "./data.js" */

/**
 * @typedef {object} Matches
 * @property {Uint8Array} functions
 * @property {Uint8Array} samples
 * @property {string} reading How the query was taken.
 */

/**
 * @param {Profile} profile
 * @param {string} typed
 * @returns {Matches | null}
 */
export function findMatches(profile, typed) {
  const query = typed.trim();
  if (!query) return null;
  const { starts, frameFunctions, labels } = profile;
  const { functions, reading } = matchingFunctions(profile, query);
  const samples = new Uint8Array(labels.length);
  for (let sample = 0; sample < samples.length; sample++) {
    for (let frame = starts[sample]; frame < starts[sample + 1] && !samples[sample]; frame++) {
      samples[sample] = functions[frameFunctions[frame]];
    }
  }
  return { functions, samples, reading };
}

/**
 * A query is text if any name contains it, in full or as it is displayed. Otherwise it is a regular
 * expression. Case matters only if it has a capital.
 * @param {Profile} profile
 * @param {string} query
 */
export function matchingFunctions({ names, outlines }, query) {
  /** @param {{test: (name: string) => boolean}} pattern */
  const matching = (pattern) =>
    Uint8Array.from(names, (name, fn) => {
      const outline = outlines[fn];
      return Number(pattern.test(name) || (outline !== null && pattern.test(outline)));
    });
  const flags = query === query.toLowerCase() ? "i" : "";
  const escaped = query.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&");
  const functions = matching(new RegExp(escaped, flags));
  if (functions.includes(1) || escaped === query) return { functions, reading: "as text" };
  try {
    return {
      functions: matching(new Expression(query, flags)),
      reading: "as a regular expression",
    };
  } catch (error) {
    const why = error instanceof Error ? error.message : error;
    return { functions, reading: `as text, since it ${why}` };
  }
}
