// Registers the custom elements. A notebook runs this module once per figure.
import { createElement } from "./dom.js";
import { LiveFigure } from "./figure.js";
import { STYLESHEET } from "./generated.js";
import { Playground } from "./playground.js";
import { Surface } from "./surface.js";

if (!customElements.get("optim-figure")) {
  document.head.append(createElement("style", {}, STYLESHEET));
  customElements.define("optim-figure", LiveFigure);
  customElements.define("optim-playground", Playground);
  // A surface needs its children, and the site runs this module before it has parsed them
  const defineSurface = () => customElements.define("optim-surface", Surface);
  if (document.readyState === "loading")
    document.addEventListener("DOMContentLoaded", defineSurface);
  else defineSurface();
}
