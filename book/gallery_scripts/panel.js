// One side of the comparison: a picker, the surface in 2-D or 3-D, and the readout of its loss.
import { createElement, formatNumber } from "../../optim_ref/live/scripts/dom.js";
import { ContourPlot } from "./contour_plot.js";
import { ScenePlot } from "./scene_plot.js";

const SNAP_RADIUS = 7; // in pixels, around a checkpoint's dot
const DEGREES_PER_KEY = 10;
/** @type {Record<string, number[] | undefined>} */
const ARROW_OFFSETS = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowDown: [0, -1],
  ArrowUp: [0, 1],
};

/** Return the index of the smallest of `values`. @param {number[]} values */
export function findMinimumIndex(values) {
  return values.indexOf(Math.min(...values));
}

/** Move `marker` to pixel coordinates. @param {HTMLElement} marker @param {number[]} position */
function moveMarker(marker, [x, y]) {
  marker.style.translate = `${x}px ${y}px`;
}

export class Panel {
  #contourPlot = new ContourPlot();
  #scenePlot = new ScenePlot(
    (x, y) => this.#probeAt(x, y),
    (...change) => this.gallery.moveCamera(...change),
  );
  #summary = createElement("p", { className: "summary" });
  #placeholder = createElement("div", { className: "placeholder-text", role: "status" });
  #readout = createElement("output", { className: "readout" });
  #checkpointMarker = createElement("span", { className: "checkpoint-marker" });
  #probeMarker = createElement("span", { className: "probe-marker" });
  /** @type {GalleryFrame | undefined} */
  #frame;
  /** The column and row of the grid point that the readout shows. @type {number[] | undefined} */
  #probe;
  #is3d = false;

  /** @param {import("./gallery.js").Gallery} gallery @param {HTMLSelectElement} picker */
  constructor(gallery, picker) {
    this.gallery = gallery;
    this.picker = picker;
    const plots = [this.#contourPlot.element, this.#scenePlot.element, this.#placeholder];
    const overlays = [this.#probeMarker, this.#checkpointMarker];
    const viewport = createElement("div", { className: "viewport" }, ...plots, ...overlays);
    const children = [picker, this.#summary, viewport, this.#readout];
    this.element = createElement("div", { className: "gallery-panel" }, ...children);

    const { canvas } = this.#contourPlot.chart;
    canvas.onpointermove = (event) => this.#handlePointer(event);
    canvas.onclick = (event) => {
      const checkpoint = this.#handlePointer(event);
      if (checkpoint !== undefined) gallery.update({ checkpoint });
    };
    viewport.onkeydown = (event) => this.#handleKeyDown(event);
    viewport.onpointerleave = (event) => {
      if (event.pointerType !== "touch") this.#setProbe(undefined);
      gallery.previewCheckpoint(undefined);
    };
  }

  /** Read the loss under the pointer, and return any checkpoint there. @param {MouseEvent} event */
  #handlePointer(event) {
    const plot = this.#contourPlot;
    const [x, y] = plot.chart.getPointerPosition(event);
    this.#probeAt(x, y);
    const trajectory = this.#frame?.plane.trajectory;
    const [pointerX, pointerY] = plot.project(x, y);
    const distances = (trajectory?.x ?? []).map((dotX, index) => {
      const [pixelX, pixelY] = plot.project(dotX, trajectory?.y[index] ?? NaN);
      return Math.hypot(pixelX - pointerX, pixelY - pointerY);
    });
    const index = findMinimumIndex(distances);
    const checkpoint = distances[index] <= SNAP_RADIUS ? index : undefined;
    this.gallery.previewCheckpoint(checkpoint);
    return checkpoint;
  }

  /** @param {KeyboardEvent} event */
  #handleKeyDown(event) {
    const offset = ARROW_OFFSETS[event.key];
    if (!offset || !this.#frame || event.altKey || event.metaKey) return;
    event.preventDefault();
    if (this.#is3d) {
      this.gallery.moveCamera(-DEGREES_PER_KEY * offset[0], -DEGREES_PER_KEY * offset[1], 1);
      return;
    }
    const { x, y } = this.#frame.plane;
    const probe = [x, y].map(({ length }, axis) => {
      const index = this.#probe ? this.#probe[axis] + offset[axis] : Math.floor(length / 2);
      return Math.min(length - 1, Math.max(0, index));
    });
    this.#setProbe(probe);
  }

  /** Probe the nearest grid point, if within a cell of it. @param {number[]} point */
  #probeAt(...point) {
    if (!this.#frame) return;
    const { x, y } = this.#frame.plane;
    const probe = [x, y].map((axis, i) => {
      const spacing = (axis[axis.length - 1] - axis[0]) / (axis.length - 1);
      return Math.round((point[i] - axis[0]) / spacing);
    });
    this.#setProbe(probe[0] in x && probe[1] in y ? probe : undefined);
  }

  /** @param {number[] | undefined} probe */
  #setProbe(probe) {
    this.#probe = probe;
    this.#drawOverlays();
  }

  #drawOverlays() {
    const [frame, probe] = [this.#frame, this.#probe];
    const trajectory = frame?.plane.trajectory;
    this.#checkpointMarker.hidden = !trajectory;
    this.#probeMarker.hidden = !probe;
    let text = "";
    if (frame) {
      const plot = this.#is3d ? this.#scenePlot : this.#contourPlot;
      const { plane } = frame;
      text = this.#is3d ? "Drag to rotate; point to read the loss" : "Point to read the loss";
      if (trajectory) {
        const index = Math.min(frame.checkpoint, trajectory.x.length - 1);
        const { x, y, planeLoss } = trajectory;
        moveMarker(
          this.#checkpointMarker,
          plot.project(x[index], y[index], planeLoss[index], frame),
        );
      }
      if (probe) {
        const index = probe[1] * plane.x.length + probe[0];
        const [x, y, loss] = [plane.x[probe[0]], plane.y[probe[1]], plane.loss[index]];
        moveMarker(this.#probeMarker, plot.project(x, y, loss ?? frame.scale.high, frame));
        const value = loss === null ? "is not finite" : formatNumber(loss, 4);
        const note = plane.interpolatedIndices.includes(index) ? ", interpolated" : "";
        text = `Loss ${value} at (${formatNumber(x)}, ${formatNumber(y)})${note}`;
      }
    }
    this.#readout.classList.toggle("hint", !probe);
    if (this.#readout.value !== text) this.#readout.value = text;
  }

  /**
   * Draw `frame`, or show `placeholder` if there is none.
   * @param {string} summary @param {GalleryFrame | undefined} frame @param {boolean} is3d
   * @param {(string | Node)[]} placeholder
   */
  draw(summary, frame, is3d, placeholder) {
    if (frame?.plane !== this.#frame?.plane) this.#probe = undefined;
    [this.#frame, this.#is3d] = [frame, is3d];
    this.#summary.textContent = summary;
    this.#placeholder.hidden = Boolean(frame);
    // Replacing an unchanged button would drop its focus and a click in progress
    const text = placeholder.map((x) => (typeof x === "string" ? x : x.textContent)).join("");
    if (this.#placeholder.textContent !== text) this.#placeholder.replaceChildren(...placeholder);
    this.#contourPlot.element.hidden = !frame || is3d;
    this.#scenePlot.element.hidden = !frame || !is3d;
    if (frame) (is3d ? this.#scenePlot : this.#contourPlot).draw(frame);
    this.#drawOverlays();
  }
}
