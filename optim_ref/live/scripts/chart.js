// A canvas with axes. It always uses light colours, which the stylesheet inverts in dark mode.
import { createElement, formatNumber } from "./dom.js";

export const PIXEL_RATIO = 2;
const MARGIN = { left: 50, right: 10, top: 8, bottom: 36 };
// One long self-intersecting path is far slower to stroke than many short ones
const POINTS_PER_STROKE = 32;
// Each marker is a circle, or line segments from the offset [-dx, -dy] to [dx, dy]
const MARKER_SEGMENTS = {
  dot: [],
  plus: [
    [6, 0],
    [0, 6],
  ],
  cross: [
    [5, 5],
    [5, -5],
  ],
};

/**
 * Return about `count` ticks in [low, high], spaced by 1, 2 or 5 times a power of 10.
 * @param {number} low @param {number} high
 */
export function computeTicks(low, high, count = 5, minSpacing = 0) {
  const targetSpacing = Math.max((high - low) / count, minSpacing);
  const unit = 10 ** Math.floor(Math.log10(targetSpacing));
  const spacing = unit * ([1, 2, 5].find((factor) => factor * unit >= targetSpacing) ?? 10);
  const firstIndex = Math.ceil(low / spacing);
  const ticks = Array.from({ length: count + 2 }, (_, i) => (firstIndex + i) * spacing);
  return ticks.filter((tick) => tick <= high + spacing / 1e6);
}

export class Chart {
  canvas = createElement("canvas", { role: "img" });
  context = /** @type {CanvasRenderingContext2D} */ (this.canvas.getContext("2d"));
  limits = [0, 1, 0, 1]; // left, right, bottom, top
  width = 0; // of the plot area, in CSS pixels
  height = 0;

  /** Resize the canvas to its layout size, clear it and set `limits`. @param {number[]} limits */
  reset(limits) {
    const { canvas, context } = this;
    const width = canvas.clientWidth || 400;
    const height = canvas.clientHeight || 280;
    if (canvas.width !== width * PIXEL_RATIO || canvas.height !== height * PIXEL_RATIO) {
      canvas.width = width * PIXEL_RATIO;
      canvas.height = height * PIXEL_RATIO;
    }
    this.limits = limits;
    this.width = width - MARGIN.left - MARGIN.right;
    this.height = height - MARGIN.top - MARGIN.bottom;
    context.setTransform(PIXEL_RATIO, 0, 0, PIXEL_RATIO, 0, 0);
    context.fillStyle = "white";
    context.fillRect(0, 0, width, height);
    context.lineJoin = "bevel";
  }

  /** @param {number} x */
  toPixelX(x) {
    const [left, right] = this.limits;
    return MARGIN.left + ((x - left) / (right - left)) * this.width;
  }

  /** @param {number} y */
  toPixelY(y) {
    const [, , bottom, top] = this.limits;
    return MARGIN.top + ((top - y) / (top - bottom)) * this.height;
  }

  /**
   * Return the pointer's data coordinates, clamped to `limits`.
   * @param {{clientX: number, clientY: number}} event
   */
  getPointerPosition({ clientX, clientY }) {
    const rect = this.canvas.getBoundingClientRect();
    const [left, right, bottom, top] = this.limits;
    const [xFraction, yFraction] = [
      (clientX - rect.left - MARGIN.left) / this.width,
      (clientY - rect.top - MARGIN.top) / this.height,
    ].map((fraction) => Math.min(1, Math.max(0, fraction)));
    return [left + xFraction * (right - left), top - yFraction * (top - bottom)];
  }

  /**
   * @param {string[]} labels @param {number[][]} ticks
   * @param {(y: number) => string} formatYTick @param {(x: number) => string} formatXTick
   */
  drawAxes(
    [xLabel, yLabel],
    [xTicks, yTicks],
    formatYTick = (y) => formatNumber(y, 6),
    formatXTick = (x) => formatNumber(x, 6),
  ) {
    const { context } = this;
    const bottom = MARGIN.top + this.height;
    Object.assign(context, { fillStyle: "#333", font: "12px system-ui, sans-serif" });
    context.fillRect(MARGIN.left - 1, MARGIN.top, 1, this.height + 1);
    context.fillRect(MARGIN.left, bottom, this.width, 1);
    Object.assign(context, { textAlign: "right", textBaseline: "middle" });
    for (const tick of yTicks) {
      const y = this.toPixelY(tick);
      context.fillRect(MARGIN.left - 4, y - 0.5, 3, 1);
      context.fillText(formatYTick(tick), MARGIN.left - 6, y, MARGIN.left - 18);
    }
    context.textAlign = "center";
    const maxTextX = MARGIN.left + this.width - 6;
    for (const tick of xTicks) {
      const x = this.toPixelX(tick);
      context.fillRect(x - 0.5, bottom, 1, 4);
      context.fillText(formatXTick(tick), Math.min(x, maxTextX), bottom + 13);
    }
    context.fillText(xLabel, MARGIN.left + this.width / 2, bottom + 28);
    context.save();
    context.rotate(-Math.PI / 2);
    context.fillText(yLabel, -MARGIN.top - this.height / 2, 6);
    context.restore();
  }

  /** @param {number} x @param {number} y */
  #containsPixel(x, y) {
    return (
      Math.abs(x - MARGIN.left - this.width / 2) <= this.width / 2 + 1 &&
      Math.abs(y - MARGIN.top - this.height / 2) <= this.height / 2 + 1
    );
  }

  /**
   * Draw a polyline through points 0 to `lastIndex`. It ends in a dot or, if `hasDiverged`, in a
   * cross at the last visible point.
   * @param {string} colour @param {number} lastIndex @param {boolean} hasDiverged
   * @param {(index: number) => number} getX @param {(index: number) => number} getY
   */
  drawCurve(colour, lastIndex, hasDiverged, getX, getY) {
    const { context } = this;
    context.save();
    context.beginPath();
    context.rect(MARGIN.left, MARGIN.top, this.width, this.height);
    context.clip();
    Object.assign(context, { strokeStyle: colour, lineWidth: 1.8 });
    context.beginPath();
    let [x, y, visibleX, visibleY] = [NaN, NaN, NaN, NaN];
    for (let i = 0, pointCount = 0; i <= lastIndex; i++) {
      const [nextX, nextY] = [this.toPixelX(getX(i)), this.toPixelY(getY(i))];
      if (i < lastIndex && Math.abs(nextX - x) + Math.abs(nextY - y) < 1.5) continue;
      [x, y] = [nextX, nextY];
      if (this.#containsPixel(x, y)) [visibleX, visibleY] = [x, y];
      context.lineTo(x, y);
      if (++pointCount % POINTS_PER_STROKE === 0) {
        context.stroke();
        context.beginPath();
        context.moveTo(x, y);
      }
    }
    context.stroke();
    context.restore();
    if (hasDiverged) this.drawMarker("cross", visibleX, visibleY, colour);
    else if (this.#containsPixel(x, y)) this.drawMarker("dot", x, y, colour);
  }

  /**
   * Draw a marker at pixel coordinates.
   * @param {keyof typeof MARKER_SEGMENTS} shape
   * @param {number} x @param {number} y @param {string} colour
   */
  drawMarker(shape, x, y, colour) {
    const { context } = this;
    context.beginPath();
    if (shape === "dot") context.arc(x, y, 4.5, 0, 2 * Math.PI);
    for (const [dx, dy] of MARKER_SEGMENTS[shape]) {
      context.moveTo(x - dx, y - dy);
      context.lineTo(x + dx, y + dy);
    }
    context.fillStyle = colour;
    context.strokeStyle = shape === "dot" ? "white" : colour;
    context.lineWidth = shape === "cross" ? 3 : 1.4;
    context.fill();
    context.stroke();
  }
}
