// The rule editor. Its Python source runs in a web worker, and only after the user presses Run.
import { CodeInput } from "./code_input.js";
import { ContourView } from "./contour_view.js";
import {
  createButton,
  createControlBar,
  createDetails,
  createElement,
  getErrorMessage,
} from "./dom.js";
import { evaluateInputs } from "./engine.js";
import { ActionMenu } from "./inputs.js";
import { LossView } from "./loss_view.js";
import { PythonWorker } from "./python_worker.js";
import { EDITED_RULE_NAME, MAX_SOURCE_LENGTH } from "./state.js";

const INPUT_DEBOUNCE_MS = 400;

/**
 * Return the values that `rule` takes from `baseOptions`: those whose default is the same in both
 * rules. A dialect's source names its options as the listing does, so those names match too.
 * @param {State} state @param {Rule} rule @param {Rule} baseRule
 * @param {Record<string, number>} baseOptions
 */
function inheritOptions(state, rule, baseRule, baseOptions) {
  const defaultInputs = evaluateInputs(state, baseRule, {});
  const candidates = [
    ...baseRule.options.map((option) => ({ ...option, value: baseOptions[option.name] })),
    ...evaluateInputs(state, baseRule, baseOptions).map((input) => ({
      ...input,
      default: defaultInputs.find(({ name }) => name === input.name)?.value,
    })),
  ];
  const entries = rule.options.map((option) => {
    const names = [option.name, option.name === rule.learningRateName && baseRule.learningRateName];
    const match = candidates.find((x) => names.includes(x.name) && x.default === option.default);
    return [option.name, match?.value ?? option.default];
  });
  return Object.fromEntries(entries);
}

export class Editor {
  #code = new CodeInput("The rule's Python", () => this.#handleInput());
  #loadedSource = ""; // the source before any edit
  #submittedSource = ""; // the source last posted to the worker
  /** @type {Run | undefined} the run that the source was loaded from */
  #baseRun;
  #inputTimeoutId = 0;
  #status = createElement("p", { role: "status" });
  #stopButton = createButton("Stop", () => this.#stop("Stopped."));
  #restartMenu = new ActionMenu("Start again from", "Load", (index) => {
    const isEdited = this.#code.text !== this.#loadedSource;
    if (!isEdited || confirm("Discard your edits?"))
      this.#restartFrom(this.figure.state.runs[Number(index)]);
  });
  element = createDetails("Edit a rule");

  /** @param {import("./figure.js").LiveFigure} figure */
  constructor(figure) {
    this.figure = figure;
    this.worker = new PythonWorker(`${figure.assetsUrl}worker.js`, {
      onProgress: (status) => this.#showStatus(status),
      onResponse: (response) => this.#handleResponse(response),
      onFailure: (message) => this.#showStatus(message, true),
    });
    // The figure's own charts are out of view while the editor is in view
    this.views = [new ContourView(figure), new LossView(figure)];
    const preview = createElement(
      "div",
      { className: "preview" },
      ...this.views.map((view) => view.element),
    );
    const runButton = createButton("Run", () => this.#submitSource());
    this.element.className = "editor";
    this.element.append(
      createControlBar(runButton, this.#stopButton, this.#restartMenu.element),
      this.#status,
      createElement("div", { className: "editor-panes" }, this.#code.element, preview),
    );
    this.element.ontoggle = () => {
      this.#loadInitialSource();
      this.draw();
    };
  }

  /** Open the editor, and scroll to it. */
  reveal() {
    this.element.open = true;
    this.element.scrollIntoView({ block: "start", behavior: "instant" });
  }

  /** Show a new state's source. It is untrusted, so terminate the worker, which would run it. */
  showLinkedSource() {
    const { python } = this.figure.state;
    if (python && python === this.#code.text) return;
    this.#stop(python ? "This Python is from the page's link. Read it, then press Run." : "");
    this.figure.rules.delete(EDITED_RULE_NAME);
    this.element.open ||= Boolean(python);
    this.#baseRun = undefined;
    this.#loadedSource = "";
    this.#code.text = python ?? "";
    this.#loadInitialSource();
  }

  rebuildControls() {
    const choices = this.figure.state.runs.flatMap(({ name, label }, index) =>
      name === EDITED_RULE_NAME ? [] : [new Option(label, String(index))],
    );
    this.#restartMenu.setChoices(choices);
  }

  draw() {
    if (this.element.open) for (const view of this.views) view.draw();
  }

  #loadInitialSource() {
    if (!this.element.open || this.#code.text) return;
    const { runs } = this.figure.state;
    this.#loadSource(runs.find(({ name }) => name !== EDITED_RULE_NAME));
  }

  /** Show the source of `run`, or else of SGD. Return whether it loaded. @param {Run} [run] */
  async #loadSource(run) {
    const name = run?.name ?? "sgd";
    try {
      await this.figure.fetchRules([{ name }]);
    } catch (error) {
      this.#showStatus(getErrorMessage(error), true);
      return false;
    }
    this.#baseRun = run;
    this.#loadedSource = this.figure.rules.get(name)?.source ?? "";
    this.#code.text = this.#loadedSource;
    this.#showStatus("Run loads Python into your browser, which is about 13 MB.");
    return true;
  }

  /** Discard the edits and their run, and show the source of `run`. @param {Run} run */
  async #restartFrom(run) {
    if (!(await this.#loadSource(run))) return;
    const { figure } = this;
    figure.state.python = undefined;
    figure.state.runs = figure.state.runs.filter(({ name }) => name !== EDITED_RULE_NAME);
    figure.rules.delete(EDITED_RULE_NAME);
    figure.rebuildControls();
    if (this.worker.isBusy) this.#stop("Stopped.");
    else if (this.worker.isStarted) this.#submitSource();
  }

  #handleInput() {
    clearTimeout(this.#inputTimeoutId);
    if (this.#storeSource() && this.worker.isStarted)
      this.#inputTimeoutId = setTimeout(
        () => this.worker.isStarted && this.#submitSource(),
        INPUT_DEBOUNCE_MS,
      );
  }

  /** Copy the source into the state. Return false, and say so, if it is too long. */
  #storeSource() {
    const { figure } = this;
    const { text } = this.#code;
    if (text.length > MAX_SOURCE_LENGTH) {
      const limit = `The source must have at most ${MAX_SOURCE_LENGTH} characters`;
      this.#showStatus(`${limit}, got ${text.length}. The link has its last valid version.`, true);
      return false;
    }
    if (!this.worker.isStarted && this.#status.className) this.#showStatus("Press Run to run it.");
    figure.state.python = text;
    figure.handleStateChange();
    return true;
  }

  #submitSource() {
    if (this.worker.isBusy || !this.#storeSource()) return; // #handleResponse resubmits if needed
    this.#submittedSource = this.#code.text;
    this.worker.submit(this.#submittedSource);
  }

  /** @param {string} statusText */
  #stop(statusText) {
    this.worker.terminate();
    this.#showStatus(statusText);
  }

  /** @param {string} text */
  #showStatus(text, isError = false) {
    this.#status.textContent = text;
    this.#status.className = isError ? "error-message" : "";
    this.#stopButton.disabled = !this.worker.isBusy;
  }

  /** @param {CompileResponse} response */
  #handleResponse({ rule, error, line = 0 }) {
    if (this.#submittedSource !== this.#code.text) return this.#submitSource();
    this.#code.markLine(line);
    if (!rule) return this.#showStatus(`${line ? `Line ${line}: ` : ""}${error}`, true);
    try {
      const { label } = this.#applyRule({ ...rule, source: this.#submittedSource });
      this.#showStatus(`The run “${label}” and its listing update as you type.`);
    } catch (applyError) {
      this.#showStatus(getErrorMessage(applyError), true);
    }
  }

  /** Add or update the edited rule's run, and select it in the stepper. @param {Rule} rule */
  #applyRule(rule) {
    const { figure } = this;
    const { state, rules } = figure;
    const editedRun = state.runs.find(({ name }) => name === EDITED_RULE_NAME);
    const baseRun =
      editedRun ??
      state.runs.find((run) => run === this.#baseRun) ??
      state.runs.find(({ name }) => rules.get(name)?.title === rule.title);
    const baseRule = baseRun && rules.get(baseRun.name);
    const run = editedRun ?? figure.addRun(EDITED_RULE_NAME, "");
    if (baseRule) run.options = inheritOptions(state, rule, baseRule, baseRun.options);
    run.label = `${rule.title} (yours)`;
    rules.set(EDITED_RULE_NAME, rule);
    figure.stepper.run = run;
    figure.stepper.element.open = true;
    figure.rebuildControls();
    return run;
  }
}
