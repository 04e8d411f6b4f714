// <optim-linked>: several views of the same runs, which follow the parameters that are dragged.
import { createButton, createElement, getErrorMessage, suppressNotebookShortcuts } from "./dom.js";
import { clampValue } from "./linked_axis.js";
import { applyFormulas, RunSimulator } from "./linked_simulation.js";
import { createParameterSlider } from "./linked_slider.js";
import { LinkedView } from "./linked_view.js";

const REFINEMENT_DELAY_MS = 60; // after the last change, so that refinement does not slow a drag
const REFINEMENT_SLICE_MS = 8;

export class LinkedFigure extends HTMLElement {
  /** @type {LinkedState} */
  state = JSON.parse(this.dataset.state ?? "{}");
  values = { ...this.state.values };
  simulators = this.state.runs.map(
    (run) => new RunSimulator(this.state, run, this.state.rules[run.name]),
  );
  /** @type {LinkedView[]} */
  views = this.state.views.map((spec) => new LinkedView(this, spec));
  #sliders = Object.entries(this.state.parameters).map(([name, axis]) => ({
    name,
    ...createParameterSlider(axis, (value) => this.setValues({ [name]: value })),
  }));
  #errorMessage = createElement("p", { className: "error-message", role: "alert" });
  #refinementTimerId = 0;

  /** Lay out the controls at once. Nothing is simulated until the figure nears the viewport. */
  connectedCallback() {
    if ("ready" in this.dataset) return;
    suppressNotebookShortcuts(this);
    const presetButtons = Object.entries(this.state.presets).map(([label, formulas]) =>
      createButton(label, () => this.#applyPreset(formulas)),
    );
    const resetButton = createButton("Reset", () => this.setValues(this.state.values));
    const viewGrid = createElement("div", { className: "views" });
    viewGrid.append(...this.views.map((view) => view.element));
    this.append(
      createElement("div", { className: "static-image" }, ...this.childNodes),
      createElement(
        "div",
        { className: "interactive", role: "group", ariaLabel: this.state.alt },
        createElement("div", { className: "parameters" }, ...this.#sliders.map((x) => x.element)),
        createElement("div", { className: "presets" }, ...presetButtons, resetButton),
        viewGrid,
      ),
      this.#errorMessage,
    );
    const observer = new IntersectionObserver(
      (entries) => {
        if (!entries.some((entry) => entry.isIntersecting)) return;
        observer.disconnect();
        new ResizeObserver(() => viewGrid.clientWidth && this.update()).observe(viewGrid);
      },
      { rootMargin: "400px" },
    );
    observer.observe(this);
    this.dataset.ready = "";
  }

  /** @param {Values} changes */
  setValues(changes) {
    Object.assign(this.values, changes);
    this.update();
  }

  /** @param {Record<string, NamedFormula>} formulas */
  #applyPreset(formulas) {
    const values = applyFormulas(this.values, formulas);
    for (const [name, { low, high }] of Object.entries(this.state.parameters))
      values[name] = clampValue(values[name], low, high);
    this.setValues(values);
  }

  /** Draw every view. A slow layer is coarse, until `data-refined` is set. */
  update() {
    clearTimeout(this.#refinementTimerId);
    delete this.dataset.refined;
    this.#reportErrors(() => {
      for (const view of this.views) view.draw();
      for (const view of this.views) view.updateElements();
      this.#scheduleRefinement(REFINEMENT_DELAY_MS);
    });
    for (const { name, showValue } of this.#sliders) showValue(this.values[name]);
  }

  /** @param {number} delayMs */
  #scheduleRefinement(delayMs) {
    this.#refinementTimerId = setTimeout(() => this.#reportErrors(() => this.#refine()), delayMs);
  }

  #refine() {
    const deadline = performance.now() + REFINEMENT_SLICE_MS;
    // In reverse order, because the first view is usually a map, which takes longest
    for (const view of this.views.toReversed()) {
      if (view.layers.some((layer) => layer.refinement.advance(deadline))) view.draw();
    }
    const layers = this.views.flatMap((view) => view.layers);
    if (layers.some((layer) => layer.refinement.isPending)) this.#scheduleRefinement(0);
    else this.dataset.refined = "";
  }

  /** Call `action`, which throws if a rule rejects its options or runs only in Python. @param {() => void} action */
  #reportErrors(action) {
    try {
      action();
      this.#errorMessage.textContent = "";
    } catch (error) {
      this.#errorMessage.textContent = getErrorMessage(error);
    }
  }
}
