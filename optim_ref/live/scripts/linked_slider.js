// The slider and text input of one parameter of a linked figure.
import { createElement, formatNumber } from "./dom.js";
import { computeFraction, pickValue } from "./linked_axis.js";

const SLIDER_INTERVALS = 200;

/**
 * @param {Axis} axis @param {(value: number) => void} onChange
 * @returns {{element: HTMLElement, showValue(value: number): void}}
 */
export function createParameterSlider(axis, onChange) {
  const { label, low, high } = axis;
  const max = String(SLIDER_INTERVALS);
  const slider = createElement("input", { type: "range", max, ariaLabel: label });
  const ariaLabel = `${label}, typed`;
  const textInput = createElement("input", { type: "text", inputMode: "decimal", ariaLabel });
  const errorMessage = createElement("span", { className: "error-message", role: "status" });
  const getSliderValue = () => pickValue(axis, slider.valueAsNumber / SLIDER_INTERVALS);
  slider.oninput = () => onChange(getSliderValue());
  textInput.onchange = () => {
    const text = textInput.value.trim();
    const value = text ? Number(text.replaceAll("−", "-").replace(",", ".")) : NaN;
    if (value >= low && value <= high) return onChange(value);
    const interval = `[${formatNumber(low)}, ${formatNumber(high)}]`;
    errorMessage.textContent = `${label} must be a number in ${interval}, got "${text}"`;
  };
  const showValue = (/** @type {number} */ value) => {
    // Rounding could move the slider back to the position that it has just left
    if (value !== getSliderValue())
      slider.value = String(computeFraction(axis, value) * SLIDER_INTERVALS);
    textInput.value = slider.ariaValueText = formatNumber(value, 4);
    errorMessage.textContent = "";
  };
  const children = [createElement("span", {}, label), slider, textInput, errorMessage];
  return { element: createElement("div", { className: "parameter" }, ...children), showValue };
}
