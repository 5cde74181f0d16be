// The heat map. Time runs down each column and then on to the next, so that what happens once in each
// column's length, such as a pause every second, lines up as a row.

import { isDark } from "./colors.js";
import { byId, followDrags, freshContext, themeValue } from "./dom.js";
import { formatSeconds } from "./format.js";
import { parseTime } from "./state.js";
import { statesOf } from "./threads.js";

/** @import { Profile } from "./data.js" */
/** @import { Point } from "./dom.js" */
/** @import { Matches } from "./search.js" */
/** @import { Selected } from "./selection.js" */
/** @import { State, Update } from "./state.js" */
/** @import { Timeline } from "./timeline.js" */

const MAX_COLUMNS = 600;
const MAX_HEAT_ROWS = 50;

export class HeatMap {
  canvas = byId("heat", HTMLCanvasElement);
  input = byId("column", HTMLInputElement);
  /** The seconds in a column, and how many columns and rows there are. */
  grid = { length: 1, columns: 1, rows: 1 };

  /**
   * @param {Profile} profile
   * @param {Timeline} timeline
   * @param {Update} update
   */
  constructor(profile, { bucket, end }, update) {
    this.profile = profile;
    this.bucket = bucket;
    this.end = end;
    const isLongEnough = (/** @type {number} */ length) =>
      length >= 10 * bucket && end / length <= 240;
    /** The length of a column, until the reader chooses one. */
    this.usualLength = (end < 4 ? [0.1, 1] : [1, 10, 60, 600, 3600]).find(isLongEnough) ?? end / 20;
    this.input.addEventListener("change", () => update({ heat: this.input.value || "0" }));
    /** @type {(from: Point, to: Point, drag?: unknown) => void} */
    const choose = (from, to, drag) => {
      const cells = [from, to].map((point) => this.cellAt(point));
      const edges = [Math.min(...cells), Math.max(...cells) + 1].map((cell) => this.startOf(cell));
      update({ time: edges.join("..") }, drag);
    };
    followDrags(this.canvas, choose, (at) => choose(at, at));
    this.canvas.addEventListener("pointermove", ({ offsetX: x, offsetY: y }) => {
      this.canvas.title = `${this.startOf(this.cellAt({ x, y }))} s`;
    });
  }

  /** Cells are numbered in order of time. @param {Point} point */
  cellAt({ x, y }) {
    const { columns, rows } = this.grid;
    /** @type {(share: number, count: number) => number} */
    const index = (share, count) => Math.min(count - 1, Math.max(0, Math.floor(share * count)));
    const { clientWidth, clientHeight } = this.canvas;
    return index(x / clientWidth, columns) * rows + index(y / clientHeight, rows);
  }

  /** @param {number} cell */
  startOf(cell) {
    return Number(((cell * this.grid.length) / this.grid.rows).toFixed(6));
  }

  /**
   * @param {State} state
   * @param {Selected} selected
   * @param {Matches | null} matches
   */
  show(state, selected, matches) {
    const { bucket, end, canvas } = this;
    const asked = Number(state.heat) > 0 ? Number(state.heat) : this.usualLength;
    const length = Math.min(Math.max(asked, end / MAX_COLUMNS, bucket), Math.max(end, bucket));
    // A cell spans a few sampling periods, or chance would leave it empty.
    const finest = Math.max(bucket, 4 * (this.profile.period ?? 0));
    const rows = Math.max(1, Math.min(MAX_HEAT_ROWS, Math.floor(length / finest + 1e-6)));
    const columns = Math.ceil(end / length - 1e-6);
    this.grid = { length, columns, rows };
    this.input.value = String(Number(length.toPrecision(6)));
    byId("cell", HTMLElement).textContent = `a cell is ${formatSeconds(length / rows)}`;

    const costs = this.costs(selected, matches);
    const hottest = costs.reduce((a, b) => Math.max(a, b), 0) || 1;
    const [from, to] = parseTime(state.time) ?? [0, Infinity];
    const context = freshContext(canvas);
    const [width, height] = [canvas.clientWidth / columns, canvas.clientHeight / rows];
    const [cold, hot] = isDark() ? [14, 58] : [95, 42];
    const empty = themeValue("--panel");
    costs.forEach((cost, cell) => {
      if (this.startOf(cell) >= end) return;
      const [column, row] = [Math.floor(cell / rows), cell % rows];
      const [left, right] = [column, column + 1].map((edge) => Math.round(edge * width));
      const [top, bottom] = [row, row + 1].map((edge) => Math.round(edge * height));
      context.globalAlpha = this.startOf(cell + 1) > from && this.startOf(cell) < to ? 1 : 0.3;
      context.fillStyle = cost ? `hsl(14 85% ${cold + ((hot - cold) * cost) / hottest}%)` : empty;
      context.fillRect(left, top, right - left, bottom - top);
    });
  }

  /**
   * Each cell's cost. Running and waiting add up to the same at all times, so where there are both,
   * only running counts. After a search, only what it matches does.
   * @param {Selected} selected
   * @param {Matches | null} matches
   */
  costs({ allTime }, matches) {
    const { cells, labels } = this.profile;
    const states = statesOf(this.profile);
    const runs = allTime.some((cost, sample) => cost && !states[labels[sample]]);
    const { length, columns, rows } = this.grid;
    const costs = new Float64Array(columns * rows);
    // A bucket is no longer than a cell, so it lies in one or two.
    const span = (this.bucket * rows) / length;
    cells.samples.forEach((sample, index) => {
      if (matches ? !matches.samples[sample] : runs && states[labels[sample]]) return;
      const start = cells.buckets[index] * span;
      const cell = Math.floor(start + 1e-6);
      const spill = Math.max(0, (start + span - cell - 1) / span - 1e-6);
      const cost = Math.abs(allTime[sample]) * cells.shares[index];
      costs[cell] += cost * (1 - spill);
      costs[cell + 1] += cost * spill;
    });
    return costs;
  }
}
