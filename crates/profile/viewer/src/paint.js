// Laying the flame graph out, and drawing the rows that are in view.

import { changeColor, kindColor, matchColor } from "./colors.js";
import { freshContext, themeValue } from "./dom.js";
import { isNoise } from "./selection.js";

/** @import { Matches } from "./selection.js" */
/** @import { CallTree, TreeNode } from "./tree.js" */

/** @typedef {{node: TreeNode, x: number, width: number}} Box */

export const ROW_HEIGHT = 18;
const NARROWEST_BOX = 0.5;
const TEXT_MARGIN = 4;

/**
 * The boxes of each row, with `zoomed` and its callers at full width.
 * @param {CallTree} tree
 * @param {TreeNode} zoomed
 * @param {number} width
 * @returns {Box[][]}
 */
export function layOut(tree, zoomed, width) {
  const rows = [];
  for (let node = zoomed.parent; node; node = node.parent) rows.push([{ node, x: 0, width }]);
  rows.reverse();
  const scale = width / zoomed.width;
  let row = [{ node: zoomed, x: 0, width }];
  while (row.length) {
    rows.push(row);
    const below = [];
    for (let { node, x } of row) {
      for (const child of tree.children(node)) {
        if (child.width * scale < NARROWEST_BOX) break;
        below.push({ node: child, x, width: child.width * scale });
        x += child.width * scale;
      }
    }
    row = below;
  }
  return rows;
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {CallTree} tree
 * @param {Box[][]} rows
 * @param {{scroll: number, zoomed: TreeNode, cursor: TreeNode | null, fn: number, matches: Matches | null}} view
 */
export function paint(canvas, tree, rows, { scroll, zoomed, cursor, fn, matches }) {
  const context = freshContext(canvas);
  const [text, accent] = [themeValue("--text"), themeValue("--accent")];
  context.font = `12px ${themeValue("--mono")}`;
  context.textBaseline = "middle";
  const characterWidth = context.measureText("m").width;
  const first = Math.floor(scroll / ROW_HEIGHT);
  for (const row of rows.slice(first, first + 2 + canvas.clientHeight / ROW_HEIGHT)) {
    for (const { node, x, width } of row) {
      const y = node.depth * ROW_HEIGHT - scroll;
      const drawn = width > 3 ? width - 1 : width;
      context.globalAlpha = node.depth < zoomed.depth ? 0.55 : 1;
      context.fillStyle = matches?.functions[node.fn] ? matchColor() : boxColor(tree, node);
      context.fillRect(x, y, drawn, ROW_HEIGHT - 1);
      context.globalAlpha = 1;
      if (node === cursor || (node.fn === fn && fn >= 0)) {
        context.strokeStyle = node === cursor ? text : accent;
        context.lineWidth = Math.min(drawn, node === cursor ? 2 : 1);
        context.strokeRect(x + 0.5, y + 0.5, Math.max(0, drawn - 1), ROW_HEIGHT - 2);
      }
      const room = Math.floor((drawn - 2 * TEXT_MARGIN) / characterWidth);
      if (room < 3) continue;
      const name = tree.profile.outlines[node.fn] ?? nodeName(tree, node);
      const shown = name.length > room ? `${name.slice(0, room - 1)}…` : name;
      context.fillStyle = text;
      context.fillText(shown, x + TEXT_MARGIN, y + ROW_HEIGHT / 2, drawn - TEXT_MARGIN);
    }
  }
}

/**
 * @param {CallTree} tree
 * @param {TreeNode} node
 */
export function nodeName(tree, node) {
  if (node.parent) return tree.profile.names[node.fn];
  if (!node.width) return "no samples";
  return tree.inverted ? "all, from the leaves" : "all";
}

/**
 * @param {CallTree} tree
 * @param {TreeNode} node
 */
function boxColor(tree, node) {
  const { profile, selected } = tree;
  if (!selected.sides) {
    return node.parent ? kindColor(profile.kinds[node.fn], profile.names[node.fn]) : changeColor(0);
  }
  const [before, after] = selected.sides.map((weights) => tree.cost(node, weights));
  if (isNoise(profile, before, after)) return changeColor(0);
  return changeColor((after - before) / Math.max(Math.abs(before), Math.abs(after)));
}
