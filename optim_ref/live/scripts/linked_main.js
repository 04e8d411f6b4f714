// Registers <optim-linked>. A notebook runs this module once per figure.
import { createElement } from "./dom.js";
import { STYLESHEET } from "./generated.js";
import { LinkedFigure } from "./linked_figure.js";

if (!customElements.get("optim-linked")) {
  document.head.append(createElement("style", {}, STYLESHEET, LINKED_STYLESHEET));
  customElements.define("optim-linked", LinkedFigure);
}
