// A panel's 2-D view: the plane's contours and the trajectory.
import { Chart, computeTicks, PIXEL_RATIO } from "../../optim_ref/live/scripts/chart.js";
import { createElement } from "../../optim_ref/live/scripts/dom.js";
import { renderPlane } from "./raster.js";

export class ContourPlot {
  // Dark mode inverts the axes, but not the canvas above them, whose colours match the legend
  #axes = new Chart();
  chart = new Chart();
  element = createElement(
    "div",
    { className: "contour-plot" },
    this.#axes.canvas,
    this.chart.canvas,
  );
  #cacheKey = "";

  constructor() {
    Object.assign(this.#axes.canvas, { className: "inverted", role: null, ariaHidden: "true" });
    Object.assign(this.chart.canvas, { className: "plane", tabIndex: 0 });
  }

  /** Return the pixel coordinates of a point. @param {number} x @param {number} y */
  project(x, y) {
    return [this.chart.toPixelX(x), this.chart.toPixelY(y)];
  }

  /** @param {GalleryFrame} frame */
  draw(frame) {
    const { canvas } = this.chart;
    const cacheKey = `${frame.key} ${canvas.clientWidth} ${canvas.clientHeight}`;
    if (cacheKey === this.#cacheKey) return;
    const { plane, limits } = frame;
    const [left, right, bottom, top] = limits;
    this.#axes.reset(limits);
    this.#axes.drawAxes(plane.labels, [computeTicks(left, right, 6), computeTicks(bottom, top, 6)]);
    this.chart.reset(limits);
    this.chart.context.clearRect(0, 0, canvas.width, canvas.height);
    const [x0, y0, x1, y1] = [
      ...this.project(plane.x[0], plane.y[plane.y.length - 1]),
      ...this.project(plane.x[plane.x.length - 1], plane.y[0]),
    ].map((pixel) => Math.round(pixel * PIXEL_RATIO));
    const image = renderPlane(frame, Math.max(2, x1 - x0), Math.max(2, y1 - y0));
    this.chart.context.putImageData(image, x0, y0);
    this.#drawTrajectory(frame);
    canvas.ariaLabel = `Contours of the loss for ${frame.title}. The arrow keys read its values`;
    this.#cacheKey = cacheKey;
  }

  /** @param {GalleryFrame} frame */
  #drawTrajectory({ plane: { trajectory }, scale }) {
    if (!trajectory) return;
    const { context } = this.chart;
    const points = trajectory.x.map((x, index) => this.project(x, trajectory.y[index]));
    context.beginPath();
    for (const [x, y] of points) context.lineTo(x, y);
    Object.assign(context, { strokeStyle: "#0005", lineWidth: 3.5 }).stroke();
    Object.assign(context, { strokeStyle: "white", lineWidth: 1.8 }).stroke();
    context.lineWidth = 1.2;
    points.forEach(([x, y], index) => {
      context.beginPath();
      context.arc(x, y, 3.4, 0, 2 * Math.PI);
      context.fillStyle = scale.getColour(trajectory.loss[index]);
      context.fill();
      context.stroke();
    });
  }
}
