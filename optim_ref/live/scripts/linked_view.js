// One panel of a linked figure: its chart, its legend and its drag handle.
import { KEY_DIRECTIONS } from "./contour_view.js";
import { createElement, formatNumber } from "./dom.js";
import { clampValue, computeFraction, pickValue } from "./linked_axis.js";
import { LinkedChart } from "./linked_chart.js";
import { createLayer } from "./linked_layers.js";

const KEY_STEP = 1 / 50; // of the axis
const IMAGE_KINDS = ["map", "contours"]; // the layers that draw the background
const DRAW_ORDER = [...IMAGE_KINDS, "sweep", "guide", "trace"];

export class LinkedView {
  /** @param {import("./linked_figure.js").LinkedFigure} figure @param {ViewSpec} spec */
  constructor(figure, spec) {
    this.figure = figure;
    this.spec = spec;
    this.chart = new LinkedChart(spec.axes);
    /** @type {ReturnType<typeof createLayer>[]} */
    this.layers = spec.layers.map((layerSpec) => createLayer(this, layerSpec));
    const [xLabel, yLabel] = spec.axes.map(({ label }) => label);
    this.chart.canvas.ariaLabel = `${spec.title} (${yLabel} against ${xLabel})`.trim();
    const plot = createElement("div", { className: "plot" }, this.chart.canvas);
    this.handle = spec.handle[0] ? this.#createHandle() : undefined;
    if (this.handle) plot.append(this.handle);
    const items = this.layers.flatMap((layer) => layer.legendItems);
    const legend = createElement("ul", { className: "legend" }, ...items);
    const heading = createElement(
      "div",
      { className: "heading" },
      createElement("span", {}, spec.title),
    );
    if (spec.layers[0].kind === "map") {
      const { readout } = this.layers[0];
      readout.style.width = `${Math.max(spec.layers[0].scale.label.length + 5, 13)}ch`;
      heading.append(readout);
    }
    this.element = createElement("div", { className: "view" }, heading, plot, legend);
  }

  #createHandle() {
    const { canvas } = this.chart;
    canvas.onclick = (event) => this.#moveHandle(this.chart.getPointerPosition(event));
    // A touch drag on the canvas scrolls the page, so only a mouse drags from there
    canvas.onpointerdown = (event) => {
      if (event.pointerType === "mouse" && !event.button) this.#beginDrag(event);
    };
    return createElement("button", {
      type: "button",
      className: "handle",
      ariaLabel: "Drag handle",
      onpointerdown: (event) => this.#beginDrag(event),
      onkeydown: (event) => this.#handleKeyDown(event),
    });
  }

  /** @param {PointerEvent} event */
  #beginDrag(event) {
    const target = /** @type {HTMLElement} */ (event.currentTarget);
    target.setPointerCapture(event.pointerId);
    target.onpointermove = (moveEvent) =>
      this.#moveHandle(this.chart.getPointerPosition(moveEvent));
    target.onlostpointercapture = () => {
      target.onpointermove = null;
    };
  }

  /** @param {KeyboardEvent} event */
  #handleKeyDown(event) {
    const direction = KEY_DIRECTIONS[event.key];
    if (!direction || event.altKey) return;
    event.preventDefault();
    const fractions = this.#getHandleFractions();
    this.#moveHandle(
      direction.map((sign, axis) => (sign ? fractions[axis] + sign * KEY_STEP : NaN)),
    );
  }

  /** Move the handle to a position along each axis, except where that is NaN. @param {number[]} fractions */
  #moveHandle(fractions) {
    const { handle, axes } = this.spec;
    const changes = handle.flatMap((name, axis) =>
      name && !Number.isNaN(fractions[axis])
        ? [[name, pickValue(axes[axis], fractions[axis])]]
        : [],
    );
    this.figure.setValues(Object.fromEntries(changes));
  }

  #getHandleFractions() {
    return this.spec.handle.map((name, axis) => {
      const value = name ? this.figure.values[name] : this.layers[0].handleY;
      const fraction = computeFraction(this.spec.axes[axis], value);
      return Number.isNaN(fraction) ? 1 : clampValue(fraction, 0, 1);
    });
  }

  /** Draw the canvas. Of several curves, the first is on top. */
  draw() {
    this.chart.reset([0, 1, 0, 1]);
    if (!IMAGE_KINDS.includes(this.spec.layers[0].kind)) this.chart.drawBackground();
    for (const kind of DRAW_ORDER) {
      for (const layer of this.layers.toReversed()) if (layer.spec.kind === kind) layer.draw();
    }
  }

  /** Update the elements after `draw`, which would otherwise force a layout for the next view. */
  updateElements() {
    const { chart, handle, spec } = this;
    for (const layer of this.layers) layer.readoutNode.data = layer.readoutText;
    if (!handle) return;
    const [x, y] = this.#getHandleFractions();
    handle.style.translate = `${chart.toPixelX(x)}px ${chart.toPixelY(y)}px`;
    const position = spec.handle.flatMap((name, axis) =>
      name ? [`${spec.axes[axis].label} = ${formatNumber(this.figure.values[name])}`] : [],
    );
    handle.ariaLabel = `The point at ${position.join(", ")}. Drag it, or press the arrow keys`;
  }
}
