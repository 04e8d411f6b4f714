// A text area for Python, with line numbers and automatic indentation.
import { createElement } from "./dom.js";

export class CodeInput {
  #textarea = createElement("textarea", { wrap: "off", spellcheck: false, autocapitalize: "off" });
  #lineNumbers = createElement("div", { className: "line-numbers", ariaHidden: "true" });
  element = createElement("div", { className: "code" }, this.#lineNumbers, this.#textarea);

  /** @param {string} label @param {() => void} onInput */
  constructor(label, onInput) {
    const textarea = this.#textarea;
    textarea.ariaLabel = label;
    textarea.setAttribute("autocorrect", "off");
    textarea.onscroll = () => this.#lineNumbers.scroll(0, textarea.scrollTop);
    textarea.onbeforeinput = (event) => this.#indentNewLine(event);
    textarea.oninput = () => {
      this.markLine(0);
      onInput();
    };
  }

  get text() {
    return this.#textarea.value;
  }

  /** Replace the text, and scroll to its end, where a rule's loop is. */
  set text(text) {
    this.#textarea.value = text;
    this.#textarea.scrollTop = this.#textarea.scrollHeight;
    this.markLine(0);
  }

  /** Highlight one line number, or none if `lineNumber` is 0. @param {number} lineNumber */
  markLine(lineNumber) {
    const numbers = this.text
      .split("\n")
      .map((_, i) => createElement(i + 1 === lineNumber ? "mark" : "span", {}, `${i + 1}\n`));
    this.#lineNumbers.replaceChildren(...numbers, "\n\n");
    this.#lineNumbers.scroll(0, this.#textarea.scrollTop);
  }

  /** @param {InputEvent} event */
  #indentNewLine(event) {
    if (event.inputType !== "insertLineBreak") return;
    const line = this.text.slice(0, this.#textarea.selectionStart).split("\n").at(-1) ?? "";
    const indent = line.replace(/\S.*/, "") + (line.endsWith(":") ? "    " : "");
    // Unlike an assignment to `value`, this command keeps the undo history
    if (indent && document.execCommand("insertText", false, `\n${indent}`)) event.preventDefault();
  }
}
