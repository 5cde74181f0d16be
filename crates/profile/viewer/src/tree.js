// The call tree. A node's children are found when they are first needed, so that the cost of
// opening a profile follows what is on the screen, and not the size of the whole tree.

/** @import { Profile } from "./data.js" */
/** @import { Selected } from "./selection.js" */

/**
 * @typedef {object} TreeNode
 * @property {number} fn -1 at the root.
 * @property {number} depth
 * @property {TreeNode | null} parent
 * @property {TreeNode[] | null} children Widest first.
 * @property {number} start Where its samples begin in the tree's order.
 * @property {number} count How many it has.
 * @property {number} width The sum of its samples' sizes, whatever their signs.
 */

export class CallTree {
  /**
   * @param {Profile} profile
   * @param {Selected} selected
   * @param {boolean} inverted
   */
  constructor(profile, selected, inverted) {
    this.profile = profile;
    this.selected = selected;
    this.inverted = inverted;
    const { weights, sides } = selected;
    // What is gone in a comparison has no width, but is part of its callers' change.
    this.order = new Uint32Array(weights.length)
      .map((_, sample) => sample)
      .filter((sample) => weights[sample] || sides?.[0][sample] || sides?.[1][sample]);
    this.unsorted = new Uint32Array(this.order.length);
    this.groupOf = new Uint32Array(this.order.length);
    this.groupOfFunction = new Uint32Array(profile.names.length);
    const width = weights.reduce((total, weight) => total + Math.abs(weight), 0);
    /** @type {TreeNode} */
    this.root = {
      fn: -1,
      depth: 0,
      parent: null,
      children: null,
      start: 0,
      count: this.order.length,
      width,
    };
  }

  /** @param {TreeNode} node */
  children(node) {
    node.children ??= this.split(node);
    return node.children;
  }

  /**
   * Sorts a node's samples by their next function, and makes a child of each run.
   * @param {TreeNode} parent
   */
  split(parent) {
    const { order, unsorted, groupOf, groupOfFunction, inverted } = this;
    const { starts, frameFunctions, names } = this.profile;
    const { weights } = this.selected;
    const { depth, start, count } = parent;
    /** @type {(fn: number) => TreeNode} */
    const child = (fn) => ({
      fn,
      depth: depth + 1,
      parent,
      children: null,
      start: 0,
      count: 0,
      width: 0,
    });
    // The first group takes the stacks that end here.
    const groups = [child(-1)];
    for (let at = start; at < start + count; at++) {
      const sample = order[at];
      let group = 0;
      if (depth < starts[sample + 1] - starts[sample]) {
        const fn =
          frameFunctions[inverted ? starts[sample + 1] - 1 - depth : starts[sample] + depth];
        groupOfFunction[fn] ||= groups.push(child(fn)) - 1;
        group = groupOfFunction[fn];
      }
      unsorted[at] = sample;
      groupOf[at] = group;
      groups[group].count++;
      groups[group].width += Math.abs(weights[sample]);
    }
    let end = start;
    for (const group of groups) {
      end += group.count;
      group.start = end;
      if (group.fn >= 0) groupOfFunction[group.fn] = 0;
    }
    for (let at = start; at < start + count; at++)
      order[--groups[groupOf[at]].start] = unsorted[at];
    return groups
      .filter((group) => group.fn >= 0 && group.width)
      .sort((a, b) => b.width - a.width || (names[a.fn] < names[b.fn] ? -1 : 1));
  }

  /**
   * @param {TreeNode} node
   * @param {Float64Array} weights
   */
  cost({ start, count }, weights) {
    let total = 0;
    for (let at = start; at < start + count; at++) total += weights[this.order[at]];
    return total;
  }

  /**
   * The node at a path from {@link pathOf}, or as far along it as the filters have left.
   * @param {string} path
   */
  find(path) {
    let node = this.root;
    for (const step of path.split(".")) {
      const next = this.children(node).find((child) => String(child.fn) === step);
      if (!next) break;
      node = next;
    }
    return node;
  }
}

/** @param {TreeNode} node */
export function pathOf(node) {
  const steps = [];
  for (let at = node; at.parent; at = at.parent) steps.push(at.fn);
  return steps.reverse().join(".");
}
