// A chart with fixed axes, either of which can be logarithmic. Its methods take data coordinates.
import { Chart, computeTicks } from "./chart.js";
import { createElement, formatNumber } from "./dom.js";
import { clampValue, computeFraction, scaleValue } from "./linked_axis.js";
import { computeLogTicks } from "./loss_view.js";

const MAX_OVERSHOOT = 100; // in lengths of the axis; a canvas drops lines to very distant points
const TICK_SPACINGS = [55, 32]; // the minimum along each axis, in CSS pixels

/** @param {HTMLCanvasElement} source @param {CanvasRenderingContext2D} context */
function copyCanvas(source, context) {
  context.save();
  context.resetTransform();
  context.globalCompositeOperation = "copy";
  context.drawImage(source, 0, 0);
  context.restore();
}

export class LinkedChart extends Chart {
  /** @type {{key: unknown[], canvas?: HTMLCanvasElement}} */
  #background = { key: [] };

  /** @param {Axis[]} axes */
  constructor(axes) {
    super();
    this.axes = axes;
  }

  /**
   * Draw the axes, and `image` stretched over the plot area. Text and resampling are slow, so a
   * background that is drawn twice in a row is cached.
   * @param {HTMLCanvasElement} [image]
   */
  drawBackground(image) {
    const { canvas, context } = this;
    const key = [image, canvas.width, canvas.height];
    const isRepeated = key.every((item, index) => item === this.#background.key[index]);
    if (!isRepeated) this.#background = { key };
    if (this.#background.canvas) return copyCanvas(this.#background.canvas, context);
    this.#drawFrame();
    if (image)
      context.drawImage(image, this.toPixelX(0), this.toPixelY(1), this.width, this.height);
    if (!isRepeated) return;
    const copy = createElement("canvas", { width: canvas.width, height: canvas.height });
    copyCanvas(canvas, /** @type {CanvasRenderingContext2D} */ (copy.getContext("2d")));
    this.#background.canvas = copy;
  }

  #drawFrame() {
    const ticks = this.axes.map((axis, index) => {
      const [low, high] = [axis.low, axis.high].map((limit) => scaleValue(axis, limit));
      const count = Math.floor([this.width, this.height][index] / TICK_SPACINGS[index]) + 1;
      const values = axis.log
        ? computeLogTicks(low, high, count).map((exponent) => 10 ** exponent)
        : computeTicks(low, high, count);
      return new Map(values.map((value) => [computeFraction(axis, value), formatNumber(value)]));
    });
    const [formatX, formatY] = ticks.map(
      (labels) =>
        (fraction = 0) =>
          labels.get(fraction) ?? "",
    );
    this.drawAxes(
      this.axes.map(({ label }) => label),
      ticks.map((labels) => [...labels.keys()]),
      formatY,
      formatX,
    );
  }

  /** Return the position of `value` along an axis. @param {number} axisIndex @param {number} value */
  toFraction(axisIndex, value) {
    const fraction = computeFraction(this.axes[axisIndex], value);
    return clampValue(fraction, -MAX_OVERSHOOT, MAX_OVERSHOOT);
  }

  /** @param {number} x @param {number} y @returns {[number, number]} */
  toPixels(x, y) {
    return [this.toPixelX(this.toFraction(0, x)), this.toPixelY(this.toFraction(1, y))];
  }

  /** Call `draw`, clipped to the plot area. @param {(context: CanvasRenderingContext2D) => void} draw */
  #drawClipped(draw) {
    const { context } = this;
    context.save();
    context.beginPath();
    context.rect(this.toPixelX(0), this.toPixelY(1), this.width, this.height);
    context.clip();
    context.beginPath();
    draw(context);
    context.restore();
  }

  /**
   * Draw a line through the points, with a gap at each NaN.
   * @param {ArrayLike<number>} xs @param {ArrayLike<number>} ys @param {string} colour
   * @param {number} width @param {number[]} dashes in line widths
   */
  drawLine(xs, ys, colour, width, dashes = []) {
    this.#drawClipped((context) => {
      for (let i = 0, isConnected = false; i < xs.length; i++) {
        const [x, y] = this.toPixels(xs[i], ys[i]);
        if (isConnected) context.lineTo(x, y);
        else context.moveTo(x, y);
        isConnected = !Number.isNaN(x + y);
      }
      context.setLineDash(dashes.map((length) => length * width));
      Object.assign(context, { strokeStyle: colour, lineWidth: width }).stroke();
    });
  }

  /**
   * @param {ArrayLike<number>} xs @param {ArrayLike<number>} ys @param {string} colour
   * @param {number} radius
   */
  drawDots(xs, ys, colour, radius) {
    this.#drawClipped((context) => {
      context.fillStyle = colour;
      for (let i = 0; i < xs.length; i++) {
        context.beginPath();
        context.arc(...this.toPixels(xs[i], ys[i]), radius, 0, 2 * Math.PI);
        context.fill();
      }
    });
  }

  /** @param {number} x @param {number} y @param {string} colour */
  drawStar(x, y, colour) {
    const [centreX, centreY] = this.toPixels(x, y);
    this.#drawClipped((context) => {
      for (let vertex = 0; vertex < 10; vertex++) {
        const [radius, angle] = [vertex % 2 ? 3.8 : 9, (vertex * Math.PI) / 5];
        context.lineTo(centreX + radius * Math.sin(angle), centreY - radius * Math.cos(angle));
      }
      context.closePath();
      Object.assign(context, { fillStyle: "white", strokeStyle: colour, lineWidth: 1.3 }).fill();
      context.stroke();
    });
  }
}
