// <optim-figure>: a figure's state, its simulation results, and the controls common to all figures.
import { ContourView } from "./contour_view.js";
import {
  createButton,
  createControlBar,
  createElement,
  getErrorMessage,
  suppressNotebookShortcuts,
} from "./dom.js";
import { createErrorResult, formatRunStatus, isValidValue, simulate } from "./engine.js";
import { CATALOGUE, MAX_RUNS, PALETTE } from "./generated.js";
import { ActionMenu } from "./inputs.js";
import { LossView } from "./loss_view.js";
import { createRunRow } from "./option_controls.js";
import { EDITED_RULE_NAME, encodeState, isLinkableRule } from "./state.js";
import { Stepper } from "./stepper.js";

const PLAYBACK_DURATION_MS = 6000;

export class LiveFigure extends HTMLElement {
  /** @type {State} */
  state = JSON.parse(this.dataset.state ?? "{}");
  assetsUrl = this.dataset.assets; // the base URL of rules and libraries; undefined in a notebook
  /** @type {Map<string, Rule>} */
  rules = new Map(
    Object.entries({ ...JSON.parse(this.dataset.rules ?? "{}"), ...this.state.rules }),
  );
  /** @type {Result[]} */
  results = [];
  currentStep = this.state.steps;
  contourView = new ContourView(this);
  lossView = new LossView(this);
  stepper = new Stepper(this);
  charts = createElement(
    "div",
    { className: "charts" },
    this.contourView.element,
    this.lossView.element,
  );
  /** @type {HTMLElement[]} */
  #notices = [];
  #errorMessage = this.createNotice({ className: "error-message", role: "alert" });
  /** @type {Map<Run, ReturnType<typeof createRunRow>>} */
  #rows = new Map();
  #runList = createElement("div");
  #playButton = createButton("Play", () => (this.#animationFrameId ? this.#pause() : this.#play()));
  #stepSlider = createElement("input", { type: "range", ariaLabel: "Step" });
  #stepCounter = createElement("span", { className: "step-counter" });
  #playgroundLink = createElement("a", {}, "Open in the playground");
  #editorLink = createElement("a", {}, "Edit this rule");
  #algorithmMenu = this.#createAlgorithmMenu();
  #animationFrameId = 0;
  #isInitialized = false;

  /** Replace the static image with the controls. */
  async connectedCallback() {
    if (this.#isInitialized) return;
    this.#isInitialized = true;
    suppressNotebookShortcuts(this);
    this.#stepSlider.oninput = () => this.seek(this.#stepSlider.valueAsNumber);
    const hasLinks =
      this.dataset.playground && this.state.runs.every(({ name }) => isLinkableRule(name));
    const links = hasLinks ? [this.#playgroundLink, this.#editorLink] : [];
    this.replaceChildren(
      this.charts,
      createControlBar(this.#playButton, this.#stepSlider, this.#stepCounter),
      this.#runList,
      createControlBar(this.#algorithmMenu.element, ...links),
      this.#errorMessage,
      this.stepper.element,
    );
    await this.initialize();
    new ResizeObserver(() => this.clientWidth && this.draw()).observe(this.charts);
    this.dataset.ready = "";
  }

  disconnectedCallback() {
    this.#pause();
  }

  /** Show the initial state, whose rules are embedded in the element. */
  async initialize() {
    this.rebuildControls();
  }

  /** Create a paragraph that the next state change clears. @param {Partial<HTMLElement>} properties */
  createNotice(properties) {
    const notice = Object.assign(createElement("p"), properties);
    this.#notices.push(notice);
    return notice;
  }

  /** Return whether the rule of `run` has yet to be fetched. @param {{name: string}} run */
  isRuleMissing({ name }) {
    return !this.rules.has(name) && name !== EDITED_RULE_NAME;
  }

  /** Fetch the missing rules of `runs`, then throw if any failed. @param {{name: string}[]} runs */
  async fetchRules(runs) {
    const requests = runs
      .filter((run) => this.isRuleMissing(run))
      .map(async ({ name }) => {
        const response = await fetch(`${this.assetsUrl}rules/${name}.json`).catch(() => undefined);
        const rule = response?.ok && (await response.json().catch(() => undefined));
        if (rule) return void this.rules.set(name, rule);
        const reason = response?.ok ? "invalid response" : `HTTP ${response?.status}`;
        return `Failed to load the rule ${name} (${response ? reason : "network error"}).`;
      });
    const failure = (await Promise.all(requests)).find(Boolean);
    if (failure) throw new Error(failure);
  }

  #createAlgorithmMenu() {
    const menu = new ActionMenu("Add an optimizer", "Add", async (name) => {
      try {
        await this.fetchRules([{ name }]);
        this.addRun(name, CATALOGUE[name].title, CATALOGUE[name].colour);
        this.rebuildControls();
      } catch (error) {
        this.#errorMessage.textContent = getErrorMessage(error);
      }
    });
    const names = Object.keys(CATALOGUE).filter((name) => this.assetsUrl || this.rules.has(name));
    const getGroupLabel = (/** @type {string} */ name) =>
      name.includes(".") ? name.split(".")[0] : "papers";
    const groups = [...new Set(names.map(getGroupLabel))].map((label) => {
      const options = names
        .filter((name) => getGroupLabel(name) === label)
        .map((name) => new Option(CATALOGUE[name].title, name));
      return createElement("optgroup", { label }, ...options);
    });
    menu.setChoices(groups);
    return menu;
  }

  /**
   * Add a run with a unique label and colour to `state`, and return it.
   * @param {string} name @param {string} title @returns {Run}
   */
  addRun(name, title, preferredColour = PALETTE[0]) {
    const { runs } = this.state;
    if (runs.length >= MAX_RUNS)
      throw new Error(`A figure can have at most ${MAX_RUNS} runs. Remove one first.`);
    const colours = [preferredColour, ...PALETTE];
    const colour = colours.find((candidate) => runs.every((run) => run.colour !== candidate));
    const labels = [title, ...runs.map((_, i) => `${title} ${i + 2}`)];
    const label = labels.find((candidate) => runs.every((run) => run.label !== candidate));
    const run = { name, label: label ?? title, colour: colour ?? preferredColour, options: {} };
    runs.push(run);
    return run;
  }

  /** @param {Run} run */
  removeRun(run) {
    this.state.runs = this.state.runs.filter((other) => other !== run);
    this.rebuildControls();
    this.#algorithmMenu.element.focus({ preventScroll: true }); // the focused button is gone
  }

  /** Drop unknown options, and reset missing or invalid ones to their defaults. @param {Run} run */
  #normalizeOptions(run) {
    const entries = this.rules.get(run.name)?.options.map((option) => {
      const value = run.options[option.name];
      return [option.name, isValidValue(option, value) ? value : option.default];
    });
    if (entries) run.options = Object.fromEntries(entries);
  }

  /** Recreate the outdated controls, then update. Call this after changing `state.runs`. */
  rebuildControls() {
    const previousRows = this.#rows;
    this.#rows = new Map();
    for (const [index, run] of this.state.runs.entries()) {
      this.#normalizeOptions(run);
      const previousRow = previousRows.get(run);
      const isExpanded = previousRow
        ? !previousRow.optionsPanel.hidden
        : index === 0 && Object.keys(run.options).length <= 5;
      const row = previousRow?.isCurrent() ? previousRow : createRunRow(this, run, isExpanded);
      this.#rows.set(run, row);
    }
    // An unchanged row stays attached, so that it keeps its focus and any drag or rejected text
    for (const [run, row] of previousRows) if (this.#rows.get(run) !== row) row.element.remove();
    for (const [index, { element }] of [...this.#rows.values()].entries()) {
      if (!element.parentNode)
        this.#runList.insertBefore(element, this.#runList.children[index] ?? null);
    }
    this.stepper.rebuildControls();
    this.update();
  }

  /** Simulate every run, then draw. Call this after any change to `state` that affects a run. */
  update() {
    const { state } = this;
    this.results = state.runs.map((run) => this.simulateRun(run));
    if (this.#stepSlider.max !== String(state.steps)) this.currentStep = state.steps;
    this.#stepSlider.max = String(state.steps);
    this.draw();
    this.handleStateChange();
  }

  /** Clear the notices, and update the links. Call this after any other change to `state`. */
  handleStateChange() {
    for (const notice of this.#notices) notice.replaceChildren();
    const fragment = encodeState(this.state);
    this.#playgroundLink.href = `${this.dataset.playground}${fragment}`;
    this.#editorLink.href = `${this.dataset.playground}?edit${fragment}`;
  }

  /** @param {Run} run @param {number} [tracedStep] */
  simulateRun(run, tracedStep) {
    const rule = this.rules.get(run.name);
    if (this.isRuleMissing(run)) return createErrorResult("its rule failed to load");
    if (!rule) return createErrorResult("press Run in the editor to see it");
    if (!rule.learningRateName && this.state.schedule !== "constant")
      return createErrorResult("it has no learning rate for the schedule to scale");
    return simulate(this.state, rule, run.options, tracedStep);
  }

  draw() {
    this.contourView.draw();
    this.lossView.draw();
    this.stepper.draw();
    this.#stepSlider.value = String(this.currentStep);
    this.#stepCounter.textContent = `step ${this.currentStep} of ${this.state.steps}`;
    [...this.#rows.values()].forEach(({ status }, index) => {
      status.textContent = formatRunStatus(this.results[index], this.currentStep);
    });
  }

  /** Pause at `step`, with the stepper at `traceIndex`. @param {number} step */
  seek(step, traceIndex = Infinity) {
    this.#pause();
    this.#showStep(step, traceIndex);
  }

  /** @param {number} step @param {number} traceIndex */
  #showStep(step, traceIndex) {
    this.currentStep = step;
    this.stepper.traceIndex = traceIndex;
    this.draw();
  }

  #pause() {
    cancelAnimationFrame(this.#animationFrameId);
    this.#animationFrameId = 0;
    this.#playButton.textContent = "Play";
  }

  #play() {
    const { steps } = this.state;
    const startFraction = this.currentStep < steps ? this.currentStep / steps : 0;
    const frameIntervalMs = matchMedia("(prefers-reduced-motion: reduce)").matches ? 1000 : 1;
    const startTime = performance.now();
    const drawFrame = () => {
      const frameCount = Math.floor((performance.now() - startTime) / frameIntervalMs);
      const elapsedMs = frameCount * frameIntervalMs;
      const fraction = Math.min(1, startFraction + elapsedMs / PLAYBACK_DURATION_MS);
      this.#showStep(Math.round(fraction * this.state.steps), Infinity);
      if (fraction < 1) this.#animationFrameId = requestAnimationFrame(drawFrame);
      else this.#pause();
    };
    this.#playButton.textContent = "Pause";
    drawFrame();
  }
}
