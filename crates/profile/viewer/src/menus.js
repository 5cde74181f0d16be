// The menus that choose the metric and the frames, and filter by label.

import { byId, element } from "./dom.js";
import { formatShare } from "./format.js";
import { ALL_FRAMES, NO_INTERPRETER } from "./frames.js";
import { sum } from "./selection.js";

/** @import { Profile } from "./data.js" */
/** @import { Selected } from "./selection.js" */
/** @import { State, Update } from "./state.js" */

const FIRST_LABELS = ["process", "pid", "thread", "tid"];
/** @type {Map<string, string>} */
const NAME_OF_ID = new Map([
  ["pid", "process"],
  ["tid", "thread"],
]);

/**
 * Makes a menu for the metric and for each label that tells samples apart.
 * @param {Profile} profile
 * @param {Update} update
 * @returns {(state: State, selected: Selected) => void} Sets the menus.
 */
export function makeFilters(profile, update) {
  const metrics = profile.metrics.slice(0, profile.diff ? 2 : undefined);
  const metricMenu = element("select", { ariaLabel: "metric", hidden: metrics.length < 2 });
  metricMenu.append(...metrics.map(({ name }) => new Option(name, name)));
  metricMenu.onchange = () => update({ metric: metricMenu.value });

  const menus = labelChoices(profile).map(([key, choices]) => {
    const menu = element("select", { name: key, ariaLabel: key }, new Option(`${key}: all`, ""));
    for (const [value, text] of choices) menu.append(new Option(`${key}: ${text}`, value));
    menu.onchange = () => {
      const chosen = menus.filter(({ value }) => value).map(({ name, value }) => [name, value]);
      update({ labels: String(new URLSearchParams(chosen)) });
    };
    return menu;
  });
  byId("filters", HTMLElement).replaceChildren(metricMenu, ...menus);
  return (state, selected) => {
    metricMenu.value = selected.metric.name;
    for (const menu of menus) {
      menu.value = new URLSearchParams(state.labels).get(menu.name) ?? "";
      menu.classList.toggle("active", Boolean(menu.value));
    }
  };
}

/**
 * Makes the menu that chooses which frames are shown.
 * @param {Profile} profile
 * @param {Update} update
 * @returns {(show: string, root: string) => void} Sets it, and the button for the root.
 */
export function makeFrameMenu({ kinds, interpreter }, update) {
  const menu = byId("show", HTMLSelectElement);
  const present = [...new Set(kinds)].filter((kind) => kind !== "incomplete").sort();
  const only = (/** @type {string} */ list) => new Option(`frames: only ${list}`, list);
  menu.append(new Option("frames: all", ALL_FRAMES));
  if (interpreter.length) menu.append(new Option("frames: not the interpreter's", NO_INTERPRETER));
  menu.append(...present.map(only));
  if (present.includes("kernel") && present.length > 2)
    menu.append(
      new Option("frames: not the kernel's", String(present.filter((it) => it !== "kernel"))),
    );
  menu.hidden = present.length < 2;
  menu.onchange = () => update({ show: menu.value, zoom: "" });
  return (show, root) => {
    // A link can name any kinds.
    if (![...menu.options].some(({ value }) => value === show)) menu.append(only(show));
    menu.value = show;
    menu.classList.toggle("active", show !== ALL_FRAMES);
    const button = byId("root", HTMLElement);
    button.ariaPressed = String(Boolean(root));
    button.textContent = root ? `Root: ${root}` : "Root";
  };
}

/**
 * Each key with its values and their descriptions, costliest first.
 * @param {Profile} profile
 * @returns {[string, [string, string][]][]}
 */
function labelChoices(profile) {
  const { labelSets, labels, values, metric } = profile;
  if (labelSets.length < 2) return [];
  const setCosts = new Float64Array(labelSets.length);
  values[metric].forEach((value, sample) => {
    setCosts[labels[sample]] += Math.abs(value);
  });
  const total = sum(setCosts);
  /** @type {Map<string, Map<string, {name: string, cost: number, sets: number}>>} */
  const keys = new Map(FIRST_LABELS.map((key) => [key, new Map()]));
  labelSets.forEach((set, index) => {
    for (const [key, value] of set) {
      const choices = keys.get(key) ?? new Map();
      const name = set.find((label) => label[0] === NAME_OF_ID.get(key))?.[1];
      const { cost, sets } = choices.get(value) ?? { cost: 0, sets: 0 };
      choices.set(value, {
        name: name ? `${value} ${name}` : value,
        cost: cost + setCosts[index],
        sets: sets + 1,
      });
      keys.set(key, choices);
    }
  });
  if (profile.diff) keepComparable(profile, keys);
  return [...keys]
    .filter(([, choices]) => [...choices.values()].some(({ sets }) => sets < labelSets.length))
    .map(([key, choices]) => [
      key,
      [...choices]
        .sort((a, b) => b[1].cost - a[1].cost)
        .map(([value, { name, cost }]) => [value, `${name} (${formatShare(cost, total)})`]),
    ]);
}

/**
 * Two runs have different process and thread IDs, so choosing one would show all as gone or new.
 * Drops the IDs that only one side has, and any label of which the sides share no value.
 * @param {Profile} profile
 * @param {Map<string, Map<string, unknown>>} keys
 */
function keepComparable({ labelSets, labels, values }, keys) {
  const [before, after] = values.slice(0, 2).map((side) => {
    const used = new Set(labels.filter((_, sample) => side[sample]));
    return new Set([...used].flatMap((set) => labelSets[set].map((label) => label.join("\n"))));
  });
  for (const [key, choices] of keys) {
    const lone = [...choices.keys()].filter(
      (value) => !(before.has(`${key}\n${value}`) && after.has(`${key}\n${value}`)),
    );
    if (NAME_OF_ID.has(key) || lone.length === choices.size)
      for (const value of lone) choices.delete(value);
  }
}
