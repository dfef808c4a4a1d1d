// A surface that shows a layout, and is moved and zoomed by pointer, wheel or keyboard.

import { element, h, render } from "../core/dom.js";
import { iconButton } from "../parts/controls.js";

const [SMALLEST, READABLE, LARGEST] = [0.02, 0.55, 2];
const MARGIN = 24;
const DRAG_FROM = 4;
const MOVES = { ArrowLeft: [80, 0], ArrowRight: [-80, 0], ArrowUp: [0, 80], ArrowDown: [0, -80] };

export const boxStyle = ({ x, y, width, height }) => ({
  left: `${x}px`,
  top: `${y}px`,
  width: `${width}px`,
  height: `${height}px`,
});

/** The edges as one path, which stays quick with thousands of them. */
export function edgeLayer(lines, kind) {
  const arrow = ([x, y]) => `M${x - 6} ${y - 3.5}l5 3.5l-5 3.5`;
  const stretch = ([x, y], place, points) => {
    if (place === 0) return `M${x} ${y}`;
    const [fromX, fromY] = points[place - 1];
    const pull = Math.max(Math.abs(x - fromX) / 2, 24);
    return place % 2 ? `H${x}` : `C${fromX + pull} ${fromY} ${x - pull} ${y} ${x} ${y}`;
  };
  const d = lines.map(({ points }) => points.map(stretch).join("") + arrow(points.at(-1))).join("");
  return h("svg.edges", { class: kind, "aria-hidden": true }, h("path", { d }));
}

export function edgeLabel({ label, points }) {
  const [[x1, y1], [x2, y2]] = points.slice(1, 3);
  const style = { left: `${(x1 + x2) / 2}px`, top: `${(y1 + y2) / 2}px` };
  return h("span.edge-label.clip", { style, title: label }, label);
}

export class Canvas {
  #x = 0;
  #y = 0;
  #scale = 1;
  #layout = null;
  #focus = null;
  #isMoved = false;
  #wasDragged = false;
  #world = element("div.world");
  #sizes = new ResizeObserver(() => this.#frame());

  constructor(label) {
    const zoomBy = (factor) => () => this.#zoom(factor);
    this.element = element(
      "div.canvas",
      {
        tabindex: 0,
        role: "group",
        "aria-label": `${label}. Arrow keys move it; plus, minus and zero zoom.`,
        onpointerdown: (event) => this.#drag(event),
        onkeydown: (event) => this.#onKey(event),
        ondragstart: (event) => event.preventDefault(),
      },
      this.#world,
      h(
        "div.zoom",
        iconButton("plus", "Zoom in", zoomBy(1.25)),
        iconButton("minus", "Zoom out", zoomBy(0.8)),
        iconButton("fit", "Fit", () => this.#fit()),
      ),
    );
    this.element.addEventListener("wheel", (event) => this.#onWheel(event), { passive: false });
    this.element.addEventListener("click", (event) => this.#ignoreAfterDrag(event), true);
    this.#world.addEventListener("focusin", (event) => this.#onFocus(event.target));
    this.#sizes.observe(this.element);
  }

  close() {
    this.#sizes.disconnect();
  }

  /** `focus` is the box to keep in sight when the layout changes and not all of it is readable. */
  show(layout, content, focus) {
    const isNew = layout !== this.#layout;
    this.#layout = layout;
    this.#focus = focus;
    render(this.#world, content);
    if (isNew) this.#frame();
    return this.element;
  }

  reveal(box) {
    this.#isMoved = true;
    this.#centre(box, Math.max(this.#scale, 1));
  }

  #frame() {
    if (!this.element.clientWidth) return;
    const box = this.#focus;
    if (this.#isMoved) return box && this.#bringIntoSight(box);
    if (this.#fitScale() >= READABLE || !box) return this.#fit();
    const { clientWidth, clientHeight } = this.element;
    this.#centre(box, 0.85);
    const inside = (offset, room, size) =>
      size < room ? (room - size) / 2 : Math.max(room - size - MARGIN, Math.min(MARGIN, offset));
    const [width, height] = [this.#layout.width * this.#scale, this.#layout.height * this.#scale];
    this.#move(inside(this.#x, clientWidth, width), inside(this.#y, clientHeight, height));
  }

  #fitScale() {
    const { clientWidth, clientHeight } = this.element;
    const { width, height } = this.#layout;
    return Math.min(1, (clientWidth - MARGIN) / width, (clientHeight - MARGIN) / height);
  }

  #fit() {
    this.#centre({ ...this.#layout, x: 0, y: 0 }, Math.max(this.#fitScale(), SMALLEST));
  }

  #centre({ x, y, width, height }, scale = this.#scale) {
    const { clientWidth, clientHeight } = this.element;
    this.#move(clientWidth / 2 - (x + width / 2) * scale, clientHeight / 2 - (y + height / 2) * scale, scale);
  }

  #bringIntoSight(box) {
    const [left, top] = [this.#x + box.x * this.#scale, this.#y + box.y * this.#scale];
    const [right, bottom] = [left + box.width * this.#scale, top + box.height * this.#scale];
    const { clientWidth, clientHeight } = this.element;
    if (right < MARGIN || bottom < MARGIN || left > clientWidth - MARGIN || top > clientHeight - MARGIN) {
      this.#centre(box);
    }
  }

  #move(x, y, scale = this.#scale) {
    [this.#x, this.#y, this.#scale] = [x, y, scale];
    this.#world.style.transform = `translate(${Math.round(x)}px, ${Math.round(y)}px) scale(${scale})`;
  }

  #pan(right, down) {
    this.#isMoved = true;
    this.#move(this.#x + right, this.#y + down);
  }

  #zoom(factor, x = this.element.clientWidth / 2, y = this.element.clientHeight / 2) {
    const scale = Math.min(LARGEST, Math.max(SMALLEST, this.#scale * factor));
    const ratio = scale / this.#scale;
    this.#isMoved = true;
    this.#move(x - (x - this.#x) * ratio, y - (y - this.#y) * ratio, scale);
  }

  // A pinch on a touchpad arrives as a wheel with Ctrl.
  #onWheel(event) {
    event.preventDefault();
    if (!event.ctrlKey && !event.metaKey) return this.#pan(-event.deltaX, -event.deltaY);
    const { left, top } = this.element.getBoundingClientRect();
    const turn = Math.max(-25, Math.min(25, event.deltaY));
    this.#zoom(Math.exp(-turn / 100), event.clientX - left, event.clientY - top);
  }

  #onKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key in MOVES) this.#pan(...MOVES[event.key]);
    else if (event.key === "+" || event.key === "=") this.#zoom(1.25);
    else if (event.key === "-") this.#zoom(0.8);
    else if (event.key === "0") this.#fit();
    else return;
    event.preventDefault();
  }

  #onFocus(target) {
    const node = target.closest(".node, .cluster");
    if (!node || !target.matches(":focus-visible")) return;
    this.#bringIntoSight({
      x: node.offsetLeft,
      y: node.offsetTop,
      width: target.offsetWidth,
      height: target.offsetHeight,
    });
  }

  #drag(start) {
    if (start.button !== 0) return;
    const done = new AbortController();
    let last = start;
    this.#wasDragged = false;
    const follow = (event) => {
      this.#wasDragged ||= Math.hypot(event.clientX - start.clientX, event.clientY - start.clientY) > DRAG_FROM;
      if (!this.#wasDragged) return;
      this.#pan(event.clientX - last.clientX, event.clientY - last.clientY);
      last = event;
    };
    addEventListener("pointermove", follow, { signal: done.signal });
    for (const end of ["pointerup", "pointercancel"])
      addEventListener(end, () => done.abort(), { signal: done.signal });
  }

  #ignoreAfterDrag(event) {
    if (!this.#wasDragged || event.detail === 0) return;
    event.preventDefault();
    event.stopPropagation();
  }
}
