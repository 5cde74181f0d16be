// Building the page. Strings only ever become text nodes, so no name is parsed as markup.

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
export function byId(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page lacks #${id}`);
  return found;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Partial<HTMLElementTagNameMap[K]>} properties
 * @param {(Node | string)[]} children
 * @returns {HTMLElementTagNameMap[K]}
 */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** @param {string} color */
export function swatch(color) {
  const made = element("span", { className: "swatch" });
  made.style.background = color;
  return made;
}

/**
 * Clears a canvas and sizes it for the screen, to be drawn on in CSS pixels.
 * @param {HTMLCanvasElement} canvas
 */
export function freshContext(canvas) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const context = canvas.getContext("2d");
  if (!context) throw new Error("this browser cannot draw");
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

/** @param {string} name */
export function themeValue(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(name);
}

/**
 * Replaces what is in `parent`. If the focus was there, it moves to the element with the same key.
 * @param {HTMLElement} parent
 * @param {(Node | string)[]} children
 */
export function refill(parent, ...children) {
  const focused = document.activeElement;
  const hadFocus = focused instanceof HTMLElement && parent.contains(focused);
  parent.replaceChildren(...children);
  if (!hadFocus) return;
  const buttons = [...parent.querySelectorAll("button")];
  (buttons.find((button) => button.name === focused.getAttribute("name")) ?? buttons[0])?.focus();
}

/**
 * Lets the up and down arrows move between the buttons of the rows in `parent`.
 * @param {HTMLElement} parent
 */
export function walkRowsWithArrows(parent) {
  parent.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step) return;
    const buttons = [...parent.querySelectorAll("td button")];
    const next = buttons[buttons.indexOf(/** @type {Element} */ (event.target)) + step];
    if (next instanceof HTMLElement) next.focus();
    event.preventDefault();
  });
}

/** A pointer that moves less than this many pixels has clicked. */
const SHORTEST_DRAG = 3;

/**
 * Follows drags over a canvas. Each has its own `gesture`, and so makes one step in the history.
 * @param {HTMLCanvasElement} canvas
 * @param {(from: Point, to: Point, gesture: unknown) => void} dragged
 * @param {(at: Point) => void} clicked
 */
export function followDrags(canvas, dragged, clicked) {
  /** @type {Point | null} */
  let start = null;
  let hasMoved = false;
  canvas.addEventListener("pointerdown", ({ pointerId, offsetX, offsetY }) => {
    canvas.setPointerCapture(pointerId);
    [start, hasMoved] = [{ x: offsetX, y: offsetY }, false];
  });
  canvas.addEventListener("pointermove", ({ offsetX: x, offsetY: y }) => {
    if (!start || Math.hypot(x - start.x, y - start.y) < SHORTEST_DRAG) return;
    hasMoved = true;
    dragged(start, { x, y }, start);
  });
  canvas.addEventListener("pointerup", () => {
    if (start && !hasMoved) clicked(start);
    start = null;
  });
  canvas.addEventListener("pointercancel", () => {
    start = null;
  });
}

/** @typedef {{x: number, y: number}} Point */
