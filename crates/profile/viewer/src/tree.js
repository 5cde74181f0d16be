// The call tree. A node's children are found when they are first needed, so that the cost of
// opening a profile follows what is on the screen, and not the size of the whole tree.

/** @import { Profile } from "./data.js" */
/** @import { Selected } from "./selection.js" */

/**
 * @typedef {object} TreeNode
 * @property {number} fn -1 at the root, and in a block of narrow frames.
 * @property {number} depth
 * @property {TreeNode | null} parent
 * @property {TreeNode[] | null} children Widest first.
 * @property {number} start Where its samples begin in the tree's order.
 * @property {number} count How many it has.
 * @property {number} width The sum of its samples' sizes, whatever their signs.
 * @property {TreeNode[]} [members] If it is a block of narrow frames, those.
 * @property {TreeNode} [block] The last such block that was made of its children.
 */

/**
 * @param {number} fn
 * @param {TreeNode | null} parent
 * @returns {TreeNode}
 */
function emptyNode(fn, parent) {
  const depth = parent ? parent.depth + 1 : 0;
  return { fn, depth, parent, children: null, start: 0, count: 0, width: 0 };
}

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
    const order = new Uint32Array(weights.length);
    /** The sum of the sizes before each place in the order, until sorting changes that. */
    const before = new Float64Array(weights.length + 1);
    let count = 0;
    for (let sample = 0; sample < weights.length; sample++) {
      // What is gone in a comparison has no width, but is part of its callers' change.
      if (!(weights[sample] || sides?.[0][sample] || sides?.[1][sample])) continue;
      order[count++] = sample;
      before[count] = before[count - 1] + Math.abs(weights[sample]);
    }
    this.order = order;
    this.before = before;
    this.unsorted = new Uint32Array(count);
    this.groupOf = new Uint32Array(count);
    this.groupOfFunction = new Uint32Array(profile.names.length);
    /** @type {TreeNode} */
    this.root = Object.assign(emptyNode(-1, null), { count, width: before[count] });
  }

  /** @param {TreeNode} node */
  children(node) {
    const { names, isSorted } = this.profile;
    const isInOrder = isSorted && !this.inverted;
    node.children ??= (isInOrder ? this.findCallees(node) : this.sortByNext(node))
      .filter((child) => child.fn >= 0 && child.width)
      .sort((a, b) => b.width - a.width || (names[a.fn] < names[b.fn] ? -1 : 1));
    return node.children;
  }

  /**
   * One node that stands for all but the `skipped` widest children of `parent`.
   * @param {TreeNode} parent
   * @param {number} skipped
   */
  narrowChildren(parent, skipped) {
    const children = this.children(parent);
    if (parent.block?.members?.length === children.length - skipped) return parent.block;
    const members = children.slice(skipped);
    const width = members.reduce((all, member) => all + member.width, 0);
    parent.block = { ...emptyNode(-1, parent), children: [], members, width };
    return parent.block;
  }

  /**
   * From the roots, the samples are in order already, so bisection finds where each run ends.
   * @param {TreeNode} parent
   */
  findCallees(parent) {
    const { order, before } = this;
    const { starts, frameFunctions } = this.profile;
    /** @param {number} at */
    const calleeAt = (at) => {
      const frame = starts[order[at]] + parent.depth;
      return frame < starts[order[at] + 1] ? frameFunctions[frame] : -1;
    };
    const runs = [];
    for (let start = parent.start, end = start + parent.count; start < end; ) {
      const run = emptyNode(calleeAt(start), parent);
      let low = start + 1;
      for (let high = end; low < high; ) {
        const middle = (low + high) >>> 1;
        if (calleeAt(middle) === run.fn) low = middle + 1;
        else high = middle;
      }
      run.start = start;
      run.count = low - start;
      run.width = before[low] - before[start];
      runs.push(run);
      start = low;
    }
    return runs;
  }

  /**
   * Sorts a node's samples by their next function, and makes a child of each run.
   * @param {TreeNode} parent
   */
  sortByNext(parent) {
    const { order, unsorted, groupOf, groupOfFunction, inverted } = this;
    const { starts, frameFunctions } = this.profile;
    const { weights } = this.selected;
    const { depth, start, count } = parent;
    // The first group takes the stacks that end here.
    const groups = [emptyNode(-1, parent)];
    for (let at = start; at < start + count; at++) {
      const sample = order[at];
      let group = 0;
      if (depth < starts[sample + 1] - starts[sample]) {
        const fn =
          frameFunctions[inverted ? starts[sample + 1] - 1 - depth : starts[sample] + depth];
        groupOfFunction[fn] ||= groups.push(emptyNode(fn, parent)) - 1;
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
    return groups;
  }

  /**
   * @param {TreeNode} node
   * @param {Float64Array} weights
   * @returns {number}
   */
  cost({ start, count, members }, weights) {
    if (members) return members.reduce((all, member) => all + this.cost(member, weights), 0);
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
    const [steps, skipped] = path.split("~");
    for (const step of steps.split(".").filter(Boolean)) {
      const next = this.children(node).find((child) => String(child.fn) === step);
      if (!next) return node;
      node = next;
    }
    return this.children(node)[Number(skipped)] ? this.narrowChildren(node, Number(skipped)) : node;
  }
}

/**
 * @param {TreeNode} node
 * @returns {string}
 */
export function pathOf(node) {
  if (node.members && node.parent?.children)
    return `${pathOf(node.parent)}~${node.parent.children.length - node.members.length}`;
  const steps = [];
  for (let at = node; at.parent; at = at.parent) steps.push(at.fn);
  return steps.reverse().join(".");
}
