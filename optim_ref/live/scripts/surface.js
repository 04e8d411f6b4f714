// <optim-surface>: a static image of a landscape, and a button that swaps it for a 3-D plot.
import {
  createButton,
  createElement,
  getErrorMessage,
  isWebGlAvailable,
  loadScript,
} from "./dom.js";

export class Surface extends HTMLElement {
  /** @type {HTMLElement | undefined} */
  #plot;
  #isLoading = false;
  #toggleButton = createButton("", () => (this.#plot ? this.#showImage() : this.#showPlot()));
  #errorMessage = createElement("p", { className: "error-message", role: "alert" });

  connectedCallback() {
    this.append(this.#toggleButton, this.#errorMessage);
    this.#showImage();
  }

  #showImage(errorText = "") {
    if (this.#plot) window.Plotly?.purge(this.#plot);
    this.#plot?.remove();
    this.#plot = undefined;
    this.querySelector("img")?.toggleAttribute("hidden", false);
    this.#toggleButton.textContent = "View in 3-D";
    this.#errorMessage.textContent = errorText;
  }

  async #showPlot() {
    if (this.#isLoading) return;
    if (!isWebGlAvailable())
      return this.#showImage("The 3-D view needs WebGL, which is unavailable in this browser.");
    this.#isLoading = true;
    this.#toggleButton.textContent = "Loading…";
    this.#errorMessage.textContent = "";
    try {
      await this.#renderPlot();
    } catch (error) {
      this.#showImage(`No 3-D view: ${getErrorMessage(error)}. Press the button to retry.`);
    }
    this.#isLoading = false;
  }

  async #renderPlot() {
    await loadScript(`${this.dataset.assets}plotly-gl3d.min.js`);
    const ariaLabel = this.querySelector("img")?.alt;
    const plot = createElement("div", { className: "surface-plot", role: "group", ariaLabel });
    const modeBarButtons = [["toImage", "resetCameraDefault3d"]]; // omits the upload button
    const config = { responsive: true, displaylogo: false, displayModeBar: true, modeBarButtons };
    const handleContextLoss = () =>
      this.#plot === plot && this.#showImage("The browser ended the 3-D view's WebGL context.");
    plot.addEventListener("webglcontextlost", handleContextLoss, true);
    this.#plot = plot;
    this.#toggleButton.before(plot);
    this.querySelector("img")?.toggleAttribute("hidden", true);
    this.#toggleButton.textContent = "Back to the image";
    await window.Plotly?.newPlot(plot, { ...JSON.parse(this.dataset.state ?? "{}"), config });
  }
}
