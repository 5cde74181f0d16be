// The hue tells the kind of a frame, and its name varies the shade.

/** @type {Record<string, {label: string, hue: number, saturation: number}>} */
export const KINDS = {};

/** @param {import("./data.js").Profile["palette"]} palette */
export function setKinds(palette) {
  for (const [name, label, [hue, saturation]] of palette) KINDS[name] = { label, hue, saturation };
  KINDS.incomplete = { label: "incomplete", hue: 220, saturation: 4 };
}

export function isDark() {
  return document.documentElement.dataset.theme === "dark";
}

/**
 * @param {string} kind
 * @param {string} name
 */
export function kindColor(kind, name = "") {
  let hash = 0;
  for (let index = 0; index < name.length; index++)
    hash = (hash * 31 + name.charCodeAt(index)) % 9973;
  const { hue, saturation } = KINDS[kind];
  const [turn, shade] = name ? [(hash % 13) - 6, (hash % 11) - 5] : [0, 0];
  return isDark()
    ? `hsl(${hue + turn} ${saturation * 0.7}% ${31 + shade * 0.7}%)`
    : `hsl(${hue + turn} ${saturation}% ${73 + shade}%)`;
}

/**
 * Red for growth and blue for shrinking. Zero is grey.
 * @param {number} change From -1, gone, to 1, new.
 */
export function changeColor(change) {
  if (!change) return isDark() ? "#353a44" : "#e3e5ea";
  const strength = Math.sqrt(Math.min(1, Math.abs(change)));
  const hue = change > 0 ? 4 : 217;
  return isDark()
    ? `hsl(${hue} ${20 + 45 * strength}% ${26 + 14 * strength}%)`
    : `hsl(${hue} 85% ${92 - 26 * strength}%)`;
}

export function matchColor() {
  return isDark() ? "#a32d9b" : "#f58be9";
}
