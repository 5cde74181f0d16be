// Regular expressions that take time in proportion to the text. The browser's own backtrack, so
// that `.*.*alloc` would hold the page for seconds. Here they only judge single characters.

/**
 * One step of a program. It takes a character, checks a condition, or goes on in several ways.
 * @typedef {object} Step
 * @property {RegExp} [character]
 * @property {string} [condition] One of `^`, `$`, `\b` and `\B`.
 * @property {number[]} next
 */

/** Adds the steps of a piece of an expression, given the step after it. Returns its first. */
/** @typedef {(next: number) => number} Piece */

/**
 * All the steps that the text so far can have led to.
 * @typedef {object} Position
 * @property {number[]} steps
 * @property {string} before A character of the same sort as the last, or none at the start.
 * @property {(Position | undefined)[]} after Where each character leads, once that is known.
 */

const TOKENS =
  /\[(?:\\.|[^\]\\])*\]|\\(?:x[\da-f]{2}|u[\da-f]{4}|.)|\(\?<\w+>|\(\?.|(?:[*+?]|\{\d+(?:,\d*)?\})\??|./gis;
const MAX_STEPS = 2000;
/** How many steps may be followed in one search, besides those whose outcome is remembered. */
const MAX_WORK = 3_000_000;
const END_OF_TEXT = 0;
const MATCHED = 0;

export class Expression {
  /** @type {Step[]} */
  steps = [{ next: [] }];
  /** @type {Map<string, Position>} */
  positions = new Map();
  /** @type {Position} */
  found = { steps: [], before: "", after: [] };
  work = 0;

  /**
   * Throws an error that says why, if `source` cannot be used. So does `test`.
   * @param {string} source
   * @param {string} flags
   */
  constructor(source, flags) {
    try {
      new RegExp(source, flags);
    } catch {
      throw new Error("is not a regular expression");
    }
    this.flags = flags;
    /** @type {string[]} */
    this.tokens = [...(source.match(TOKENS) ?? [])].reverse();
    this.first = this.alternatives()(MATCHED);
    this.start = this.position([], "");
  }

  /** @returns {Piece} */
  alternatives() {
    /** @type {Piece[][]} */
    const branches = [[]];
    for (let token = this.tokens.pop(); token && token !== ")"; token = this.tokens.pop()) {
      if (token === "|") branches.push([]);
      else branches[branches.length - 1].push(this.repeated(this.atom(token)));
    }
    return (next) =>
      this.add({ next: branches.map((all) => all.reduceRight((at, piece) => piece(at), next)) });
  }

  /**
   * @param {string} token
   * @returns {Piece}
   */
  atom(token) {
    if (/^\((\?:|\?<\w+>)?$/.test(token)) return this.alternatives();
    if (/^(\(|\\[1-9k])/.test(token))
      throw new Error("looks around or refers back, which is not supported");
    if (/^([$^]|\\[bB])$/.test(token))
      return (next) => this.add({ condition: token, next: [next] });
    const character = new RegExp(token, this.flags);
    return (next) => this.add({ character, next: [next] });
  }

  /**
   * @param {Piece} piece
   * @returns {Piece}
   */
  repeated(piece) {
    const count = /^(?:([*+?])|\{(\d+)(,?)(\d*)\})/.exec(this.tokens.at(-1) ?? "");
    if (!count) return piece;
    this.tokens.pop();
    const [, sign, from, comma, to] = count;
    const least = sign ? Number(sign === "+") : Number(from);
    const most = sign === "?" ? 1 : sign || (comma && !to) ? Infinity : Number(to || from);
    return (next) => {
      let at = next;
      if (most === Infinity) {
        at = this.add({ next: [next] });
        this.steps[at].next.push(piece(at));
      } else {
        for (let left = most - least; left > 0; left--) at = this.add({ next: [piece(at), next] });
      }
      for (let left = least; left > 0; left--) at = piece(at);
      return at;
    };
  }

  /** @param {Step} step */
  add(step) {
    if (this.steps.length >= MAX_STEPS) throw new Error("is too complex an expression");
    return this.steps.push(step) - 1;
  }

  /** Whether it matches somewhere in `text`. @param {string} text */
  test(text) {
    let at = this.start;
    for (let index = 0; index <= text.length && at !== this.found; index++) {
      const code = index < text.length ? text.charCodeAt(index) : END_OF_TEXT;
      at.after[code] ??= this.advance(at, code);
      at = at.after[code] ?? at;
    }
    return at === this.found;
  }

  /**
   * @param {Position} from
   * @param {number} code
   */
  advance({ steps, before }, code) {
    const character = code === END_OF_TEXT ? "" : String.fromCharCode(code);
    const isWord = /\w/.test(character);
    const isEdge = isWord !== (before === "a");
    /** @type {Record<string, boolean>} */
    const holds = { "^": !before, $: !character, "\\b": isEdge, "\\B": !isEdge };
    // A match may start anywhere. The loop also visits what is added to the set meanwhile.
    const reached = new Set([this.first, ...steps]);
    const taken = [];
    for (const index of reached) {
      const step = this.steps[index];
      if (step.character) {
        if (step.character.test(character)) taken.push(step.next[0]);
      } else if (!step.condition || holds[step.condition]) {
        for (const next of step.next) reached.add(next);
      }
    }
    this.work += reached.size + 20;
    if (this.work > MAX_WORK) throw new Error("is too complex an expression");
    return reached.has(MATCHED) ? this.found : this.position(taken, isWord ? "a" : " ");
  }

  /**
   * @param {number[]} taken
   * @param {string} before
   */
  position(taken, before) {
    const steps = [...new Set(taken)].sort((a, b) => a - b);
    const key = before + steps.join();
    const position = this.positions.get(key) ?? { steps, before, after: [] };
    this.positions.set(key, position);
    return position;
  }
}
