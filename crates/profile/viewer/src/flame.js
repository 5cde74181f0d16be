// The flame graph's pointer and keys.

import { byId, element } from "./dom.js";
import { layOut, nodeName, paint, ROW_HEIGHT } from "./paint.js";
import { describeCost } from "./selection.js";
import { pathOf } from "./tree.js";

/** @import { Box } from "./paint.js" */
/** @import { Matches } from "./search.js" */
/** @import { Update } from "./state.js" */
/** @import { CallTree, TreeNode } from "./tree.js" */

export class Flame {
  canvas = byId("flame", HTMLCanvasElement);
  viewport = byId("graph", HTMLElement);
  tooltip = byId("tooltip", HTMLElement);
  /** @type {Box[][]} */
  rows = [];
  /** @type {TreeNode | null} */
  cursor = null;
  /** @type {Matches | null} */
  matches = null;
  fn = -1;

  /**
   * @param {CallTree} tree
   * @param {Update} update
   */
  constructor(tree, update) {
    this.tree = tree;
    this.zoomed = tree.root;
    this.update = update;
    this.viewport.addEventListener("scroll", () => this.draw());
    this.canvas.addEventListener("pointermove", (event) => this.hover(event));
    this.canvas.addEventListener("pointerleave", () =>
      this.tooltip.toggleAttribute("hidden", true),
    );
    this.canvas.addEventListener("keydown", (event) => this.press(event));
    this.canvas.addEventListener("click", (event) => {
      const node = this.nodeAt(event);
      // The first click of a double one has zoomed, and put another frame under the pointer.
      if (node && event.detail < 2) this.choose(node, true);
    });
  }

  /**
   * @param {CallTree} tree
   * @param {string} zoom
   * @param {number} fn
   * @param {Matches | null} matches
   */
  show(tree, zoom, fn, matches) {
    const zoomed = tree.find(zoom);
    const moved = tree !== this.tree || pathOf(zoomed) !== pathOf(this.zoomed);
    if (tree !== this.tree || this.cursor?.fn !== fn) this.cursor = null;
    if (moved && this.cursor?.fn === -1) this.cursor = null;
    Object.assign(this, { tree, zoomed, fn, matches });
    this.rows = layOut(tree, zoomed, this.viewport.clientWidth);
    byId("extent", HTMLElement).style.height = `${this.rows.length * ROW_HEIGHT}px`;
    this.canvas.style.height = `${this.viewport.clientHeight}px`;
    if (moved) this.scrollToShow(zoomed, this.viewport.clientHeight / 2);
    this.draw();
    const node = this.cursor ?? zoomed;
    byId("status", HTMLElement).textContent =
      `${tree.profile.outlines[node.fn] ?? nodeName(tree, node)}: ${this.describe(node)}`;
  }

  draw() {
    const { zoomed, cursor, fn, matches } = this;
    this.tooltip.hidden = true;
    paint(this.canvas, this.tree, this.rows, {
      scroll: this.viewport.scrollTop,
      zoomed,
      cursor,
      fn,
      matches,
    });
  }

  /**
   * @param {TreeNode} node
   * @param {number} below How much of what is below it must be in view too.
   */
  scrollToShow(node, below) {
    const { viewport } = this;
    const top = node.depth * ROW_HEIGHT;
    viewport.scrollTop = Math.min(
      top,
      Math.max(viewport.scrollTop, top + below - viewport.clientHeight),
    );
  }

  /** @param {TreeNode} node */
  describe(node) {
    const { profile, selected } = this.tree;
    const costs = (selected.sides ?? [selected.weights]).map((side) => this.tree.cost(node, side));
    return describeCost(profile, selected, costs);
  }

  /** @param {MouseEvent} event */
  nodeAt({ offsetX, offsetY }) {
    const row = this.rows[Math.floor((offsetY + this.viewport.scrollTop) / ROW_HEIGHT)];
    return row?.find(({ x, width }) => offsetX >= x && offsetX < x + width)?.node;
  }

  /** @param {PointerEvent} event */
  hover(event) {
    const { tooltip } = this;
    const node = this.nodeAt(event);
    tooltip.hidden = !node;
    this.canvas.style.cursor = node ? "pointer" : "";
    if (!node) return;
    tooltip.replaceChildren(
      element("h2", {}, nodeName(this.tree, node)),
      element("p", {}, this.describe(node)),
    );
    // At the left edge first, so that it is measured at its natural width.
    tooltip.style.left = "0";
    tooltip.style.left = `${Math.min(event.clientX + 12, innerWidth - tooltip.offsetWidth - 8)}px`;
    tooltip.style.top = `${event.clientY + 18}px`;
  }

  /**
   * @param {TreeNode} node
   * @param {boolean} zoom
   */
  choose(node, zoom) {
    this.cursor = node;
    const fn = this.tree.profile.names[node.fn] ?? "";
    if (zoom) this.update({ fn, zoom: pathOf(node) });
    else this.update({ fn }, "arrows");
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const node = this.cursor ?? this.zoomed;
    const row = this.rows[node.depth] ?? [];
    const column = row.findIndex((box) => box.node === node);
    /** @type {Record<string, TreeNode | null | undefined>} */
    const targets = {
      ArrowUp: node.parent,
      ArrowDown: node.members
        ? node === this.zoomed
          ? row[0]?.node
          : null
        : this.rows[node.depth + 1]?.find((box) => box.node.parent === node)?.node,
      ArrowLeft: row[column - 1]?.node,
      ArrowRight: row[column + 1]?.node,
      Enter: node,
      Escape: this.zoomed.parent,
    };
    if (!(event.key in targets)) return;
    event.preventDefault();
    const target = targets[event.key];
    if (!target) return;
    this.scrollToShow(target, ROW_HEIGHT);
    this.choose(target, !event.key.startsWith("Arrow"));
  }
}
