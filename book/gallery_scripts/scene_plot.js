// A panel's 3-D view. Plotly draws it, but the gallery owns the camera, which both panels share.
import { createElement, formatNumber } from "../../optim_ref/live/scripts/dom.js";
import { interpolateHeights } from "./raster.js";

const MESH_RESOLUTION = 129;
const BOX_HEIGHT = 0.65; // relative to its width and depth
const TARGET_Z = -0.2; // the camera looks below the box's centre, to fit the axis labels
const FIELD_OF_VIEW = Math.PI / 4; // Plotly's, which is fixed
const TRAJECTORY_OFFSET = 0.015; // above the surface, which would otherwise hide half of the line
const HEIGHT_MARGIN = 0.02; // of the box, below the lowest loss and above the highest
const DEGREES_PER_PIXEL = 0.5;

/** Return the camera's right, up and backward unit vectors. @param {number[]} camera */
function computeCameraAxes(camera) {
  const [azimuth, elevation] = camera.map((degrees) => (degrees * Math.PI) / 180);
  const [sin, cos] = [Math.sin(azimuth), Math.cos(azimuth)];
  return [
    [cos, sin, 0],
    [-sin * Math.sin(elevation), cos * Math.sin(elevation), Math.cos(elevation)],
    [sin * Math.cos(elevation), -cos * Math.cos(elevation), Math.sin(elevation)],
  ];
}

/** @param {number[]} camera */
function toPlotlyCamera(camera) {
  const [x, y, z] = computeCameraAxes(camera)[2].map((value) => value * camera[2]);
  return {
    eye: { x, y, z: z + TARGET_Z },
    center: { x: 0, y: 0, z: TARGET_Z },
    up: { x: 0, y: 0, z: 1 },
  };
}

/** @param {GalleryFrame} frame */
function buildTraces(frame) {
  const { plane, scale } = frame;
  const heights = interpolateHeights(frame, MESH_RESOLUTION, MESH_RESOLUTION);
  const indices = [...Array(MESH_RESOLUTION).keys()];
  const [x, y] = [plane.x, plane.y].map((axis) =>
    indices.map((i) => axis[0] + ((axis[axis.length - 1] - axis[0]) * i) / (MESH_RESOLUTION - 1)),
  );
  const z = indices.map((row) =>
    indices.map((column) => Math.min(1, Math.max(0, heights[row * MESH_RESOLUTION + column]))),
  );
  const contour = { highlight: false };
  const surface = {
    ...{ type: "surface", x, y, z, cmin: 0, cmax: 1, showscale: false, hoverinfo: "none" },
    colorscale: scale.colours.map((colour, i) => [i / (scale.colours.length - 1), colour]),
    contours: { x: contour, y: contour, z: contour },
    lighting: { ambient: 0.65, diffuse: 0.55, specular: 0.1, roughness: 0.6, fresnel: 0.1 },
    lightposition: { x: -3000, y: 3000, z: 5000 },
  };
  const { trajectory } = plane;
  if (!trajectory) return [surface];
  const color = trajectory.loss.map((loss) => scale.getColour(loss));
  const line = {
    ...{ type: "scatter3d", x: trajectory.x, y: trajectory.y, hoverinfo: "skip" },
    z: trajectory.planeLoss.map((loss) => scale.normalize(loss) + TRAJECTORY_OFFSET),
    line: { color: "white", width: 5 },
    marker: { color, size: 2.6, opacity: 1, line: { color: "white", width: 1 } },
  };
  return [surface, line];
}

/** @param {GalleryFrame} frame @param {string} color of the text */
function buildLayout({ plane, limits, scale, camera }, color) {
  /** @param {string} text @param {number[]} range */
  const buildAxis = (text, range) => ({
    ...{ title: { text, font: { size: 11 } }, range, nticks: 5, tickangle: 0 },
    ...{ gridcolor: "#8a8f98", zeroline: false, showspikes: false },
  });
  // A tick at the floor would overlap those of the horizontal axes
  const ticks = scale.getTicks().filter((tick) => scale.normalize(tick) > 0.1);
  const scene = {
    xaxis: buildAxis(plane.labels[0], limits.slice(0, 2)),
    yaxis: buildAxis(plane.labels[1], limits.slice(2)),
    zaxis: {
      ...buildAxis("loss", [-HEIGHT_MARGIN, 1 + HEIGHT_MARGIN]),
      tickvals: ticks.map((tick) => scale.normalize(tick)),
      ticktext: ticks.map((tick) => formatNumber(tick)),
    },
    aspectratio: { x: 1, y: 1, z: BOX_HEIGHT },
    camera: toPlotlyCamera(camera),
    dragmode: false,
  };
  const margin = { l: 0, r: 0, t: 0, b: 0 };
  const font = { color, size: 11, family: "system-ui, sans-serif" };
  return { scene, margin, font, paper_bgcolor: "rgba(0,0,0,0)", showlegend: false };
}

export class ScenePlot {
  #plot = createElement("div");
  element = createElement("div", { className: "scene-plot", role: "img", tabIndex: 0 }, this.#plot);
  #cacheKey = "";
  #cameraKey = "";

  /**
   * @param {(x: number, y: number) => void} onHover
   * @param {(azimuth: number, elevation: number, zoom: number) => void} onCameraMove
   */
  constructor(onHover, onCameraMove) {
    this.onHover = onHover;
    const { element } = this;
    element.onpointerdown = (downEvent) => {
      if (downEvent.button) return;
      let previous = downEvent;
      element.onpointermove = (event) => {
        if (event.pointerId !== previous.pointerId || !event.buttons) return;
        element.setPointerCapture(event.pointerId);
        const [dx, dy] = [event.clientX - previous.clientX, event.clientY - previous.clientY];
        onCameraMove(-dx * DEGREES_PER_PIXEL, dy * DEGREES_PER_PIXEL, 1);
        previous = event;
      };
    };
    element.onpointerup = () => {
      element.onpointermove = null;
    };
    // Plotly would cancel these events, and so stop the page from scrolling
    for (const type of ["touchstart", "touchmove", "touchend", "wheel"]) {
      element.addEventListener(type, (event) => event.stopPropagation(), { capture: true });
    }
  }

  /**
   * Return the pixel coordinates of a point on the surface, as Plotly projects it.
   * @param {number} x @param {number} y @param {number} loss @param {GalleryFrame} frame
   */
  project(x, y, loss, { limits: [left, right, bottom, top], scale, camera }) {
    const height = (scale.normalize(loss) + TRAJECTORY_OFFSET - 0.5) / (1 + 2 * HEIGHT_MARGIN);
    const { eye } = toPlotlyCamera(camera);
    const offset = [
      (x - left) / (right - left) - 0.5 - eye.x,
      (y - bottom) / (top - bottom) - 0.5 - eye.y,
      height * BOX_HEIGHT - eye.z,
    ];
    const [across, up, backward] = computeCameraAxes(camera).map((axis) =>
      axis.reduce((sum, value, i) => sum + value * offset[i], 0),
    );
    const { clientWidth, clientHeight } = this.element;
    const pixelsPerUnit = clientHeight / 2 / Math.tan(FIELD_OF_VIEW / 2) / -backward;
    return [clientWidth / 2 + across * pixelsPerUnit, clientHeight / 2 - up * pixelsPerUnit];
  }

  /** Draw `frame`. Plotly must be loaded. @param {GalleryFrame} frame */
  draw(frame) {
    const Plotly = /** @type {GalleryPlotly} */ (/** @type {unknown} */ (window.Plotly));
    const { clientWidth: width, clientHeight: height } = this.element;
    const { color } = getComputedStyle(this.element);
    const [cacheKey, cameraKey] = [`${frame.key} ${width} ${height} ${color}`, `${frame.camera}`];
    if (cacheKey !== this.#cacheKey) {
      this.element.ariaLabel = `The loss for ${frame.title} in 3-D. The arrow keys rotate it`;
      const layout = { ...buildLayout(frame, color), width, height };
      const figure = { data: buildTraces(frame), layout, config: { displayModeBar: false } };
      Plotly.react(this.#plot, figure).then((plot) => {
        plot.removeAllListeners("plotly_hover");
        // Plotly repeats its last hover event on each redraw
        plot.on("plotly_hover", ({ points: [{ x, y }] }) => {
          if (this.element.matches(":hover")) this.onHover(x, y);
        });
      });
    } else if (cameraKey !== this.#cameraKey) {
      Plotly.relayout(this.#plot, { "scene.camera": toPlotlyCamera(frame.camera) });
    }
    [this.#cacheKey, this.#cameraKey] = [cacheKey, cameraKey];
  }
}
