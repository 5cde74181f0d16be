// What is shown. It lives in the URL, so that a view can be sent to someone and Back undoes a step.

/**
 * An empty string is each field's default.
 * @typedef {object} State
 * @property {string} metric
 * @property {string} labels The chosen value of each label, as a query string.
 * @property {string} time `FROM..TO`, in seconds.
 * @property {string} invert
 * @property {string} zoom The functions that lead to the zoomed frame, joined by dots.
 * @property {string} search
 * @property {string} fn The name of the chosen function.
 * @property {string} sort A column of the table, after a minus sign if reversed.
 * @property {string} theme
 */

/**
 * Changes the state. A `step` gets its own entry in the browser's history.
 * @typedef {(changes: Partial<State>, step?: boolean) => void} Update
 */

/** @type {State} */
export const INITIAL_STATE = {
  metric: "",
  labels: "",
  time: "",
  invert: "",
  zoom: "",
  search: "",
  fn: "",
  sort: "",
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
 */
export function writeState(state, step) {
  const hash = `#${new URLSearchParams(Object.entries(state).filter(([, value]) => value))}`;
  if (hash === (location.hash || "#")) return;
  try {
    history[step ? "pushState" : "replaceState"](null, "", hash);
  } catch {
    // A ticket system's sandboxed preview has no history, and the viewer works without one.
  }
}

/**
 * @param {string} time
 * @returns {[number, number] | null}
 */
export function parseTime(time) {
  const [from, to] = time.split("..");
  const range = /** @type {[number, number]} */ ([Number(from), to ? Number(to) : Infinity]);
  return time && range[0] < range[1] ? range : null;
}
