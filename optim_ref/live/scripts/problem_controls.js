// The playground's controls for the problem, the noise, the step count and the schedule.
import { createControlBar, createElement, createLabel, createSelect, formatNumber } from "./dom.js";
import { compileFormula } from "./engine.js";
import { PROBLEMS, SCHEDULES } from "./generated.js";
import { parseNumber, TextField } from "./inputs.js";
import { getStartPoints, validateState } from "./state.js";

/**
 * Create a select of the keys of `itemsByName`. Its last choice, `customText`, has the value "".
 * @param {object} itemsByName @param {string} customText @param {(name: string) => unknown} onSelect
 */
function createPresetSelect(itemsByName, customText, onSelect) {
  const choices = Object.keys(itemsByName).map((name) => [name, name.replaceAll("_", " ")]);
  return createSelect([...choices, ["", customText]], onSelect);
}

/** @param {HTMLSelectElement} select @param {string} name @param {boolean} hasCustomChoice */
function selectPreset(select, name, hasCustomChoice) {
  const hidden = !hasCustomChoice;
  Object.assign(select.options[select.length - 1], { hidden, disabled: hidden });
  select.value = name;
}

export class ProblemControls {
  /** @type {Map<TextField, (state: State) => unknown>} each field, and the getter of its value */
  #fields = new Map();
  // The last settings that were not presets, so that choosing a preset does not discard them
  /** @type {Problem | undefined} */
  #customProblem;
  #customSchedule = "";
  #problemSelect = createPresetSelect(PROBLEMS, "your own", (name) =>
    this.#editState(({ problem }) => {
      const { noise } = problem;
      Object.assign(problem, structuredClone(PROBLEMS[name] ?? this.#customProblem), { noise });
    }),
  );
  #scheduleSelect = createPresetSelect(SCHEDULES, "from the link", (name) =>
    this.#editState((state) => Object.assign(state, { schedule: name || this.#customSchedule })),
  );
  /** A warning that is present while the loss is undefined at the start. */
  startWarning = createElement("p", { className: "error-message", role: "status" });

  /** @param {import("./figure.js").LiveFigure} figure */
  constructor(figure) {
    this.figure = figure;
    const formulaField = this.#createField(
      ({ problem }) => problem.formula,
      ({ problem }, formula) => Object.assign(problem, { formula, minima: [] }),
    );
    const formulaLabel = createLabel("f(x, y) =", formulaField.input);
    formulaLabel.className = "formula-field";
    const numberLabels = [
      createLabel(
        "Noise",
        this.#createNumberInput((state) => state.problem, "noise", false),
      ),
      createLabel(
        "Seed",
        this.#createNumberInput((state) => state, "seed", true),
      ),
      createLabel(
        "Steps",
        this.#createNumberInput((state) => state, "steps", true),
      ),
    ];
    const [formulaError, ...numberErrors] = [...this.#fields.keys()].map((x) => x.errorMessage);
    this.element = createElement(
      "div",
      { className: "problem-controls" },
      createControlBar(createLabel("Problem", this.#problemSelect), formulaLabel),
      formulaError,
      createControlBar(...numberLabels, createLabel("Schedule", this.#scheduleSelect)),
      ...numberErrors,
    );
  }

  /** Show the state. A field keeps rejected text until its value changes, or `isNewState`. */
  update(isNewState = false) {
    const { state } = this.figure;
    const { problem, schedule } = state;
    for (const [field, getValue] of this.#fields) {
      const text = String(getValue(state));
      if (isNewState || text !== field.input.defaultValue) field.setText(text);
    }
    const [problemName = ""] = Object.keys(PROBLEMS).filter((name) => {
      const { formula, start } = PROBLEMS[name];
      return formula === problem.formula && start.length === problem.start.length;
    });
    const scheduleName = Object.hasOwn(SCHEDULES, schedule) ? schedule : "";
    if (!problemName) this.#customProblem = problem;
    if (!scheduleName) this.#customSchedule = schedule;
    selectPreset(this.#problemSelect, problemName, Boolean(this.#customProblem));
    selectPreset(this.#scheduleSelect, scheduleName, Boolean(this.#customSchedule));
    const { evaluate } = compileFormula(problem.formula);
    const point = getStartPoints(problem).find(([x, y]) => !Number.isFinite(evaluate(x, y)));
    this.startWarning.textContent = point
      ? `The loss is undefined at the start, (${point.map((x) => formatNumber(x)).join(", ")}). ` +
        "Move the start to a point that is not hatched."
      : "";
  }

  /**
   * @param {(state: State) => unknown} getValue
   * @param {(state: State, text: string) => unknown} setValue
   */
  #createField(getValue, setValue) {
    const errorMessage = createElement("pre", { className: "error-message", role: "alert" });
    const field = new TextField(errorMessage, (text) =>
      this.#editState((state) => setValue(state, text)),
    );
    this.#fields.set(field, getValue);
    return field;
  }

  /**
   * Create an input that is bound to `getParent(state)[key]`.
   * @template {string} Key
   * @param {(state: State) => Record<NoInfer<Key>, unknown>} getParent
   * @param {Key} key @param {boolean} isInteger
   */
  #createNumberInput(getParent, key, isInteger) {
    const { input } = this.#createField(
      (state) => getParent(state)[key],
      (state, text) => {
        const value = parseNumber(text, isInteger);
        getParent(state)[key] = Number.isNaN(value) ? text : value; // the error message quotes it
      },
    );
    input.inputMode = isInteger ? "numeric" : "decimal";
    return input;
  }

  /**
   * Apply `edit` to a copy of the state. Keep the copy if it is valid, and otherwise throw.
   * @param {(state: State) => unknown} edit
   */
  #editState(edit) {
    const { figure } = this;
    const draft = structuredClone(figure.state);
    edit(draft);
    figure.state = { ...validateState(draft), runs: figure.state.runs };
    figure.update();
  }
}
