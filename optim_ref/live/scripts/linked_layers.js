// The layers of a view. optim_ref/figures/linked/drawing.py draws the same ones for the static image.
import { PIXEL_RATIO } from "./chart.js";
import { parseHexColour, renderContours } from "./contour_view.js";
import { createElement, formatNumber } from "./dom.js";
import { DIVERGENCE_THRESHOLD } from "./generated.js";
import { clampValue, computeFraction, interpolateAxis } from "./linked_axis.js";
import { planResolutions, Refinement } from "./linked_refinement.js";
import { bindFormula } from "./linked_simulation.js";

const MAP_RESOLUTION = 208;
const CURVE_RESOLUTION = 192;
const MAX_MARKED_STEPS = 60;

/** @typedef {import("./linked_view.js").LinkedView} LinkedView */

/** @param {Axis} axis @param {number} intervalCount */
function sampleAxis(axis, intervalCount) {
  const length = intervalCount + 1;
  return Float64Array.from({ length }, (_, i) => interpolateAxis(axis, i / intervalCount));
}

/** @param {ImageData} image */
function convertToCanvas(image) {
  const canvas = createElement("canvas", { width: image.width, height: image.height });
  canvas.getContext("2d")?.putImageData(image, 0, 0);
  return canvas;
}

/** @param {Values} values @param {(string | null)[]} names */
function omitValues(values, names) {
  return Object.entries(values).filter(([name]) => !names.includes(name));
}

/** @param {string} background @param {(Node | string)[]} children */
function createLegendItem(background, ...children) {
  const swatch = createElement("span", { className: "swatch" });
  swatch.style.background = background;
  return createElement("li", {}, swatch, ...children);
}

/** @template {LayerSpec} Spec @template [Result=never] */
class Layer {
  /** @type {Refinement<Result>} */
  refinement = new Refinement();
  /** @type {HTMLElement[]} */
  legendItems = [];
  /** Shows `readoutText`. Replacing the node would make the page match its :has() rules again. */
  readoutNode = new Text();
  readout = createElement("b", { className: "value" }, this.readoutNode);
  /** The layer's current value, if it has one. */
  readoutText = "";
  /** The height of a handle that moves only horizontally. */
  handleY = NaN;

  /** @param {LinkedView} view @param {Spec} spec */
  constructor(view, spec) {
    this.view = view;
    this.spec = spec;
    this.chart = view.chart;
    this.figure = view.figure;
  }
}

/** @extends {Layer<ContoursSpec, HTMLCanvasElement>} */
class ContourLayer extends Layer {
  draw() {
    const { chart, figure } = this;
    const { constants } = this.#bindLoss();
    this.refinement.restart([...constants, chart.width, chart.height], () => this.#render());
    chart.drawBackground(this.refinement.result);
    const [x, y] = figure.state.minimum ?? [NaN, NaN];
    if ([x, y].every((value, axis) => Math.abs(chart.toFraction(axis, value) - 0.5) < 0.5))
      chart.drawMarker("plus", ...chart.toPixels(x, y), "black");
  }

  #bindLoss() {
    return this.figure.simulators[this.spec.run].bindLoss(this.figure.values);
  }

  *#render() {
    const { axes, width, height } = this.chart;
    const limits = axes.flatMap(({ low, high }) => [low, high]);
    for (const ratio of [0.75, PIXEL_RATIO]) {
      const [columnCount, rowCount] = [width, height].map((size) => Math.ceil(size * ratio));
      const { evaluate } = this.#bindLoss();
      yield convertToCanvas(renderContours(evaluate, limits, columnCount, rowCount));
    }
  }
}

/** @extends {Layer<TraceSpec>} */
class TraceLayer extends Layer {
  legendItems = [createLegendItem(this.spec.colour, this.spec.label)];
  xs = new Float64Array();
  ys = new Float64Array();

  draw() {
    const { chart, spec } = this;
    const { values, state, simulators } = this.figure;
    const ys = new Float64Array(state.steps + 1);
    let hasDiverged = false;
    for (const run of spec.runs) {
      const path = simulators[run].computePath(values, state.steps);
      this.xs = simulators[run].evaluateSteps(spec.x, values, path);
      simulators[run].evaluateSteps(spec.y, values, path).forEach((y, step) => {
        ys[step] += y;
      });
      hasDiverged ||= !path.subarray(-2).every((x) => Math.abs(x) <= DIVERGENCE_THRESHOLD);
    }
    [this.ys, this.handleY] = [ys, ys.find((y) => !Number.isNaN(y)) ?? NaN];
    if (state.steps <= MAX_MARKED_STEPS) chart.drawDots(this.xs, ys, spec.colour, 2.4);
    chart.drawCurve(
      spec.colour,
      state.steps,
      hasDiverged,
      (step) => chart.toFraction(0, this.xs[step]),
      (step) => chart.toFraction(1, ys[step]),
    );
  }
}

/** @extends {Layer<SweepSpec, Float64Array[]>} */
class SweepLayer extends Layer {
  legendItems = [
    createLegendItem(
      this.spec.colour,
      ...(this.view.spec.handle[0] ? [`${this.spec.label}:`, this.readout] : [this.spec.label]),
    ),
  ];

  draw() {
    const { chart, spec } = this;
    const { values, simulators } = this.figure;
    const { variables, handle } = this.view.spec;
    this.refinement.restart(omitValues(values, variables), () => this.#sweep());
    const [xs, ys] = this.refinement.result ?? [];
    chart.drawLine(xs, ys, spec.colour, 2.4);
    if (!handle[0]) return;
    this.handleY = simulators[spec.measurement.run].measure(spec.measurement, values);
    this.readoutText = formatNumber(Number.isNaN(this.handleY) ? Infinity : this.handleY);
    chart.drawDots([values[handle[0]]], [this.handleY], spec.colour, 4.5);
  }

  *#sweep() {
    const { measurement } = this.spec;
    const simulator = this.figure.simulators[measurement.run];
    const values = { ...this.figure.values };
    const name = String(this.view.spec.variables[0]);
    const runCost = simulator.estimateCost(values, measurement.steps);
    for (const resolution of planResolutions(CURVE_RESOLUTION, (count) => count * runCost)) {
      const xs = sampleAxis(this.chart.axes[0], resolution);
      const ys = new Float64Array(xs.length);
      for (const [index, x] of xs.entries()) {
        values[name] = x;
        ys[index] = simulator.measure(measurement, values);
        yield;
      }
      yield [xs, ys];
    }
  }
}

/** @extends {Layer<MapSpec, HTMLCanvasElement>} */
class MapLayer extends Layer {
  legendItems = this.#createLegendItems();
  #parameterKey = "";

  #createLegendItems() {
    const { scale, colours, non_finite_colour, non_finite_label } = this.spec;
    const bar = createLegendItem(`linear-gradient(to right, ${colours})`, formatNumber(scale.high));
    bar.prepend(formatNumber(scale.low));
    bar.className = "colour-scale";
    const nonFiniteItem = createLegendItem(non_finite_colour, non_finite_label);
    nonFiniteItem.className = "region";
    return [bar, nonFiniteItem];
  }

  draw() {
    const { measurement, scale, non_finite_label } = this.spec;
    const { values, simulators } = this.figure;
    const { variables } = this.view.spec;
    // The start barely changes most maps, so the old image is better than a coarse one
    const key = String(omitValues(values, [...variables, "start_x", "start_y"]));
    const keepsImage = key === this.#parameterKey && this.refinement.result !== undefined;
    this.#parameterKey = key;
    this.refinement.restart(
      omitValues(values, variables),
      () => this.#render(keepsImage),
      keepsImage,
    );
    this.chart.drawBackground(this.refinement.result);
    const value = simulators[measurement.run].measure(measurement, values);
    const isFiniteValue = Number.isFinite(value);
    this.readoutText = isFiniteValue ? `${scale.label}: ${formatNumber(value)}` : non_finite_label;
  }

  /** @param {boolean} skipsCoarseImages */
  *#render(skipsCoarseImages) {
    const { measurement, scale } = this.spec;
    const simulator = this.figure.simulators[measurement.run];
    const values = { ...this.figure.values };
    const [xName, yName] = this.view.spec.variables.map(String);
    const [xAxis, yAxis] = this.chart.axes;
    const colours = this.spec.colours.map(parseHexColour);
    const nonFiniteColour = parseHexColour(this.spec.non_finite_colour);
    const runCost = simulator.estimateCost(values, measurement.steps);
    const sizes = planResolutions(MAP_RESOLUTION, (size) => size * size * runCost);
    for (const size of skipsCoarseImages ? [MAP_RESOLUTION] : sizes) {
      const image = new ImageData(size, size);
      image.data.fill(255);
      for (let row = 0; row < size; row++) {
        values[yName] = interpolateAxis(yAxis, 1 - (row + 0.5) / size);
        for (let column = 0; column < size; column++) {
          values[xName] = interpolateAxis(xAxis, (column + 0.5) / size);
          const value = simulator.measure(measurement, values);
          const band = Math.floor(computeFraction(scale, value) * colours.length);
          const colour = colours[clampValue(band, 0, colours.length - 1)];
          image.data.set(
            Number.isFinite(value) ? colour : nonFiniteColour,
            4 * (row * size + column),
          );
        }
        yield;
      }
      yield convertToCanvas(image);
    }
  }
}

/** @extends {Layer<GuideSpec>} */
class GuideLayer extends Layer {
  legendItems = [this.#createLegendItem()];

  #createLegendItem() {
    const { label, colour, dashes, x, y } = this.spec;
    if (x && y) return createElement("li", {}, `☆ ${label}`);
    let offset = 0;
    const stops = dashes.map((length, index) => {
      offset += 1.5 * length;
      return `${index % 2 ? "transparent" : colour} 0 ${offset}px`;
    });
    const background = stops.length ? `repeating-linear-gradient(to right, ${stops})` : colour;
    const item = createLegendItem(background, label);
    item.className = "guide";
    return item;
  }

  draw() {
    const { chart } = this;
    const { colour, dashes, x, y } = this.spec;
    const values = { ...this.figure.values };
    if (x && y) {
      const [starX, starY] = [x, y].map((formula) => bindFormula(formula, values).evaluate());
      return chart.drawStar(starX, starY, colour);
    }
    const freeAxis = x ? 1 : 0;
    const name = this.view.spec.variables[freeAxis];
    const samples = sampleAxis(chart.axes[freeAxis], CURVE_RESOLUTION);
    const results = samples.map((sample) => {
      if (name) values[name] = sample;
      return bindFormula(/** @type {NamedFormula} */ (x ?? y), values).evaluate();
    });
    const [xs, ys] = x ? [results, samples] : [samples, results];
    const isOverMap = this.view.spec.layers[0].kind === "map";
    if (isOverMap) chart.drawLine(xs, ys, "#ffffff99", 3.5); // for contrast on dark colours
    chart.drawLine(xs, ys, colour, 1.3, dashes);
  }
}

/** @param {LinkedView} view @param {LayerSpec} spec */
export function createLayer(view, spec) {
  switch (spec.kind) {
    case "contours":
      return new ContourLayer(view, spec);
    case "trace":
      return new TraceLayer(view, spec);
    case "sweep":
      return new SweepLayer(view, spec);
    case "map":
      return new MapLayer(view, spec);
    case "guide":
      return new GuideLayer(view, spec);
  }
}
