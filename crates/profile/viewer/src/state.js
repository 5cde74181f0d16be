// What is shown. It lives in the URL, so that a view can be sent to someone and Back undoes a step.

/**
 * An empty string is each field's default.
 * @typedef {object} State
 * @property {string} metric
 * @property {string} labels The chosen value of each label, as a query string.
 * @property {string} time `FROM..TO`, in seconds.
 * @property {string} show Which frames are shown: see frames.js.
 * @property {string} root The function at which stacks start.
 * @property {string} invert
 * @property {string} zoom The functions that lead to the zoomed frame, joined by dots. After
 *   them, `~N` leaves out its N widest children.
 * @property {string} search
 * @property {string} fn The name of the chosen function.
 * @property {string} sort A column of the table, after a minus sign if reversed. By default
 *   the first column decides, by size.
 * @property {string} lineSort The same for the table of lines.
 * @property {string} threads `1` to show their tracks, or `0`.
 * @property {string} heat The seconds in a column of the heat map, if that is shown.
 * @property {string} code `0` to hide the source and the instructions.
 * @property {string} theme
 */

/**
 * Changes the state. Each change is one step in the browser's history, except that a run of changes
 * with the same `gesture`, such as the letters of one search, makes one step together.
 * @typedef {(changes: Partial<State>, gesture?: unknown) => void} Update
 */

/** @type {State} */
export const INITIAL_STATE = {
  metric: "",
  labels: "",
  time: "",
  show: "",
  root: "",
  invert: "",
  zoom: "",
  search: "",
  fn: "",
  sort: "",
  lineSort: "",
  threads: "",
  heat: "",
  code: "",
  theme: "",
};

/** @returns {State} */
export function readState() {
  const given = [...new URLSearchParams(location.hash.slice(1))];
  return { ...INITIAL_STATE, ...Object.fromEntries(given.filter(([key]) => key in INITIAL_STATE)) };
}

/**
 * @param {State} state
 * @param {boolean} step
 * @returns {boolean} Whether the URL was not already that.
 */
export function writeState(state, step) {
  const hash = `#${new URLSearchParams(Object.entries(state).filter(([, value]) => value))}`;
  if (hash === (location.hash || "#")) return false;
  try {
    history[step ? "pushState" : "replaceState"](null, "", hash);
  } catch {
    // A ticket system's sandboxed preview has no history, and the viewer works without one.
  }
  return true;
}

/**
 * The stretch between two times, whichever of them comes first.
 * @param {string} time
 * @returns {[number, number] | null}
 */
export function parseTime(time) {
  const [from, to] = time.split("..");
  const range = /** @type {[number, number]} */ ([Number(from), to ? Number(to) : Infinity]);
  return time && !range.some(Number.isNaN) ? range.sort((a, b) => a - b) : null;
}

/**
 * Computes what is known by `key` only if its inputs differ from the last time.
 * @typedef {<T>(inputs: unknown[], compute: () => T, key: string) => T} Remember
 */

/** @returns {Remember} */
export function makeMemory() {
  const known = new Map();
  return (inputs, compute, key) => {
    const last = known.get(key);
    if (!last || inputs.some((input, index) => input !== last.inputs[index])) {
      known.set(key, { inputs, result: compute() });
    }
    return known.get(key).result;
  };
}
