// Laying the flame graph out, and drawing the rows that are in view.

import { changeColor, kindColor, matchColor } from "./colors.js";
import { freshContext, themeValue } from "./dom.js";
import { formatCount } from "./format.js";
import { isNoise } from "./selection.js";

/** @import { Matches } from "./search.js" */
/** @import { CallTree, TreeNode } from "./tree.js" */

/** @typedef {{node: TreeNode, x: number, width: number}} Box */

export const ROW_HEIGHT = 18;
const NARROWEST_BOX = 0.5;
const TEXT_MARGIN = 4;

/**
 * The boxes of each row, with `zoomed` and its callers at full width. The children of a frame that
 * are too narrow to draw share one block. If that is `zoomed`, they take its place.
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
  /** @type {(children: TreeNode[], start: number, row: Box[]) => Box[]} */
  const place = (children, start, row) => {
    let x = start;
    for (const [index, child] of children.entries()) {
      const { parent } = child;
      const isNarrow = parent && child.width * scale < NARROWEST_BOX;
      const skipped = (parent?.children?.length ?? 0) - children.length + index;
      const node = isNarrow ? tree.narrowChildren(parent, skipped) : child;
      if (node.width * scale >= NARROWEST_BOX) row.push({ node, x, width: node.width * scale });
      if (isNarrow) break;
      x += node.width * scale;
    }
    return row;
  };
  let row = zoomed.members ? place(zoomed.members, 0, []) : [{ node: zoomed, x: 0, width }];
  while (row.length) {
    rows.push(row);
    /** @type {Box[]} */
    const below = [];
    for (const { node, x } of row) place(tree.children(node), x, below);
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
      if (matches && node.members) {
        const found = node.members.filter((member) => matches.functions[member.fn]);
        const share = found.reduce((all, member) => all + member.width, 0) / node.width;
        context.fillStyle = matchColor();
        context.fillRect(x, y, share && Math.max(NARROWEST_BOX, share * drawn), ROW_HEIGHT - 1);
      }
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
  const count = node.members?.length;
  if (count) return `${formatCount(count)} narrow frame${count > 1 ? "s" : ""}`;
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
    if (selected.signed) return changeColor(tree.cost(node, selected.weights) / (node.width || 1));
    return node.fn < 0 ? changeColor(0) : kindColor(profile.kinds[node.fn], profile.names[node.fn]);
  }
  const [before, after] = selected.sides.map((weights) => tree.cost(node, weights));
  if (isNoise(profile, before, after)) return changeColor(0);
  return changeColor((after - before) / Math.max(Math.abs(before), Math.abs(after)));
}
