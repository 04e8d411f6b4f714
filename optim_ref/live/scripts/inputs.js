// Text fields and menus that behave the same with a mouse, a touch screen and a keyboard.
import { createButton, createElement, getErrorMessage } from "./dom.js";

/**
 * Parse a typed number, or return NaN. A comma groups an integer's digits, and is otherwise the
 * decimal separator, which is the only one on some phones' keypads.
 * @param {string} text @param {boolean} isInteger
 */
export function parseNumber(text, isInteger) {
  const compactText = text.replace(/\s/g, "").replaceAll("−", "-");
  const isGrouped = isInteger && /^\d{1,3}(,\d{3})+$/.test(compactText);
  return compactText ? Number(compactText.replaceAll(",", isGrouped ? "" : ".")) : NaN;
}

let isClickPending = false;

/** @param {MouseEvent} event */
function trackClick({ type, target }) {
  const clickable = "a, button, canvas, label, summary";
  const control = /** @type {Element} */ (target).closest?.(`select, ${clickable}`);
  isClickPending = type === "mousedown" && Boolean(control?.matches(clickable));
}

/** A text input that keeps rejected text, with its error message, until that is corrected. */
export class TextField {
  input = createElement("input", { type: "text", spellcheck: false, autocapitalize: "off" });

  /**
   * @param {HTMLElement} errorMessage
   * @param {(text: string) => void} applyText throws to reject the text
   */
  constructor(errorMessage, applyText) {
    const { input } = this;
    this.errorMessage = errorMessage;
    input.setAttribute("autocorrect", "off");
    const commitText = () => {
      try {
        if (input.value !== input.defaultValue) applyText(input.value);
        this.#showError("");
      } catch (error) {
        this.#showError(getErrorMessage(error));
      }
    };
    // A click elsewhere fires `change` between mousedown and mouseup. A commit at that time could
    // move the click's target from under the pointer, and the click would be lost.
    for (const type of /** @type {const} */ (["mousedown", "mouseup", "dragend"]))
      addEventListener(type, trackClick, true);
    input.onchange = () => {
      if (isClickPending) addEventListener("mouseup", commitText, { capture: true, once: true });
      else commitText();
    };
    input.onkeydown = ({ key }) => {
      isClickPending = false; // a context menu consumes the mouseup
      if (key === "Escape") this.setText(input.defaultValue);
    };
  }

  /** Show accepted `text`, which Escape then restores. @param {string} text */
  setText(text) {
    Object.assign(this.input, { defaultValue: text, value: text });
    this.#showError("");
  }

  /** @param {string} message */
  #showError(message) {
    this.errorMessage.textContent = message;
    this.input.ariaInvalid = message ? "true" : null;
  }
}

/**
 * A select whose choices are actions. Arrow keys and letters fire `change` on a closed select, so
 * a choice made with them waits for Enter or for the confirmation button.
 */
export class ActionMenu {
  #select = createElement("select");
  #isBrowsing = false;
  element = createElement("span", { className: "action-menu", tabIndex: -1 });

  /** @param {string} label @param {string} buttonText @param {(value: string) => unknown} onChoose */
  constructor(label, buttonText, onChoose) {
    const select = this.#select;
    const confirmChoice = () => {
      const { value } = select;
      select.value = "";
      if (document.activeElement === button) select.focus();
      button.hidden = true;
      if (value) onChoose(value);
    };
    const button = createButton(buttonText, confirmChoice);
    button.hidden = true;
    select.ariaLabel = label;
    select.append(new Option(`${label}…`, ""));
    select.onpointerdown = () => {
      this.#isBrowsing = false;
    };
    select.onkeydown = (event) => {
      if (event.key !== " ") this.#isBrowsing = event.key !== "Enter" && !event.altKey;
      if (event.key !== "Enter" || !select.value) return;
      event.preventDefault();
      confirmChoice();
    };
    select.onchange = () => {
      if (this.#isBrowsing) button.hidden = !select.value;
      else confirmChoice();
    };
    this.element.append(select, button);
  }

  /** @param {(HTMLOptionElement | HTMLOptGroupElement)[]} choices */
  setChoices(choices) {
    this.#select.replaceChildren(this.#select.options[0], ...choices);
  }
}
