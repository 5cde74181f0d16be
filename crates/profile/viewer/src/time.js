// The three views of time: the timeline, the threads' tracks and the heat map.

import { byId } from "./dom.js";
import { HeatMap } from "./heat.js";
import { Threads } from "./threads.js";
import { Timeline } from "./timeline.js";

/** @import { Profile } from "./data.js" */
/** @import { Matches } from "./search.js" */
/** @import { Selected } from "./selection.js" */
/** @import { Remember, State, Update } from "./state.js" */

export class TimeViews {
  /**
   * @param {Profile} profile
   * @param {{bucket: number, end: number}} times
   * @param {() => State} current
   * @param {Update} update
   */
  constructor(profile, { bucket, end }, current, update) {
    this.timeline = new Timeline(profile, bucket, end, update);
    this.threads = new Threads(profile, this.timeline, current, update);
    this.heatMap = new HeatMap(profile, this.timeline, update);
    byId("show-threads", HTMLElement).hidden = !this.threads.rows.length;
    byId("show-heat", HTMLElement).hidden = false;
  }

  /** @param {State} state */
  showsThreads({ threads }) {
    return this.threads.rows.length > 0 && (threads ? threads === "1" : this.threads.isTelling);
  }

  /**
   * @param {State} state
   * @param {{view: Profile, selected: Selected, matches: Matches | null, theme: string}} shown
   * @param {Remember} remember
   */
  show(state, { view, selected, matches, theme }, remember) {
    const [hasThreads, hasHeat] = [this.showsThreads(state), Boolean(state.heat)];
    for (const [name, isShown] of Object.entries({ threads: hasThreads, heat: hasHeat })) {
      byId(`${name}-view`, HTMLElement).hidden = !isShown;
      byId(`show-${name}`, HTMLElement).ariaPressed = String(isShown);
    }
    byId("remark", HTMLElement).textContent = this.timeline.remark(state.time);
    const inputs = [selected, matches, theme, innerWidth];
    remember(inputs, () => this.timeline.show(state, view, selected, matches), "timeline");
    if (hasThreads) {
      const { metric } = selected;
      remember([metric, theme, innerWidth], () => this.threads.draw(metric), "threads");
      this.threads.mark(state);
    }
    if (hasHeat)
      remember([...inputs, state.heat], () => this.heatMap.show(state, selected, matches), "heat");
  }
}
