// Cost over time. Dragging over it chooses a stretch.

import { KINDS, kindColor, matchColor } from "./colors.js";
import { byId, followDrags, freshContext, themeValue } from "./dom.js";
import { formatCost } from "./format.js";
import { chosenBuckets } from "./selection.js";
import { parseTime } from "./state.js";

/** @import { Profile } from "./data.js" */
/** @import { Matches } from "./search.js" */
/** @import { Selected } from "./selection.js" */
/** @import { State, Update } from "./state.js" */

const AXIS_HEIGHT = 14;
const NARROWEST_BAR = 3;
const BYTES = { name: "memory", unit: "bytes", scale: 1, nanoseconds: null };

export class Timeline {
  canvas = byId("timeline", HTMLCanvasElement);
  inputs = [byId("from", HTMLInputElement), byId("to", HTMLInputElement)];

  /**
   * @param {Profile} profile
   * @param {number} bucket
   * @param {number} end
   * @param {Update} update
   */
  constructor(profile, bucket, end, update) {
    this.profile = profile;
    this.bucket = bucket;
    this.end = end;
    byId("time", HTMLElement).hidden = false;
    const [from, to] = this.inputs;
    [from.placeholder, to.placeholder] = ["0", String(Number(end.toFixed(3)))];
    for (const input of this.inputs) {
      input.addEventListener("change", () => {
        update({ time: from.value || to.value ? `${from.value}..${to.value}` : "" });
      });
    }
    followDrags(
      this.canvas,
      (from, to, drag) => update({ time: this.between(from.x, to.x) }, drag),
      () => update({ time: "" }),
    );
  }

  /** The stretch between two places on the canvas, as the state holds it. @param {number[]} edges */
  between(...edges) {
    const timeAt = (/** @type {number} */ x) => {
      const time = Math.min(1, Math.max(0, x / this.canvas.clientWidth)) * this.end;
      return Number((Math.round(time / this.bucket) * this.bucket).toFixed(6));
    };
    return [Math.min(...edges), Math.max(...edges)].map(timeAt).join("..");
  }

  /** A bar spans several sampling periods, or the beat of the two clocks would show as stripes. */
  barSize() {
    const bucketWidth = (this.canvas.clientWidth * this.bucket) / this.end;
    const steady = Math.min(4 * (this.profile.period ?? 0), this.end / 50) / this.bucket;
    const bucketsPerBar = Math.ceil(Math.max(NARROWEST_BAR / bucketWidth, steady));
    return { bucketWidth, bucketsPerBar };
  }

  /**
   * @param {State} state
   * @param {Profile} view The profile with the frames that are shown.
   * @param {Selected} selected
   * @param {Matches | null} matches
   */
  show(state, view, selected, matches) {
    const context = freshContext(this.canvas);
    const width = this.canvas.clientWidth;
    const height = this.canvas.clientHeight - AXIS_HEIGHT;
    const { bucketWidth, bucketsPerBar } = this.barSize();
    const colors = [matchColor(), ...Object.keys(KINDS).map((kind) => kindColor(kind))];
    const bars = this.bars(view, selected, matches, bucketsPerBar);
    const tallest = Math.max(...[...bars.values()].map((bar) => bar.reduce((a, b) => a + b)));
    const barWidth = bucketsPerBar * bucketWidth;
    for (const [index, bar] of bars) {
      const [left, right] = [index, index + 1].map((edge) => Math.round(edge * barWidth));
      let y = height;
      bar.forEach((cost, layer) => {
        y -= (cost / tallest) * height;
        context.fillStyle = colors[layer];
        context.fillRect(left, y, right - left, (cost / tallest) * height);
      });
    }
    this.memory(context, width, height);
    const range = chosenBuckets(this.profile, state);
    if (range)
      this.veil(
        context,
        range.map((edge) => Math.min(width, edge * bucketWidth)),
        width,
        height,
      );
    this.axis(context, width, height);
    const times = state.time.split("..");
    [this.inputs[0].value, this.inputs[1].value] = [times[0], times[1] ?? ""];
  }

  /** What the reader should know about the times that were given. @param {string} time */
  remark(time) {
    const range = parseTime(time);
    if (!range) return time && "That is not a range of seconds, so all of the time is shown.";
    if (range[0] >= this.end) return `The profile ends at ${this.inputs[1].placeholder} s.`;
    if (range[0] === Number(time.split("..")[0])) return "";
    return `The range was reversed, so ${range[0]} s to ${range[1]} s is shown.`;
  }

  /**
   * Each bar's cost in layers: what the search matches, then the rest by the kind of its leaf.
   * @param {Profile} view
   * @param {Selected} selected
   * @param {Matches | null} matches
   * @param {number} bucketsPerBar
   */
  bars({ cells, kinds, starts, frameFunctions }, { allTime }, matches, bucketsPerBar) {
    const layers = ["match", ...Object.keys(KINDS)];
    const layerOf = kinds.map((kind) => layers.indexOf(kind));
    /** @type {Map<number, Float64Array>} */
    const bars = new Map();
    cells.samples.forEach((sample, cell) => {
      const index = Math.floor(cells.buckets[cell] / bucketsPerBar);
      const bar = bars.get(index) ?? new Float64Array(layers.length);
      const layer = matches?.samples[sample] ? 0 : layerOf[frameFunctions[starts[sample + 1] - 1]];
      bar[layer] += Math.abs(allTime[sample]) * cells.shares[cell];
      bars.set(index, bar);
    });
    return bars;
  }

  /**
   * In a profile of allocations, a line shows the memory that all stacks together had in use.
   * @param {CanvasRenderingContext2D} context
   * @param {number} width
   * @param {number} height
   */
  memory(context, width, height) {
    const memory = this.profile.memory;
    const peak = memory?.highest.reduce((a, b) => Math.max(a, b), 0);
    if (!memory || !peak) return;
    const step = (width * memory.width) / this.end;
    const line = new Path2D();
    memory.highest.forEach((bytes, index) => {
      const y = height - (bytes / peak) * (height - 2);
      line.lineTo(index * step, y);
      line.lineTo((index + 1) * step, y);
    });
    const label = `memory in use, at most ${formatCost(peak, BYTES)}`;
    context.save();
    context.font = "10px system-ui, sans-serif";
    [context.strokeStyle, context.lineWidth] = [themeValue("--text"), 1.5];
    context.stroke(line);
    [context.strokeStyle, context.lineWidth] = [themeValue("--page"), 3];
    context.strokeText(label, 4, 12);
    context.fillStyle = themeValue("--text");
    context.fillText(label, 4, 12);
    context.restore();
    this.canvas.title = `The line is the ${label}. The bars show when memory was allocated.`;
  }

  /**
   * @param {CanvasRenderingContext2D} context
   * @param {number[]} edges
   * @param {number} width
   * @param {number} height
   */
  veil(context, [left, right], width, height) {
    context.globalAlpha = 0.7;
    context.fillStyle = themeValue("--page");
    context.fillRect(0, 0, left, height);
    context.fillRect(right, 0, width - right, height);
    context.globalAlpha = 1;
    context.strokeStyle = themeValue("--accent");
    context.strokeRect(left + 0.5, 0.5, right - left - 1, height - 1);
  }

  /**
   * @param {CanvasRenderingContext2D} context
   * @param {number} width
   * @param {number} top
   */
  axis(context, width, top) {
    const least = (this.end * 90) / width;
    const power = 10 ** Math.floor(Math.log10(least));
    const step = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
    context.font = "10px system-ui, sans-serif";
    context.fillStyle = themeValue("--faint");
    for (let tick = 0; step > 0 && tick * step < this.end; tick++) {
      const x = Math.round((tick * step * width) / this.end);
      context.fillRect(x, top, 1, 5);
      context.fillText(`${Number((tick * step).toPrecision(6))} s`, x + 3, top + AXIS_HEIGHT - 2);
    }
  }
}
