// The training and validation curves, and the controls that select a checkpoint on them.
import { Chart, computeTicks } from "../../optim_ref/live/scripts/chart.js";
import { createButton, createElement, formatNumber } from "../../optim_ref/live/scripts/dom.js";
import { LossScale } from "./loss_scale.js";
import { findMinimumIndex } from "./panel.js";

const SPLITS = /** @type {const} */ (["training", "validation"]);
const PLAYBACK_INTERVAL_MS = 150;

/** @typedef {{ entry: GalleryEntry, colour: string, plane?: GalleryPlane }} Series */

/**
 * Return a table of each first seed at `checkpoint`, which is also the curves' legend.
 * @param {Series[]} series @param {number} checkpoint
 */
function createCheckpointTable(series, checkpoint) {
  const hasTrajectory = series.some(({ plane }) => plane?.trajectory);
  const names = ["Run", "Step", "Training loss", "Validation loss"];
  if (hasTrajectory) names.push("Loss on the plane");
  const header = createElement("tr", {}, ...names.map((name) => createElement("th", {}, name)));
  const rows = series.map(({ entry, colour, plane }) => {
    const { steps, training, validation, hasDiverged } = entry.curves[0];
    const index = Math.min(checkpoint, steps.length - 1);
    const swatch = createElement("span", { className: "swatch inverted" });
    swatch.style.background = colour;
    const isDiverged = hasDiverged && index === steps.length - 1;
    const texts = [training, validation].map((x) =>
      isDiverged ? "diverged" : formatNumber(x[index]),
    );
    if (hasTrajectory)
      texts.push(plane?.trajectory ? formatNumber(plane.trajectory.planeLoss[index]) : "–");
    const cells = [steps[index].toLocaleString("en"), ...texts].map((text) =>
      createElement("td", {}, text),
    );
    return createElement(
      "tr",
      {},
      createElement("th", { scope: "row" }, swatch, entry.title),
      ...cells,
    );
  });
  return createElement("table", {}, header, ...rows);
}

export class CurveCharts {
  charts = SPLITS.map(() => new Chart());
  #slider = createElement("input", { type: "range", min: "0", ariaLabel: "Checkpoint" });
  #playButton = createButton("Replay", () => this.#togglePlayback());
  #legend = createElement("div", { className: "curve-legend" });
  element = createElement(
    "div",
    { className: "curves" },
    createElement("div", { className: "toolbar" }, this.#playButton, this.#slider),
    createElement("div", { className: "columns" }, ...this.charts.map((chart) => chart.canvas)),
    this.#legend,
  );
  /** @type {Series[]} */
  #series = [];
  #playbackTimer = 0;

  /** @param {import("./gallery.js").Gallery} gallery */
  constructor(gallery) {
    this.gallery = gallery;
    this.#slider.oninput = () => this.#selectCheckpoint(this.#slider.valueAsNumber);
    this.charts.forEach((chart, index) => {
      const { canvas } = chart;
      canvas.className = "inverted";
      canvas.ariaLabel = `The ${SPLITS[index]} loss of both runs, against gradient evaluations`;
      canvas.onpointermove = (event) => {
        const checkpoint = this.#findCheckpoint(chart, event);
        if (event.buttons) this.#selectCheckpoint(checkpoint);
        else gallery.previewCheckpoint(checkpoint);
      };
      canvas.onclick = (event) => this.#selectCheckpoint(this.#findCheckpoint(chart, event));
      canvas.onpointerleave = () => gallery.previewCheckpoint(undefined);
    });
  }

  /**
   * Return the checkpoint nearest to the pointer, on the run with more gradient evaluations.
   * @param {Chart} chart @param {MouseEvent} event
   */
  #findCheckpoint(chart, event) {
    const [x] = chart.getPointerPosition(event);
    const [epochs] = this.#series
      .map(({ entry }) => entry.curves[0].epochs)
      .sort((a, b) => Math.max(...b) - Math.max(...a));
    return findMinimumIndex(epochs.map((epoch) => Math.abs(epoch - x)));
  }

  /** @param {number} checkpoint */
  #selectCheckpoint(checkpoint) {
    this.#stopPlayback();
    this.gallery.update({ checkpoint });
  }

  #stopPlayback() {
    clearInterval(this.#playbackTimer);
    this.#playbackTimer = 0;
    this.#playButton.textContent = "Replay";
  }

  #togglePlayback() {
    if (this.#playbackTimer) {
      this.#stopPlayback();
      return;
    }
    const { gallery } = this;
    const isAtEnd = () => gallery.view.checkpoint >= Number(this.#slider.max);
    if (isAtEnd()) gallery.update({ checkpoint: 0 });
    this.#playButton.textContent = "Pause";
    this.#playbackTimer = setInterval(() => {
      if (isAtEnd()) this.#stopPlayback();
      else gallery.update({ checkpoint: gallery.view.checkpoint + 1 });
    }, PLAYBACK_INTERVAL_MS);
  }

  /** @param {Series[]} allSeries @param {number} checkpoint */
  draw(allSeries, checkpoint) {
    const series = allSeries.filter(({ entry }) => entry.curves.length);
    this.#series = series;
    this.element.hidden = !series.length;
    if (!series.length) return;
    const curves = series.flatMap(({ entry }) => entry.curves);
    const lastIndex = Math.max(...series.map(({ entry }) => entry.curves[0].steps.length)) - 1;
    this.#slider.max = String(lastIndex);
    this.#slider.valueAsNumber = Math.min(checkpoint, lastIndex);
    this.#legend.replaceChildren(createCheckpointTable(series, checkpoint));
    const losses = curves.flatMap((curve) => [...curve.training, ...curve.validation]);
    const scale = new LossScale(losses, true);
    const maxEpochs = Math.max(...curves.flatMap((curve) => curve.epochs));
    const ticks = scale.getTicks();
    const tickHeights = ticks.map((tick) => scale.normalize(tick));
    this.charts.forEach((chart, index) => {
      chart.reset([0, 1.02 * maxEpochs, -0.05, 1.05]);
      chart.drawAxes(
        ["gradient evaluations, in epochs", `${SPLITS[index]} loss`],
        [computeTicks(0, maxEpochs, 6), tickHeights],
        (height) => formatNumber(ticks[tickHeights.indexOf(height)]),
      );
      /** @param {GalleryCurve} curve @param {string} colour @param {number} endIndex */
      const drawCurve = (curve, colour, endIndex = Infinity) => {
        const finalIndex = curve.steps.length - 1;
        chart.drawCurve(
          colour,
          Math.min(endIndex, finalIndex),
          curve.hasDiverged && endIndex >= finalIndex,
          (i) => curve.epochs[i],
          (i) => scale.normalize(curve[SPLITS[index]][i]),
        );
      };
      for (const { entry, colour } of series) {
        for (const curve of entry.curves) drawCurve(curve, `${colour}50`);
      }
      for (const { entry, colour } of series) drawCurve(entry.curves[0], colour, checkpoint);
    });
  }
}
