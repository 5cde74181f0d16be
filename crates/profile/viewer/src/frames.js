// Which frames of each stack are shown. A hidden frame's cost goes to its nearest shown caller.

import { matchingFunctions } from "./search.js";

/** @import { Profile } from "./data.js" */
/** @import { State } from "./state.js" */

/** Two choices of `State.show`. Any other is a list of kinds. */
export const ALL_FRAMES = "all";
export const NO_INTERPRETER = "folded";

/**
 * @param {Profile} profile
 * @param {State} state
 */
export function shownFrames({ isMostlyScript }, { show }) {
  return show || (isMostlyScript ? NO_INTERPRETER : ALL_FRAMES);
}

/**
 * The profile with only the frames to show, and with stacks that start at `root` if that is given.
 * Samples and functions keep their numbers.
 * @param {Profile} profile
 * @param {string} show
 * @param {string} root A function's name, or a search.
 * @returns {Profile}
 */
export function withFrames(profile, show, root) {
  if (show === ALL_FRAMES && !root) return profile;
  const { names, kinds, places, starts, frameFunctions, framePlaces } = profile;
  const [isScript, hasGaps] = [profile.scripts, profile.gaps].map((all) => marks(names, all));
  const isHidden = hiddenFunctions(profile, show);
  const isRoot = rootFunctions(profile, root);
  // A function and a place are added, for the stacks that have nothing left.
  const view = {
    ...profile,
    names: [...names, profile.hidden],
    outlines: [...profile.outlines, null],
    kinds: [...kinds, "native"],
    places: [...places, /** @type {Profile["places"][0]} */ ([names.length, -1, 0, 0, -1])],
    starts: new Uint32Array(starts.length),
    frameFunctions: new Uint32Array(frameFunctions.length),
    framePlaces: new Uint32Array(frameFunctions.length),
    isDropped: new Uint8Array(starts.length - 1),
    isSorted: false,
  };
  let count = 0;
  /** @type {(fn: number, place: number) => void} */
  const add = (fn, place) => {
    view.frameFunctions[count] = fn;
    view.framePlaces[count++] = place;
  };
  /** @type {(marked: Uint8Array, start: number, end: number) => number} */
  const find = (marked, start, end) => {
    for (let frame = start; frame < end; frame++) if (marked[frameFunctions[frame]]) return frame;
    return -1;
  };
  for (let sample = 0; sample + 1 < starts.length; sample++) {
    const [start, end] = [starts[sample], starts[sample + 1]];
    const found = isRoot ? find(isRoot, start, end) : start;
    view.isDropped[sample] = Number(found < 0);
    // An interpreter's own work, such as its start, keeps its frames.
    const hides = show !== NO_INTERPRETER || find(isScript, start, end) >= 0;
    let first = Math.max(found, start);
    const mark = frameFunctions[start];
    if (kinds[mark] === "incomplete" && (first === start || hasGaps[mark])) {
      add(mark, framePlaces[start]);
      first = Math.max(first, start + 1);
    }
    const before = count;
    for (let frame = first; frame < end; frame++) {
      if (!(hides && isHidden[frameFunctions[frame]]))
        add(frameFunctions[frame], framePlaces[frame]);
    }
    if (count === before && first < end) add(names.length, places.length);
    view.starts[sample + 1] = count;
  }
  view.frameFunctions = view.frameFunctions.subarray(0, count);
  return view;
}

/**
 * @param {string[]} names
 * @param {number[]} functions
 */
function marks(names, functions) {
  const marked = new Uint8Array(names.length);
  for (const fn of functions) marked[fn] = 1;
  return marked;
}

/**
 * @param {Profile} profile
 * @param {string} show
 */
function hiddenFunctions({ names, kinds, interpreter }, show) {
  if (show === NO_INTERPRETER) return marks(names, interpreter);
  const shown = show.split(",");
  return Uint8Array.from(kinds, (kind) => Number(show !== ALL_FRAMES && !shown.includes(kind)));
}

/**
 * @param {Profile} profile
 * @param {string} root
 */
function rootFunctions(profile, root) {
  if (!root) return null;
  const named = profile.names.indexOf(root);
  return named < 0 ? matchingFunctions(profile, root).functions : marks(profile.names, [named]);
}
