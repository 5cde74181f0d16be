// A track for each thread, under the timeline. Its colours tell when the thread ran and when it waited.

import { isDark } from "./colors.js";
import { byId, element, followDrags, freshContext, swatch } from "./dom.js";
import { chosenBuckets } from "./selection.js";

/** @import { Profile } from "./data.js" */
/** @import { Selected } from "./selection.js" */
/** @import { State, Update } from "./state.js" */
/** @import { Timeline } from "./timeline.js" */

/**
 * @typedef {object} Track
 * @property {string} name
 * @property {[key: string, value: string][]} labels Those that choose it.
 * @property {number} busy Its cost while it was running.
 * @property {number} cost
 */

const THREAD_STATES = ["running", "runnable", "asleep"];
/** A track is known by the first of these labels that its samples have. */
const TRACK_KEYS = [["gpu.device", "gpu.stream"], ["tid"], ["thread"]];
const MAX_TRACKS = 200;

/** @param {number} state */
function stateColor(state) {
  return (isDark() ? ["#3f9a5c", "#d0703a", "#3b4454"] : ["#4fb26e", "#ee8f4b", "#ccd4e2"])[state];
}

/**
 * For each set of labels, its index in the states above. Without the label, a thread was running.
 * @param {Profile} profile
 */
export function statesOf({ labelSets }) {
  const stateOf = (/** @type {string[][]} */ set) => set.find(([key]) => key === "state")?.[1];
  return labelSets.map((set) => Math.max(0, THREAD_STATES.indexOf(stateOf(set) ?? "")));
}

export class Threads {
  panel = byId("tracks", HTMLElement);

  /**
   * @param {Profile} profile
   * @param {Timeline} timeline
   * @param {() => State} current
   * @param {Update} update
   */
  constructor(profile, timeline, current, update) {
    this.profile = profile;
    this.timeline = timeline;
    this.states = statesOf(profile);
    const { tracks, trackOf } = findTracks(profile, this.states);
    this.trackOf = trackOf;
    /** Whether the tracks tell more than the timeline does. */
    this.isTelling = tracks.length > 1 || (tracks.length > 0 && this.states.some(Boolean));
    this.more = tracks.length - MAX_TRACKS;
    this.rows = tracks.slice(0, MAX_TRACKS).map((track) => {
      const isChosen = () => {
        const labels = new URLSearchParams(current().labels);
        return track.labels.every(([key, value]) => labels.get(key) === value);
      };
      const choosing = (/** @type {boolean} */ chosen) => {
        const labels = new URLSearchParams(current().labels);
        for (const key of [...TRACK_KEYS.flat(), "pid", "process"]) labels.delete(key);
        for (const [key, value] of chosen ? track.labels : []) labels.set(key, value);
        return String(labels);
      };
      const toggle = () => update({ labels: choosing(!isChosen()) });
      const canvas = element("canvas", { ariaHidden: "true" });
      followDrags(
        canvas,
        (from, to, drag) =>
          update({ labels: choosing(true), time: timeline.between(from.x, to.x) }, drag),
        toggle,
      );
      const button = element(
        "button",
        { type: "button", title: track.name, onclick: toggle },
        track.name,
      );
      return { track, canvas, button, isChosen };
    });
  }

  /** Draws the tracks. @param {Selected["metric"]} metric */
  draw(metric) {
    const { profile, rows, trackOf, states } = this;
    const more = this.more > 0 ? [`${this.more} more threads are in the menus.`] : [];
    if (!this.panel.children.length)
      this.panel.append(...rows.flatMap(({ canvas, button }) => [canvas, button]), ...more);
    const legend = THREAD_STATES.map((name, state) =>
      element("li", {}, swatch(stateColor(state)), name),
    );
    byId("states", HTMLElement).replaceChildren(...(states.some(Boolean) ? legend : []));

    const { bucketWidth, bucketsPerBar } = this.timeline.barSize();
    const count = Math.ceil(this.timeline.end / this.timeline.bucket / bucketsPerBar) + 1;
    const bars = new Map(
      rows.map(({ track }) => [track, THREAD_STATES.map(() => new Float64Array(count))]),
    );
    const { cells, labels } = profile;
    const values = profile.values[profile.metrics.indexOf(metric)];
    cells.samples.forEach((sample, cell) => {
      const track = trackOf[labels[sample]];
      const layer = track && bars.get(track)?.[states[labels[sample]]];
      const bar = Math.floor(cells.buckets[cell] / bucketsPerBar);
      if (layer) layer[bar] += Math.abs(values[sample]) * cells.shares[cell];
    });
    // A bar is full if its thread had a cost all the time. Without a unit of time, the tallest is.
    const seconds = metric.unit === "samples" ? profile.period : (metric.nanoseconds ?? 0) / 1e9;
    const tallest = () => Math.max(...[...bars.values()].flat().map((layer) => Math.max(...layer)));
    const full = seconds
      ? (bucketsPerBar * this.timeline.bucket) / (seconds * metric.scale)
      : tallest();
    rows.forEach(({ canvas, track }) => {
      const [context, height] = [freshContext(canvas), canvas.clientHeight];
      const layers = bars.get(track) ?? [];
      for (let bar = 0; bar < count; bar++) {
        const [left, right] = [bar, bar + 1].map((edge) =>
          Math.round(edge * bucketsPerBar * bucketWidth),
        );
        const scale = height / Math.max(full, layers[0][bar] + layers[1][bar] + layers[2][bar]);
        let y = height;
        layers.forEach((layer, state) => {
          if (!layer[bar]) return;
          y -= layer[bar] * scale;
          context.fillStyle = stateColor(state);
          context.fillRect(left, y, right - left, layer[bar] * scale);
        });
      }
    });
  }

  /** Shows which thread and which stretch of time are chosen. @param {State} state */
  mark(state) {
    const chosen = this.rows.filter((row) => row.isChosen());
    for (const row of this.rows) {
      row.button.ariaPressed = String(chosen.includes(row));
      row.canvas.style.opacity = chosen.length && !chosen.includes(row) ? "0.35" : "";
    }
    const { bucket, end } = this.timeline;
    const range = chosenBuckets(this.profile, state) ?? [0, Infinity];
    ["--from", "--to"].forEach((name, side) => {
      this.panel.style.setProperty(name, `${Math.min(100, (100 * range[side] * bucket) / end)}%`);
    });
  }
}

/**
 * The tracks, busiest first, and the one that each set of labels belongs to.
 * @param {Profile} profile
 * @param {number[]} states
 */
function findTracks({ labelSets, labels, values, metric }, states) {
  /** @type {Map<string, Track>} */
  const known = new Map();
  const trackOf = labelSets.map((set) => {
    const all = new Map(set);
    const keys = TRACK_KEYS.find((keys) => keys.every((key) => all.has(key)));
    if (!keys) return null;
    const labels = set.filter(([key]) => keys.includes(key));
    const [first, second] = labels.map(([, value]) => value);
    const id = keys[0] === "tid" ? first : "";
    const name = second
      ? `GPU ${first}, stream ${second}`
      : `${all.get("thread") ?? ""} ${id}`.trim();
    // A thread that changes its name keeps its track.
    const track = known.get(String(labels)) ?? { name, labels, busy: 0, cost: 0 };
    known.set(String(labels), track);
    return track;
  });
  values[metric].forEach((value, sample) => {
    const track = trackOf[labels[sample]];
    if (!track) return;
    track.cost += Math.abs(value);
    if (!states[labels[sample]]) track.busy += Math.abs(value);
  });
  return {
    tracks: [...known.values()].sort((a, b) => b.busy - a.busy || b.cost - a.cost),
    trackOf,
  };
}
