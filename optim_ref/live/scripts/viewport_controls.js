// Pans and zooms the playground's contour plot, by buttons, mouse, touch and keyboard.
import { KEY_DIRECTIONS } from "./contour_view.js";
import { createButton, createElement } from "./dom.js";
import { getStartPoints, isValidWindow } from "./state.js";

const DRAG_THRESHOLD_PX = 4; // a shorter movement is a click
const PREVIEW_TIMEOUT_MS = 150;
const MIN_RELATIVE_SPAN = 1e-4; // tick labels and start points have 6 significant digits
const MIN_SPAN = 1e-12;

/** @typedef {{clientX: number, clientY: number}} ClientPoint */

/** Return the midpoint of two touches, and their distance. @param {TouchList} touches */
function measurePinch([a, b]) {
  return {
    clientX: (a.clientX + b.clientX) / 2,
    clientY: (a.clientY + b.clientY) / 2,
    distance: Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY),
  };
}

/** @param {number} low @param {number} high */
function isResolvable(low, high) {
  return high - low >= Math.max(MIN_SPAN, MIN_RELATIVE_SPAN * Math.abs(low));
}

export class ViewportControls {
  #previewTimeoutId = 0;

  /** @param {import("./figure.js").LiveFigure} figure */
  constructor(figure) {
    this.figure = figure;
    const { chart, element } = figure.contourView;
    const buttons = [
      createButton("+", () => this.#zoomAtStart(0.5), "Zoom in"),
      createButton("−", () => this.#zoomAtStart(2), "Zoom out"),
      createButton("Fit", () => this.#fitTrajectories(), "Fit the trajectories"),
    ];
    chart.canvas.after(createElement("div", { className: "zoom-buttons" }, ...buttons));
    this.#addMouseHandlers(chart.canvas, element);
    this.#addTouchHandlers(chart.canvas);
    chart.canvas.tabIndex = 0;
    chart.canvas.ariaLabel += ". The arrow keys pan it";
    chart.canvas.onkeydown = (event) => {
      const direction = KEY_DIRECTIONS[event.key];
      if (!direction || event.altKey) return;
      event.preventDefault();
      this.#transformWindow([0, 0], 1, [direction[0] / 10, direction[1] / 10]);
    };
  }

  /** @param {HTMLCanvasElement} canvas @param {HTMLElement} container */
  #addMouseHandlers(canvas, container) {
    let isPanning = false;
    // This replaces the view's own handler, which drags the start
    canvas.onpointerdown = (event) => {
      isPanning = false;
      if (event.pointerType !== "mouse" || event.button) return;
      let previous = event;
      canvas.setPointerCapture(event.pointerId);
      canvas.onpointermove = (next) => {
        const distance = Math.hypot(next.clientX - event.clientX, next.clientY - event.clientY);
        isPanning ||= distance > DRAG_THRESHOLD_PX;
        if (!isPanning) return;
        this.#applyGesture(previous, next, 1);
        previous = next;
      };
    };
    canvas.onlostpointercapture = () => {
      canvas.onpointermove = null;
    };
    const ignoreClickAfterPan = (/** @type {Event} */ event) =>
      isPanning && event.target === canvas && event.stopPropagation();
    container.addEventListener("click", ignoreClickAfterPan, true);
    // A trackpad's pinch arrives as a wheel event with ctrlKey
    canvas.onwheel = (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      this.#applyGesture(event, event, Math.exp(Math.min(30, Math.max(-30, event.deltaY)) / 100));
    };
  }

  /** One finger scrolls the page, and two pan and zoom. @param {HTMLCanvasElement} canvas */
  #addTouchHandlers(canvas) {
    /** @type {ReturnType<typeof measurePinch> | undefined} */
    let previous;
    const handleTouch = (/** @type {TouchEvent} */ event) => {
      const next = event.targetTouches.length === 2 ? measurePinch(event.targetTouches) : undefined;
      if (next && event.cancelable) event.preventDefault();
      if (next && previous && event.type === "touchmove")
        this.#applyGesture(previous, next, previous.distance / next.distance);
      previous = next;
    };
    canvas.addEventListener("touchstart", handleTouch);
    canvas.addEventListener("touchmove", handleTouch);
  }

  /**
   * Move the point under `from` to `to`, and scale the window by `factor` about it.
   * @param {ClientPoint} from @param {ClientPoint} to @param {number} factor
   */
  #applyGesture(from, to, factor) {
    const { contourView } = this.figure;
    const { chart } = contourView;
    contourView.isPreview = true;
    this.#transformWindow(chart.getPointerPosition(from), factor, [
      (from.clientX - to.clientX) / chart.width,
      (to.clientY - from.clientY) / chart.height,
    ]);
    clearTimeout(this.#previewTimeoutId);
    this.#previewTimeoutId = setTimeout(() => {
      contourView.isPreview = false;
      this.figure.draw();
    }, PREVIEW_TIMEOUT_MS);
  }

  /** Zoom about the visible start points, or else the window's centre. @param {number} factor */
  #zoomAtStart(factor) {
    const { problem } = this.figure.state;
    const [left, right, bottom, top] = problem.window;
    const visiblePoints = getStartPoints(problem).filter(
      ([x, y]) => x >= left && x <= right && y >= bottom && y <= top,
    );
    const [first = [left, bottom], last = visiblePoints[0] ?? [right, top]] = visiblePoints;
    this.#transformWindow([(first[0] + last[0]) / 2, (first[1] + last[1]) / 2], factor, [0, 0]);
  }

  /** Show the start, the known minima, and every run that does not diverge. */
  #fitTrajectories() {
    const { state, results } = this.figure;
    const { problem } = state;
    const columnCount = problem.start.length / 2;
    const paths = results.filter((x) => x.lastStep === state.steps).map(({ path }) => path);
    const points = [...getStartPoints(problem), ...problem.minima];
    const bounds = [0, 1].flatMap((axis) => {
      const values = [
        ...points.map((point) => point[axis]),
        ...paths.flatMap((path) => [
          ...path.filter((_, index) => Math.floor(index / columnCount) % 2 === axis),
        ]),
      ];
      const low = values.reduce((a, b) => Math.min(a, b));
      const high = values.reduce((a, b) => Math.max(a, b));
      const padding = isResolvable(low, high) ? (high - low) / 8 : Math.max(1, Math.abs(low));
      return [low - padding, high + padding];
    });
    this.#setWindow(bounds);
  }

  /**
   * Scale the window by `factor` about the point `anchor`, then move it by `shift`, in spans.
   * @param {number[]} anchor @param {number} factor @param {number[]} shift
   */
  #transformWindow(anchor, factor, shift) {
    const bounds = [0, 1].flatMap((axis) => {
      const [low, high] = this.figure.state.problem.window.slice(2 * axis);
      const offset = shift[axis] * (high - low) - anchor[axis];
      return [low, high].map((bound) => anchor[axis] + factor * (bound + offset));
    });
    const [left, right, bottom, top] = bounds;
    if (factor >= 1 || (isResolvable(left, right) && isResolvable(bottom, top)))
      this.#setWindow(bounds);
  }

  /** @param {number[]} bounds left, right, bottom, top */
  #setWindow(bounds) {
    if (!isValidWindow(bounds)) return;
    this.figure.state.problem.window = bounds;
    this.figure.draw();
    this.figure.handleStateChange();
  }
}
