// The gallery's radio groups, its pickers, and the grid of thumbnails that gallery.py renders.
import { createElement } from "../../optim_ref/live/scripts/dom.js";

/**
 * @param {string} name @param {string} ariaLabel @param {Record<string, string>} labels by value
 * @param {string} selectedValue @param {(value: string) => void} onSelect
 */
export function createRadioGroup(name, ariaLabel, labels, selectedValue, onSelect) {
  const choices = Object.entries(labels).map(([value, text]) => {
    const onchange = () => onSelect(value);
    const checked = value === selectedValue;
    const input = createElement("input", { type: "radio", name, value, checked, onchange });
    return createElement("label", {}, input, text);
  });
  const properties = { className: "radio-group", role: "radiogroup", ariaLabel };
  return createElement("div", properties, ...choices);
}

export class Thumbnails {
  #side = "right";

  /**
   * @param {HTMLElement} element
   * @param {(side: string, id: string) => void} onSelect
   */
  constructor(element, onSelect) {
    this.element = element;
    this.buttons = [...element.querySelectorAll("button")];
    for (const button of this.buttons) {
      Object.assign(button, { disabled: false, onclick: () => onSelect(this.#side, button.value) });
    }
    const text = "A thumbnail replaces the";
    const labels = { left: "first", right: "second" };
    const sides = createRadioGroup("side", text, labels, this.#side, (side) => {
      this.#side = side;
    });
    element.prepend(createElement("div", { className: "toolbar" }, text, sides, "landscape."));
  }

  /** Create a menu of the same entries. @param {string} ariaLabel */
  createPicker(ariaLabel) {
    const groups = [...this.element.querySelectorAll("[role=group]")].map((family) => {
      const options = [...family.querySelectorAll("button")].map(
        (button) => new Option(button.textContent, button.value),
      );
      return createElement("optgroup", { label: family.ariaLabel ?? "" }, ...options);
    });
    return createElement("select", { ariaLabel }, ...groups);
  }

  /** @param {string[]} selectedIds @param {string} planeName */
  draw(selectedIds, planeName) {
    this.element.dataset.plane = planeName;
    for (const button of this.buttons) button.ariaPressed = `${selectedIds.includes(button.value)}`;
  }
}
