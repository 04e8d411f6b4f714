// The controls for one option, and the row that holds a run's controls.
import { createButton, createElement } from "./dom.js";
import { isValidValue } from "./engine.js";
import { parseNumber, TextField } from "./inputs.js";

const SLIDER_RESOLUTION = 240;

/**
 * Map `fraction` in [0, 1] to a value of `option`, on a scale chosen from its type and bounds.
 * @param {OptionSpec} option @param {number} fraction @param {boolean} isLearningRate
 */
function mapSliderFraction(option, fraction, isLearningRate) {
  const low = option.bounds[0] ?? -Infinity;
  const high = option.bounds[1] ?? Infinity;
  const interpolateLog = (/** @type {number} */ min, /** @type {number} */ max) =>
    fraction === 0 && low === 0 && !isLearningRate ? 0 : min * (max / min) ** fraction;
  if (option.type === "int")
    return Math.round(interpolateLog(1, Math.max(1000, 10 * option.default)));
  if (option.interval === "[0, 1)")
    return Number((1 - 10 ** (-4 * fraction ** 1.6)).toFixed(fraction < 0.6 ? 2 : 4));
  if (high - low < Infinity) return Number((low + fraction * (high - low)).toFixed(2));
  if (low < 0) {
    const offset = (4 * fraction - 2) * (Math.abs(option.default) || 1);
    return Number((option.default + offset).toFixed(3));
  }
  const min = Math.max(Math.min(1e-5, option.default / 100 || 1), low);
  const max = Math.max(10, 10 * option.default);
  return Number(interpolateLog(min, max).toPrecision(2));
}

/** @param {OptionSpec} option @param {boolean} isLearningRate */
function computeSliderValues(option, isLearningRate) {
  const values = Array.from({ length: SLIDER_RESOLUTION + 1 }, (_, i) =>
    mapSliderFraction(option, i / SLIDER_RESOLUTION, isLearningRate),
  );
  return [...new Set(values)].filter((value) => isValidValue(option, value));
}

/**
 * Create a checkbox for a Boolean option, and otherwise a slider with a text input.
 * @param {OptionSpec} option @param {number} initialValue @param {string} runLabel
 * @param {(value: number) => void} onChange @param {boolean} isLearningRate
 */
function createOptionControl(option, initialValue, runLabel, onChange, isLearningRate) {
  const ariaLabel = `${option.name} of ${runLabel}`;
  const name = createElement("span", { className: "name", title: option.description }, option.name);
  if (option.type === "bool") {
    const checked = Boolean(initialValue);
    const checkbox = createElement("input", { type: "checkbox", checked, ariaLabel });
    checkbox.onchange = () => onChange(Number(checkbox.checked));
    return createElement("label", { className: "option-control" }, name, checkbox);
  }
  const sliderValues = computeSliderValues(option, isLearningRate);
  const maxIndex = sliderValues.length - 1;
  const slider = createElement("input", { type: "range", max: String(maxIndex), ariaLabel });
  const errorMessage = createElement("span", { className: "option-error", role: "status" });
  const textField = new TextField(errorMessage, (text) => {
    const value = parseNumber(text, option.type === "int");
    if (isValidValue(option, value)) return setValue(value);
    const expected = `${option.type === "int" ? "an integer" : "a number"} in ${option.interval}`;
    throw new Error(`${option.name} must be ${expected}, got "${text.trim()}"`);
  });
  const textInput = textField.input;
  textInput.ariaLabel = `${ariaLabel}, typed`;
  if ((option.bounds[0] ?? -1) >= 0) textInput.inputMode = "decimal"; // a keypad with no minus
  const showValue = (/** @type {number} */ value) => {
    const index = sliderValues.findIndex((sliderValue) => sliderValue >= value);
    slider.value = String(index < 0 ? maxIndex : index);
    textField.setText(value && Math.abs(value) < 1e-4 ? value.toExponential() : String(value));
    slider.ariaValueText = textInput.value;
  };
  const setValue = (/** @type {number} */ value) => {
    showValue(value);
    onChange(value);
  };
  slider.oninput = () => setValue(sliderValues[slider.valueAsNumber]);
  showValue(initialValue);
  const children = [name, slider, textInput, errorMessage];
  return createElement("div", { className: "option-control" }, ...children);
}

/**
 * Create a row with the run's label, status and first option. The other options are collapsible.
 * @param {import("./figure.js").LiveFigure} figure @param {Run} run @param {boolean} isExpanded
 */
export function createRunRow(figure, run, isExpanded) {
  const rule = figure.rules.get(run.name);
  const shownRun = structuredClone(run);
  const [firstControl = "", ...otherControls] = (rule?.options ?? []).map((option) => {
    const onChange = (/** @type {number} */ value) => {
      run.options[option.name] = value;
      shownRun.options[option.name] = value;
      figure.update();
    };
    const isLearningRate = option.name === rule?.learningRateName;
    return createOptionControl(
      option,
      run.options[option.name],
      run.label,
      onChange,
      isLearningRate,
    );
  });
  const optionsPanel = createElement("div", { className: "options-panel" }, ...otherControls);
  const setExpanded = (/** @type {boolean} */ value) => {
    optionsPanel.hidden = !value;
    toggleButton.ariaExpanded = String(value);
  };
  const toggleButton = createButton(
    "Options",
    () => setExpanded(Boolean(optionsPanel.hidden)),
    `Options of ${run.label}`,
  );
  toggleButton.disabled = otherControls.length === 0;
  setExpanded(isExpanded && !toggleButton.disabled);
  const removeButton = createButton("✕", () => figure.removeRun(run), `Remove ${run.label}`);
  const swatch = createElement("span", { className: "swatch" });
  swatch.style.background = run.colour;
  const status = createElement("span", { className: "run-status" });
  const element = createElement(
    "div",
    { className: "run" },
    createElement("div", { className: "title" }, swatch, createElement("b", {}, run.label), status),
    firstControl,
    createElement("div", { className: "buttons" }, toggleButton, removeButton),
    optionsPanel,
  );
  if (rule?.defect)
    element.append(createElement("p", { className: "defect" }, `Known defect: ${rule.defect}`));
  const isCurrent = () =>
    figure.rules.get(run.name) === rule && JSON.stringify(run) === JSON.stringify(shownRun);
  return { element, status, optionsPanel, isCurrent };
}
