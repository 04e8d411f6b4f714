// The contour plot of the loss, with each run's trajectory and a drag handle on each start point.
import { Chart, computeTicks, PIXEL_RATIO } from "./chart.js";
import { createElement, formatNumber } from "./dom.js";
import { compileFormula } from "./engine.js";
import { CONTOUR_BAND_COLOURS, CONTOUR_LINE_COLOUR } from "./generated.js";

const BAND_COUNT = CONTOUR_BAND_COLOURS.length;
const PREVIEW_RESOLUTION = 0.7; // samples per CSS pixel
/** @type {Record<string, number[] | undefined>} */
export const KEY_DIRECTIONS = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowDown: [0, -1],
  ArrowUp: [0, 1],
};

/**
 * Return the loss at each pixel's centre, in row-major order.
 * @param {CompiledFormula["evaluate"]} evaluate @param {number[]} limits
 * @param {number} width @param {number} height
 */
function evaluateGrid(evaluate, [left, right, bottom, top], width, height) {
  const losses = new Float64Array(width * height);
  for (let row = 0, i = 0; row < height; row++) {
    const y = top - ((row + 0.5) / height) * (top - bottom);
    for (let column = 0; column < width; column++) {
      losses[i++] = evaluate(left + ((column + 0.5) / width) * (right - left), y);
    }
  }
  return losses;
}

/** Return each band's upper level, a sample quantile. @param {Float64Array} losses */
function computeLevels(losses) {
  const sample = Float64Array.from({ length: 5000 }, (_, i) => losses[(i * 7919) % losses.length]);
  const sorted = sample.filter(Number.isFinite).sort();
  return Float64Array.from(
    { length: BAND_COUNT },
    (_, band) => sorted[Math.floor(((band + 1) / BAND_COUNT) ** 2 * sorted.length)] ?? Infinity,
  );
}

/** Return the red, green and blue of "#rrggbb". @param {string} colour */
export function parseHexColour(colour) {
  return [1, 3, 5].map((start) => Number.parseInt(colour.slice(start, start + 2), 16));
}

/**
 * Render filled contours, with hatching where the loss is not finite.
 * @param {CompiledFormula["evaluate"]} evaluate @param {number[]} limits
 * @param {number} width @param {number} height
 */
export function renderContours(evaluate, limits, width, height) {
  const losses = evaluateGrid(evaluate, limits, width, height);
  const levels = computeLevels(losses);
  const bands = new Int8Array(losses.length);
  const image = new ImageData(width, height);
  const bandColours = CONTOUR_BAND_COLOURS.map(parseHexColour);
  const lineColour = parseHexColour(CONTOUR_LINE_COLOUR);
  for (let i = 0, band = 0; i < losses.length; i++) {
    while (band > 0 && losses[i] <= levels[band - 1]) band--;
    while (losses[i] > levels[band]) band++;
    bands[i] = band;
    const column = i % width;
    const isEdge =
      (column > 0 && bands[i - 1] !== band) || (i >= width && bands[i - width] !== band);
    const isFiniteLoss = Number.isFinite(losses[i]);
    const isLine = isFiniteLoss ? isEdge : (column + (i - column) / width) % 16 < 2;
    const colour = isLine ? lineColour : bandColours[isFiniteLoss ? band : 0];
    for (let channel = 0; channel < 3; channel++) image.data[4 * i + channel] = colour[channel];
    image.data[4 * i + 3] = 255;
  }
  return image;
}

export class ContourView {
  chart = new Chart();
  #handles = [0, 1].map((column) => this.#createHandle(column));
  element = createElement(
    "div",
    { className: "contour-view" },
    this.chart.canvas,
    ...this.#handles,
  );
  isPreview = false; // whether to render the contours at low resolution, as during a pan
  #background = { cacheKey: "", canvas: createElement("canvas") };

  /** @param {import("./figure.js").LiveFigure} figure */
  constructor(figure) {
    this.figure = figure;
    const { canvas } = this.chart;
    canvas.ariaLabel = "Each optimizer's trajectory over the contours of the loss";
    canvas.onclick = (event) =>
      this.#setStart(this.#findNearestColumn(event), this.chart.getPointerPosition(event));
    // A touch drag on the canvas scrolls the page, so only a mouse drags from there
    canvas.onpointerdown = (event) => {
      if (event.pointerType === "mouse" && !event.button)
        this.#beginDrag(this.#findNearestColumn(event), event);
    };
  }

  /** @param {number} column */
  #createHandle(column) {
    return createElement("button", {
      type: "button",
      className: "handle",
      onpointerdown: (event) => this.#beginDrag(column, event),
      onkeydown: (event) => this.#handleKeyDown(column, event),
    });
  }

  /** @param {number} column @param {KeyboardEvent} event */
  #handleKeyDown(column, event) {
    const direction = KEY_DIRECTIONS[event.key];
    if (!direction || event.altKey) return;
    event.preventDefault();
    const point = this.#getStart(column).map((value, axis) => {
      const [low, high] = this.figure.state.problem.window.slice(2 * axis);
      return Math.min(high, Math.max(low, value + (direction[axis] * (high - low)) / 50));
    });
    this.#setStart(column, point);
  }

  /** @param {number} column */
  #getStart(column) {
    const { start } = this.figure.state.problem;
    return [start[column], start[column + start.length / 2]];
  }

  /** @param {number} column @param {number[]} point */
  #setStart(column, point) {
    const { start } = this.figure.state.problem;
    [start[column], start[column + start.length / 2]] = point.map((x) => Number(x.toPrecision(6)));
    this.figure.update();
  }

  /** Return the column whose start point is nearest to the pointer. @param {MouseEvent} event */
  #findNearestColumn(event) {
    const [x, y] = this.chart.getPointerPosition(event);
    const distances = [0, 1].map((column) => {
      const [startX, startY] = this.#getStart(column);
      return Math.hypot(startX - x, startY - y); // NaN for column 1 of a vector
    });
    return distances[1] < distances[0] ? 1 : 0;
  }

  /** @param {number} column @param {PointerEvent} event */
  #beginDrag(column, event) {
    const target = /** @type {HTMLElement} */ (event.currentTarget);
    target.setPointerCapture(event.pointerId);
    target.onpointermove = (moveEvent) =>
      this.#setStart(column, this.chart.getPointerPosition(moveEvent));
    target.onlostpointercapture = () => {
      target.onpointermove = null;
    };
  }

  draw() {
    const { chart } = this;
    const { problem } = this.figure.state;
    const [left, right, bottom, top] = problem.window;
    chart.reset(problem.window);
    this.#drawBackground();
    chart.drawAxes(["x", "y"], [computeTicks(left, right, 6), computeTicks(bottom, top, 6)]);
    this.#drawTrajectories();
    for (const [x, y] of problem.minima) {
      if (x > left && x < right && y > bottom && y < top)
        chart.drawMarker("plus", chart.toPixelX(x), chart.toPixelY(y), "black");
    }
    const columnCount = problem.start.length / 2;
    this.#handles.forEach((handle, column) => {
      handle.hidden = column >= columnCount;
      if (handle.hidden) return;
      // The handle of a start outside the window stays at the window's edge
      const [x, y] = this.#getStart(column);
      const edgeX = Math.min(right, Math.max(left, x));
      const edgeY = Math.min(top, Math.max(bottom, y));
      handle.classList.toggle("outside", edgeX !== x || edgeY !== y);
      const position = `${formatNumber(x)}, ${formatNumber(y)}`;
      handle.ariaLabel = `The start, at ${position}. Drag it, or press the arrow keys`;
      handle.style.translate = `${chart.toPixelX(edgeX)}px ${chart.toPixelY(edgeY)}px`;
    });
  }

  #drawBackground() {
    const { chart } = this;
    const { problem } = this.figure.state;
    const resolution = this.isPreview ? PREVIEW_RESOLUTION : PIXEL_RATIO;
    const [width, height] = [chart.width, chart.height].map((size) => Math.ceil(size * resolution));
    const cacheKey = JSON.stringify([problem.formula, problem.window, width, height]);
    const { canvas } = this.#background;
    if (this.#background.cacheKey !== cacheKey) {
      this.#background.cacheKey = cacheKey;
      Object.assign(canvas, { width, height });
      const { evaluate } = compileFormula(problem.formula);
      const image = renderContours(evaluate, problem.window, width, height);
      canvas.getContext("2d")?.putImageData(image, 0, 0);
    }
    const [left, , , top] = problem.window;
    chart.context.drawImage(
      canvas,
      chart.toPixelX(left),
      chart.toPixelY(top),
      chart.width,
      chart.height,
    );
  }

  #drawTrajectories() {
    const { state, results, currentStep } = this.figure;
    const parameterCount = state.problem.start.length;
    const columnCount = parameterCount / 2;
    // Draw in reverse order, so that the first run is on top
    for (let index = state.runs.length - 1; index >= 0; index--) {
      const { path, lastStep, error } = results[index];
      if (error) continue;
      for (let column = 0; column < columnCount; column++) {
        this.chart.drawCurve(
          state.runs[index].colour,
          Math.min(currentStep, lastStep),
          currentStep > lastStep,
          (step) => path[parameterCount * step + column],
          (step) => path[parameterCount * step + columnCount + column],
        );
      }
    }
  }
}
